"""A run's outputs appear together or not at all, so that a failed run leaves the previous results whole."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bids_wmclass import __version__
from bids_wmclass.bids.files import read_json, write_json
from bids_wmclass.bids.group_names import GroupFiles
from bids_wmclass.bids.names import FORMAT_VERSION
from bids_wmclass.errors import OutputError
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.wording import listed

logger = logging.getLogger(__name__)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)


def _roll_back(files: GroupFiles) -> None:
    """Undo an exchange that did not finish, which its journal shows, and clear away what is not in use."""
    if files.journal.exists():
        before = read_json(files.journal)["Outputs"]
        for live, old in zip(files.outputs(), files.previous.outputs(), strict=True):
            if old.exists() or live.name not in before:
                _remove(live)
                _move(old, live)
        files.journal.unlink()
    _remove(files.previous.root)
    _remove(files.staged.root)


def _require_ours(files: GroupFiles) -> None:
    """For a folder that the user chose. The group level's is part of our own derivatives."""
    present = [path.name for path in files.outputs() if path.exists()]
    if files.record.exists():
        ours = read_json(files.record).get("Kind") == files.kind
    else:
        ours = files.journal.exists() or not present
    if not ours:
        raise OutputError(
            f"{files.record.parent} holds {listed(present)}, which this command would replace but did not write. "
            "Choose another output folder."
        )


@contextmanager
def claimed(files: GroupFiles, settings: GroupSettings) -> Iterator[None]:
    """Around a whole run: keep other runs out, spare others' files, and repair what a killed run left."""
    if settings.prepare_only or settings.permutation_shard:
        yield
        return
    files.root.mkdir(parents=True, exist_ok=True)
    folder = os.open(files.root, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise OutputError(
                f"Another run is writing its results to {files.root}. Wait for it, or stop it."
            ) from error
        except OSError:
            logger.debug("%s is on a file system without locks.", files.root)
        if not files.folder:
            _require_ours(files)
        _roll_back(files)
        yield
    finally:
        os.close(folder)


@contextmanager
def publishing(files: GroupFiles) -> Iterator[GroupFiles]:
    """Inside `claimed`: files to write to, which take the place of the last run's if the block succeeds."""
    try:
        yield files.staged
        write_json(files.journal, {"Outputs": [path.name for path in files.outputs() if path.exists()]})
        # The main table leaves first and arrives last: whoever finds it finds all that goes with it.
        for live, old in reversed(list(zip(files.outputs(), files.previous.outputs(), strict=True))):
            _move(live, old)
        for new, live in zip(files.staged.outputs(), files.outputs(), strict=True):
            _move(new, live)
        files.journal.unlink()
    finally:
        _roll_back(files)


def write_record(files: GroupFiles, settings: GroupSettings, **details: Any) -> None:
    options = {name: str(value) if isinstance(value, Path) else value for name, value in asdict(settings).items()}
    versions = {"FormatVersion": FORMAT_VERSION, "SoftwareVersion": __version__}
    write_json(files.record, {"Kind": files.kind, **versions, "Settings": options, **details})


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """What the terminal warns of also belongs in the report."""
    messages: list[str] = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage() not in messages:
                messages.append(record.getMessage())

    package, handler = logging.getLogger("bids_wmclass"), Collector(logging.WARNING)
    package.addHandler(handler)
    try:
        yield messages
    finally:
        package.removeHandler(handler)
