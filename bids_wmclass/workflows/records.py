"""What each finished stage was made from, so that a rerun redoes only what has changed."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any

from bids_wmclass.bids.files import read_json, write_json
from bids_wmclass.bids.names import FORMAT_VERSION, ScanFiles


def fingerprint(*parts: Any) -> str:
    """A digest of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Record:
    """The default is a stage that has not finished."""

    fingerprint: str = ""
    needs: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    """Sizes by path below the scan's folder."""
    quality: dict[str, Any] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def write_record(files: ScanFiles, stage: str, record: Record) -> None:
    write_json(files.record(stage), {"format_version": FORMAT_VERSION, **asdict(record)})


def read_records(files: ScanFiles) -> dict[str, Record]:
    """Every stage's record, by name."""
    records = {}
    for stage, path in files.records().items():
        try:
            content = read_json(path)
            records[stage] = Record(**{key: value for key, value in content.items() if key != "format_version"})
        except (ValueError, TypeError):
            records[stage] = Record()
    return records


def is_current(files: ScanFiles, record: Record | None, key: str) -> bool:
    """Whether the stage finished with this fingerprint, and all that it wrote is still there."""
    if record is None or record.fingerprint != key:
        return False
    sizes = {files.folder / name: size for name, size in record.outputs.items()}
    return all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())


def withdraw(files: ScanFiles, stage: str) -> None:
    """Remove what the stage wrote, and all that was made from it, so that nothing stale passes for new."""
    files.quality.unlink(missing_ok=True)
    records = read_records(files)
    for later, record in records.items():
        if stage in record.needs:
            withdraw(files, later)
    if stage in records:
        for path in files.folder.glob("*/*"):
            if path.relative_to(files.folder).as_posix() in records[stage].outputs:
                path.unlink(missing_ok=True)
        files.record(stage).unlink(missing_ok=True)
