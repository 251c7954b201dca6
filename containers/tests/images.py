"""Builds the images with no Docker engine and no image registry."""

import re
import shutil

from containers.tests.bench import IMAGE, as_user, run

BASE = "localhost/base"
DEPENDENCIES = "localhost/dependencies"


def _buildah(bench, *arguments):
    return run("buildah", *bench.storage, *arguments, cwd=bench.source)


def _build(bench, *options):
    _buildah(bench, "bud", "--isolation=chroot", "--pull-never", "--layers", f"--build-arg=BASE={BASE}", *options, ".")


def prepare_layers(bench):
    """The base image is made once. The dependencies are installed again only when the lock file changes."""
    if BASE not in _buildah(bench, "images"):
        root, archive = bench.folder / "base", bench.folder / "base.tar"
        run("sh", bench.source / "containers" / "make_base.sh", root)
        run("tar", "-C", root, "-cf", archive, ".")
        run("podman", *bench.storage, "import", archive, BASE)
        shutil.rmtree(root)
    _build(bench, "--target=dependencies", f"--tag={DEPENDENCIES}")


def build_docker_image(bench):
    _build(bench, f"--tag={IMAGE}")


def remove_old_layers(bench):
    _buildah(bench, "rmi", "--prune")


def build_singularity_image(bench, *, from_base):
    """From the definition file, with only its header changed. Unless `from_base`, the libraries are there already."""
    archive, definition = bench.folder / "bootstrap.tar", bench.folder / "singularity.def"
    _buildah(bench, "push", "--disable-compression", BASE if from_base else DEPENDENCIES, f"oci-archive:{archive}")
    archive.chmod(0o644)
    text = (bench.source / "singularity.def").read_text()
    definition.write_text(re.sub(r"\ABootstrap: .*\nFrom: .*", f"Bootstrap: oci-archive\nFrom: {archive}", text))
    as_user("apptainer", "build", "--fakeroot", "--disable-cache", bench.sif, definition, cwd=bench.source)
    archive.unlink()
    # Without FUSE, Apptainer would unpack the image for every command.
    as_user("apptainer", "build", "--sandbox", bench.sandbox, bench.sif)
