"""What the participants and sessions tables say about each scan."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bids_wmclass.bids.files import read_json
from bids_wmclass.bids.group_names import sessions_table
from bids_wmclass.bids.tables import (
    PARTICIPANT_KEY,
    column_numbers,
    find_column,
    fold,
    read_table,
    suggestion,
    without_prefix,
)
from bids_wmclass.errors import DataError
from bids_wmclass.group.labels import label_key, one_spelling
from bids_wmclass.wording import listed

PARTICIPANT = PARTICIPANT_KEY[0]
SESSION_KEY = ("session_id", "session")
SESSION = SESSION_KEY[0]
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?")


def id_key(identifier: object, entity: str = "sub") -> str:
    """What `sub-A1` and `a1` share. Empty for a missing one."""
    return without_prefix(identifier, entity).casefold() if isinstance(identifier, str) else ""


def _loose_key(key: str) -> str:
    """What is left when a spreadsheet takes an ID for a number, or a converter strips its punctuation."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"\.0$|^sub|[\W_]", "", key))


def row_keys(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Each row's participant and session. Rows without an ID and repeated rows are errors."""
    path, session = table.attrs["path"], find_column(table, *SESSION_KEY)
    named = table[PARTICIPANT if PARTICIPANT in table else SESSION]
    if named.isna().any():
        raise DataError(
            f"{path}, line {listed(table.index[named.isna()])}, has no {named.name}. Fill it in or remove it."
        )
    people = table[PARTICIPANT] if PARTICIPANT in table else [""] * len(table)
    sessions = table[session] if session else [""] * len(table)
    keys = [(id_key(person), id_key(visit, "ses")) for person, visit in zip(people, sessions, strict=True)]
    lines = defaultdict(list)
    for line, key in zip(table.index, keys, strict=True):
        lines[key].append(line)
    if repeated := [f"{named[same[0]]} (lines {listed(same)})" for same in lines.values() if len(same) > 1]:
        raise DataError(
            f"{path} has more than one row for {listed(repeated)}. Keep one row for each, or add session_id."
        )
    return keys


def _numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """BIDS datasets write the oldest ages as 89+, for privacy."""
    return column_numbers(table[[column]].replace("89+", "89"), column)


@dataclass(frozen=True, eq=False)
class _Source:
    table: pd.DataFrame
    scans: Sequence[int]
    lines: Sequence[int]
    """The table's line for each of `scans`."""


class Roster:
    """The columns of the tables, with a value per scan. A session's value overrides its participant's.

    `scans` has the columns participant_id and session_id, and is indexed from 0. `table` is the participants'.
    `measured` holds further values of each scan, which `values` gives where no table has a column of the name.
    """

    def __init__(
        self,
        scans: pd.DataFrame,
        table: pd.DataFrame,
        bids_dir: Path | None = None,
        measured: pd.DataFrame | None = None,
    ) -> None:
        self.path = Path(table.attrs["path"])
        self.measured = pd.DataFrame() if measured is None else measured
        self._size = len(scans)
        self._sources: list[_Source] = []
        keys = row_keys(table)
        wanted = [(id_key(person), id_key(visit, "ses")) for person, visit in scans[[PARTICIPANT, SESSION]].to_numpy()]
        self.people = {person: name for (person, _), name in zip(keys, table[PARTICIPANT], strict=True)}
        """The spelling of each participant in the table, by `id_key`."""
        _refuse_near_misses(self.path, self.people, {id_key(person): person for person in scans[PARTICIPANT]})
        lines = dict(zip(keys, table.index, strict=True))
        self._add(table, {scan: lines.get((person, "")) for scan, (person, _) in enumerate(wanted)})
        # A table of visits describes a scan that has no session only if it has one row for that person.
        visits = defaultdict(list)
        for (person, _), line in lines.items():
            visits[person].append(line)
        lines |= {(person, ""): own[0] for person, own in visits.items() if len(own) == 1}
        if any(visit for _, visit in keys):
            self._add(table, {scan: lines.get(key) for scan, key in enumerate(wanted)})
        if bids_dir:
            self._add_sessions(scans, bids_dir)

    def _add(self, table: pd.DataFrame, lines: dict[int, int | None]) -> None:
        found = {scan: line for scan, line in lines.items() if line is not None}
        self._sources.append(_Source(table, list(found), list(found.values())))

    def _add_sessions(self, scans: pd.DataFrame, bids_dir: Path) -> None:
        for person, own in scans[scans[SESSION] != ""].groupby(PARTICIPANT):
            path = sessions_table(bids_dir, without_prefix(person))
            if path.exists() or path.is_symlink():
                table = read_table(path, SESSION_KEY)
                lines = {visit: line for (_, visit), line in zip(row_keys(table), table.index, strict=True)}
                visits = {scan: id_key(visit, "ses") for scan, visit in own[SESSION].items()}
                _refuse_near_misses(path, lines, {visit: f"ses-{visit}" for visit in visits.values()})
                self._add(table, {scan: lines.get(visit) for scan, visit in visits.items()})

    def _matches(self, names: Sequence[str]) -> list[tuple[_Source, str]]:
        return [(source, column) for source in self._sources if (column := find_column(source.table, *names))]

    def has(self, name: str) -> bool:
        return bool(self._matches([name])) or name in self.measured

    def require(self, name: str, option: str) -> None:
        if not self.has(name):
            columns = list(dict.fromkeys(column for source in self._sources for column in source.table))
            raise DataError(
                f"{self.path} has no column '{name}'.{suggestion(name, columns)} "
                f"Add it, or give {option} one of: {listed(columns[1:] or ['(none)'], 20)}."
            )

    def _gather(self, names: Sequence[str], numeric: bool) -> pd.Series:
        values = np.full(self._size, np.nan, dtype=float if numeric else object)
        for source, column in self._matches(names):
            cells = _numbers(source.table, column) if numeric else source.table[column]
            own = cells.to_numpy()[source.table.index.get_indexer(source.lines)]
            values[np.array(source.scans, dtype=int)[pd.notna(own)]] = own[pd.notna(own)]
        return pd.Series(values, dtype=values.dtype)

    def text(self, *names: str) -> pd.Series:
        """The first of these columns that each table has, in one spelling."""
        return one_spelling(self._gather(names, numeric=False))

    def numbers(self, *names: str) -> pd.Series:
        return self._gather(names, numeric=True)

    def values(self, name: str) -> pd.Series:
        """Numbers if most cells are numbers, and then the others are errors; else text."""
        if name in self.measured and not self._matches([name]):
            return self.measured[name]
        text = self.text(name)
        numeric = [bool(_NUMBER.match(cell)) for cell in text.dropna()]
        return self.numbers(name) if 2 * sum(numeric) > len(numeric) else text

    def codes(self, name: str) -> dict[str, str]:
        """The names that the table's JSON sidecar gives to a column's numeric codes."""
        path = self.path.with_suffix(".json")
        described = read_json(path) if path.is_file() else {}
        entry = next((entry for column, entry in described.items() if fold(column) == fold(name)), None)
        levels = entry.get("Levels") if isinstance(entry, dict) else None
        codes = {}
        for code, meaning in levels.items() if isinstance(levels, dict) else ():
            text = meaning.get("Description") if isinstance(meaning, dict) else meaning
            if _NUMBER.fullmatch(code) and isinstance(text, str) and text.strip():
                codes[label_key(code)] = text.strip()
        return codes


def _refuse_near_misses(path: Path, listed_keys: Iterable[str], scanned: dict[str, str]) -> None:
    """An ID that nearly matches is most likely the same one, and leaving it out would thin the cohort."""
    listed_keys = set(listed_keys)
    spare = {_loose_key(key): key for key in listed_keys - scanned.keys()}
    near = [
        f"'{spare[_loose_key(key)]}' for {name}"
        for key, name in scanned.items()
        if key not in listed_keys and _loose_key(key) in spare
    ]
    if near:
        raise DataError(
            f"{path} has IDs that nearly match: {listed(near)}. Leading zeros and punctuation count, and a "
            "spreadsheet may have removed them. Write each ID in full."
        )
