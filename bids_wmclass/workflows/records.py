"""What each finished stage was made from, so that a rerun redoes only what has changed."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bids_wmclass.bids.files import read_json, write_json
from bids_wmclass.bids.names import FORMAT_VERSION, ScanFiles
from bids_wmclass.errors import DataError


def fingerprint(*parts: Any) -> str:
    """A digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def write_record(files: ScanFiles, stage: str, key: str, outputs: Sequence[Path]) -> None:
    sizes = {path.relative_to(files.root).as_posix(): path.stat().st_size for path in outputs}
    write_json(files.record(stage), {"FormatVersion": FORMAT_VERSION, "Fingerprint": key, "Outputs": sizes})


def _read_record(files: ScanFiles, stage: str) -> dict[str, Any]:
    try:
        return read_json(files.record(stage))
    except (FileNotFoundError, DataError):
        return {}


def is_current(files: ScanFiles, stage: str, key: str) -> bool:
    """Whether the stage finished with this fingerprint, and all that it wrote is still there."""
    record = _read_record(files, stage)
    return record.get("Fingerprint") == key and all(
        (files.root / name).is_file() and (files.root / name).stat().st_size == size
        for name, size in record["Outputs"].items()
    )


def withdraw(files: ScanFiles, stage: str) -> None:
    """Mark the stage as unfinished, then remove what it wrote, so that nothing stale passes for new."""
    outputs = _read_record(files, stage).get("Outputs", {})
    write_record(files, stage, "", [])
    own = files.root / files.scan.folder
    for path in (files.root / name for name in outputs):
        if path.parent.parent == own and ".." not in path.relative_to(own).parts:
            path.unlink(missing_ok=True)
