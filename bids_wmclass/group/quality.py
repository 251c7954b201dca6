"""Cohort quality control: every scan's QC row, outliers by site, default exclusions, and matching settings."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_wmclass.bids.files import read_json
from bids_wmclass.bids.names import FORMAT_VERSION, ScanFiles, sidecar
from bids_wmclass.bids.tables import read_table
from bids_wmclass.errors import DataError
from bids_wmclass.group.cohort import IDENTITY, Cohort
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.wording import listed

WORSE = {
    "mean_fd": 1,
    "max_fd": 1,
    "dropout_slices": 1,
    "snr": -1,
    "neighbor_correlation": -1,
    "fit_residual": 1,
    "coverage": -1,
    "registration_score": -1,
    "streamlines": -1,
}
"""The numeric measures, each with the direction in which a scan is worse."""
_NOTES = ("volumes", "gradient_fix", "distortion", "registration_failure")
_UNSET = "not set"
_OUTLIER_SCORE = 3.5
_MAD_TO_SD = 1.4826
_SMALLEST_SITE = 5
# Without a least spread, a site of near-equal scans would make outliers of trifles.
_LEAST_RELATIVE_SPREAD = 0.03
_LEAST_SPREAD = {"mean_fd": 0.1, "max_fd": 0.3, "dropout_slices": 1.0}
_LEAST_RELATIVE_COVERAGE = 0.85
_CORRELATION_DROP = 0.1


def read_quality(scans: Sequence[ScanFiles]) -> pd.DataFrame:
    """A row per scan, empty for those that are not complete."""
    tables = (read_table(files.quality) if files.quality.exists() else pd.DataFrame() for files in scans)
    rows: list[dict[str, str]] = [own.iloc[0].to_dict() if len(own) else {} for own in tables]
    table = pd.DataFrame(rows, columns=[*WORSE, *_NOTES], dtype=object)
    return table.assign(**{measure: pd.to_numeric(table[measure], errors="coerce") for measure in (*WORSE, "volumes")})


def _departures(quality: pd.DataFrame, sites: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How much worse each measure is than its site's median, and whether that makes an outlier."""
    measures = quality[list(WORSE)].astype(float)
    large = sites.map(sites.value_counts()) >= _SMALLEST_SITE

    def typical(values: pd.DataFrame) -> pd.DataFrame:
        by_site = values.groupby(sites.fillna("")).transform("median")
        return by_site.where(large, axis=0).fillna(values.median())

    centre = typical(measures)
    least = (_LEAST_RELATIVE_SPREAD * centre.abs()).clip(
        lower=pd.Series(_LEAST_SPREAD).reindex(WORSE, fill_value=0), axis=1
    )
    spread = np.maximum(_MAD_TO_SD * typical((measures - centre).abs()), least)
    worse = (measures - centre) * pd.Series(WORSE)
    return worse, worse > _OUTLIER_SCORE * spread


def exclude_failures(cohort: Cohort, quality: pd.DataFrame, settings: GroupSettings, tracks: bool) -> Cohort:
    """The rules look at no label. `tracks` says whether any analysis needs streamlines."""
    if tracks:
        cohort = cohort.where(quality.streamlines == 0, "no streamlines")
    if settings.keep_flagged:
        return cohort
    worse, outlying = _departures(quality, cohort.scans.site.sort_index())
    median_coverage = quality.coverage.median()
    rules = (
        (quality.registration_failure.dropna(), "registration failed: {}"),
        (
            quality.mean_fd[quality.mean_fd > settings.max_motion],
            f"head motion: mean framewise displacement {{:.2f}} mm, above {settings.max_motion:g} mm",
        ),
        (
            quality.coverage[quality.coverage < _LEAST_RELATIVE_COVERAGE * median_coverage],
            f"partial coverage: {{:.0%}} of the brain, against a median of {median_coverage:.0%}",
        ),
        (
            quality.neighbor_correlation[
                outlying.neighbor_correlation & (worse.neighbor_correlation > _CORRELATION_DROP)
            ],
            "corrupted volumes: neighbour correlation {:.2f}, far below the site's",
        ),
    )
    for values, reason in rules:
        cohort = cohort.without(values.map(reason.format).astype(object))
    return cohort


def quality_table(cohort: Cohort, quality: pd.DataFrame) -> pd.DataFrame:
    outlying = _departures(quality, cohort.scans.site.sort_index())[1]
    outliers = [", ".join(outlying.columns[flags]) for flags in outlying.to_numpy()]
    scans = cohort.scans[[*IDENTITY, "group", "site"]].assign(included=np.where(cohort.scans.reason == "", "yes", "no"))
    return scans.join(quality.assign(outliers=outliers)).assign(reason=cohort.scans.reason).replace("", np.nan)


def read_records(scans: Sequence[ScanFiles]) -> dict[str, dict[str, Any]]:
    """The sidecar of each scan's QC row, by the scan's name."""
    records = {}
    for files in scans:
        path = sidecar(files.quality)
        records[str(files.scan)] = record = read_json(path) if path.is_file() else {}
        if record.get("FormatVersion") != FORMAT_VERSION or not isinstance(record.get("Settings"), dict):
            raise DataError(f"{path} is missing or in another release's format. Run the participant level again.")
    return records


def steps_done(records: Mapping[str, Mapping[str, Any]]) -> Counter[str]:
    done = ({step["name"] for step in record.get("Steps", ()) if step["done"]} for record in records.values())
    return Counter(name for names in done for name in names)


def shared_settings(records: Mapping[str, Mapping[str, Any]], references: Mapping[str, str]) -> dict[str, Any]:
    """The processing settings, which must be the same for all. `references` are entries that this run needs."""
    # A scan keeps the outputs of every atlas that it was run with.
    recorded = {name for record in records.values() for name in record["Settings"]}
    names = sorted({*references, *(name for name in recorded if not name.startswith(("networks-", "regions-")))})
    faults = []
    for name in names:
        by_value = defaultdict(list)
        for scan, record in records.items():
            by_value[str(record["Settings"].get(name, _UNSET))].append(scan)
        if len(by_value) > 1 or (name in references and references[name] not in by_value):
            found = ", and ".join(f"{value} for {listed(scans, 4)}" for value, scans in by_value.items())
            faults.append(
                f"{name} is {found}" + (f", but this run uses {references[name]}" if name in references else "")
            )
    if faults:
        raise DataError(
            f"The derivatives were made with settings that do not match: {'; '.join(faults)}. Run both levels with "
            "the same options and references, or leave those scans out with --exclude."
        )
    return {name: next(iter(records.values()))["Settings"][name] for name in names}


def require_same_processing(model: Path, trained: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    differences = [
        f"{name} is {found.get(name, _UNSET)}, but was {trained.get(name, _UNSET)}"
        for name in sorted({*trained, *found})
        if trained.get(name, _UNSET) != found.get(name, _UNSET)
    ]
    if differences:
        raise DataError(
            f"These scans were processed otherwise than those that trained {model}: {'; '.join(differences)}. "
            "Run the participant level with the model's settings."
        )
