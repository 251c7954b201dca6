import sys
from pathlib import Path

import pytest

from bids_wmclass.cli import mounts
from bids_wmclass.errors import OutputError


@pytest.mark.skipif(sys.platform != "linux", reason="images are Linux")
def test_an_image_refuses_to_write_results_to_its_own_disk(tmp_path, monkeypatch):
    unmounted = Path("/absent/out")
    mounts.check_mounted(unmounted)
    monkeypatch.setattr(mounts, "SHIPPED_KERNELS", tmp_path)
    with pytest.raises(OutputError, match="--bind"):
        mounts.check_mounted(unmounted)
    mounts.check_mounted(Path("/dev/shm/absent/out"))
    monkeypatch.setenv(mounts.ALLOW_UNMOUNTED, "1")
    mounts.check_mounted(unmounted)
