"""A container may accept writes to a folder that nobody mounted, and then lose them when it ends."""

import os
import re
from pathlib import Path

from bids_wmclass.cli.caches import SHIPPED_KERNELS
from bids_wmclass.errors import OutputError

ALLOW_UNMOUNTED = "WMCLASS_ALLOW_UNMOUNTED"
# Singularity keeps this file in the same small memory disk as the /tmp and home folder of --containall.
_SESSION_FILE = Path("/etc/passwd")


def _mount_id(path: Path) -> list[str]:
    """Devices cannot tell: an image's files may lie on the same disk as a mounted folder."""
    descriptor = os.open(path, os.O_PATH)
    try:
        return re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
    finally:
        os.close(descriptor)


def _is_the_container_s_own(folder: Path) -> bool:
    nearest, root = next(path for path in (folder, *folder.parents) if path.exists()), _mount_id(Path("/"))
    has_session = "SINGULARITY_CONTAINER" in os.environ and _mount_id(_SESSION_FILE) != root
    in_session = has_session and nearest.stat().st_dev == _SESSION_FILE.stat().st_dev
    return in_session or bool(root) and _mount_id(nearest) == root


def check_mounted(output_dir: Path) -> None:
    if SHIPPED_KERNELS.is_dir() and not os.environ.get(ALLOW_UNMOUNTED) and _is_the_container_s_own(output_dir):
        raise OutputError(
            f"{output_dir} exists only inside this container, so the results would be lost. Mount it with `-v` "
            f"(Docker) or `--bind` (Singularity). If you copy them out yourself, set {ALLOW_UNMOUNTED}=1."
        )
