"""Builds the images with no Docker engine and no image registry."""

import re
import shutil

from containers.tests.bench import IMAGE, as_user, run

BASE = "localhost/base"


def _buildah(bench, *arguments):
    return run("buildah", *bench.storage, *arguments, cwd=bench.source)


def make_base(bench):
    if BASE not in _buildah(bench, "images"):
        root, archive = bench.folder / "base", bench.folder / "base.tar"
        run("sh", bench.source / "containers" / "make_base.sh", root)
        run("tar", "-C", root, "-cf", archive, ".")
        run("podman", *bench.storage, "import", archive, BASE)
        shutil.rmtree(root)


def build_docker_image(bench):
    """The libraries' layer is tagged so that it stays, until the lock file changes."""
    build = ["bud", "--isolation=chroot", "--pull-never", "--layers", f"--build-arg=BASE={BASE}"]
    _buildah(bench, *build, "--target=dependencies", "--tag=localhost/dependencies", ".")
    _buildah(bench, *build, f"--tag={IMAGE}", ".")
    # An interrupted build leaves its containers in our storage, and they hold on to their images.
    _buildah(bench, "rm", "--all")
    _buildah(bench, "rmi", "--prune")


def build_singularity_image(bench):
    """From the definition file, with only its header changed."""
    archive, definition = bench.folder / "bootstrap.tar", bench.folder / "singularity.def"
    _buildah(bench, "push", "--disable-compression", BASE, f"oci-archive:{archive}")
    archive.chmod(0o644)
    text = (bench.source / "singularity.def").read_text()
    definition.write_text(re.sub(r"\ABootstrap: .*\nFrom: .*", f"Bootstrap: oci-archive\nFrom: {archive}", text))
    as_user("apptainer", "build", "--fakeroot", "--disable-cache", bench.sif, definition, cwd=bench.source)
    archive.unlink()
    # Without FUSE, Apptainer would unpack the image for every command.
    as_user("apptainer", "build", "--sandbox", bench.sandbox, bench.sif)
