#!/bin/sh
# The steps that build an image, shared by Dockerfile and singularity.def. Run from the source folder.
# Usage: install.sh python|dependencies|package...
set -eu

PREFIX=/opt/wmclass
export DEBIAN_FRONTEND=noninteractive PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Whoever builds the image, everyone must be able to read it.
umask 022

apt_install() {
    apt-get update -qq
    apt-get install -qq --no-install-recommends "$@" >/dev/null
    apt-get clean
    rm -rf /var/lib/apt/lists/*
}

install_python() {
    apt_install ca-certificates python3
}

install_dependencies() {
    apt_install python3-venv
    /usr/bin/python3 -m venv $PREFIX
    $PREFIX/bin/pip install --quiet --use-pep517 --no-deps --no-compile -r requirements.lock
    find $PREFIX/lib -type d -name tests -prune -exec rm -r {} +
    # Bytecode that is valid whatever a conversion of the image does to the files' times.
    $PREFIX/bin/python -m compileall -q -j 0 --invalidation-mode unchecked-hash $PREFIX/lib
}

install_package() {
    $PREFIX/bin/pip install --quiet --no-deps --no-compile .
    $PREFIX/bin/pip check
    $PREFIX/bin/python -m compileall -q --invalidation-mode checked-hash $PREFIX/lib/*/site-packages/bids_wmclass
    # -I shuts out the host's PYTHONPATH, user packages and working directory, which Singularity brings along.
    install -m 755 run.py $PREFIX/run.py
    sed -i "1c #!$PREFIX/bin/python -I" $PREFIX/run.py $PREFIX/bin/bids-wmclass $PREFIX/bin/wmclass
    $PREFIX/bin/python -I containers/compile_kernels.py
    chmod -R a+rX $PREFIX/lib/*/site-packages/bids_wmclass* $PREFIX/share
}

for step; do
    "install_$step"
done
