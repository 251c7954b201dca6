"""The image of the Dockerfile, run by Podman as an unknown user, read-only and offline."""

import json

import pytest

from bids_wmclass import __version__
from containers.tests.bench import IMAGE, QUICK, assert_same_numbers, run

MOST_BYTES = 1.2e9


@pytest.fixture
def out(out):
    out.chmod(0o777)
    return out


def volumes(bids, out, mode="rw"):
    return [f"--volume={bids}:/bids:ro", f"--volume={out}:/out:{mode}"]


def test_the_image_is_small_and_labelled(built, record_property):
    (image,) = json.loads(run("podman", *built.storage, "image", "inspect", IMAGE))
    record_property("Docker image, unpacked", f"{image['Size'] / 1e6:.0f} MB")
    assert image["Size"] < MOST_BYTES
    assert image["Labels"]["org.opencontainers.image.version"] == __version__


def test_both_levels_compile_nothing_and_equal_a_plain_run(built, out, record_property):
    options = [*volumes(built.bids, out), "--env=NUMBA_DEBUG_CACHE=1"]
    for level in ("participant", "group"):
        output = built.podman("/bids", "/out", level, *QUICK, docker_options=options)
        assert "data loaded" in output
        assert "data saved" not in output
    same = sum(assert_same_numbers(out, built.expected, pattern) for pattern in ("sub-*/**/*", "group/**/*"))
    record_property("Podman against a plain run", f"{same} tables and images identical")
    assert not list(out.glob(".wmclass-*"))


def test_a_dry_run_needs_no_writable_folder(built):
    options = [f"--volume={built.bids}:/bids:ro"]
    assert "10 can be processed" in built.podman("/bids", "/out", "participant", "--dry-run", docker_options=options)


def test_a_missing_mount_is_named(built):
    assert "mount it with `-v`" in built.podman("/bids", "/out", "participant", expect=66)
    options = [f"--volume={built.bids}:/bids:ro", "--read-only=false", "--user=0"]
    assert "would be lost" in built.podman("/bids", "/out", "participant", docker_options=options, expect=73)


def test_an_unwritable_output_is_named(built, out):
    options = volumes(built.bids, out, "ro")
    assert "without `:ro`" in built.podman("/bids", "/out", "participant", docker_options=options, expect=73)
    out.chmod(0o755)
    options = volumes(built.bids, out)
    assert "--user" in built.podman("/bids", "/out", "participant", docker_options=options, expect=73)


def test_too_little_memory_is_named(built, out):
    options = [*volumes(built.bids, out), "--memory=600m"]
    assert "--memory" in built.podman("/bids", "/out", "participant", docker_options=options, expect=65)


def test_the_budget_is_the_container_s(built):
    code = "from bids_wmclass.workflows.resources import *; print(granted_cpus(), granted_memory_gb())"
    options = ["--cpus=1", "--memory=2g", "--entrypoint=python"]
    assert built.podman("-c", code, docker_options=options).split()[-2:] == ["1", "2.0"]
