#!/bin/sh
# Makes a stand-in for debian:bookworm-slim, so that the tests need no image registry. Run as root.
# Usage: make_base.sh FOLDER
set -eu

root=${1:?}
debootstrap --variant=minbase bookworm "$root"
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/* "${root:?}"/dev/* \
    "$root"/usr/share/doc/* "$root"/usr/share/locale/* "$root"/usr/share/man/*
# pip in the image trusts what this machine trusts, which matters behind a proxy.
cp /etc/ssl/certs/ca-certificates.crt "$root/etc/host-certificates.crt"
printf '[global]\ncert = /etc/host-certificates.crt\n' >"$root/etc/pip.conf"
