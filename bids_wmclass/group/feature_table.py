"""Classifying and predicting from a user's table of features."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bids_wmclass.bids.group_names import GroupFiles
from bids_wmclass.bids.tables import fold, read_features, read_table
from bids_wmclass.compute import Array
from bids_wmclass.errors import DataError, OutputError
from bids_wmclass.group.cohort import (
    Cohort,
    choose_visits,
    describe_scans,
    label_scans,
    require_adjustments,
)
from bids_wmclass.group.features import FeatureSet, dropped_table, feature_faults
from bids_wmclass.group.models import SavedModel, load_models
from bids_wmclass.group.outcome import Outcome
from bids_wmclass.group.prediction import apply_models, chosen_models, ready_to_predict, require_columns, settings_for
from bids_wmclass.group.publishing import claimed, collected_warnings
from bids_wmclass.group.roster import PARTICIPANT, SESSION, SESSION_KEY, Roster, id_key, row_keys
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.group.study import Study, final_cohort
from bids_wmclass.progress import Progress
from bids_wmclass.wording import listed

_MOST_MISSING_IN_A_ROW = 0.5


def _read(
    features: Path, participants: Path | None, settings: GroupSettings
) -> tuple[pd.DataFrame, Roster, pd.DataFrame]:
    """The rows' identities, what the tables say of them, and their features. No label ever counts as a feature."""
    described = filter(None, (settings.label_column, settings.site_column, *settings.covariates))
    text, values = read_features(features, [*SESSION_KEY, *described])
    if text.empty:
        raise DataError(f"{features} has a header but no rows. Add a row for each participant.")
    keys = row_keys(text)
    spelling = dict(zip((person for person, _ in reversed(keys)), text[PARTICIPANT][::-1], strict=True))
    rows = [(spelling[person], f"ses-{visit}" if visit else "", "") for person, visit in keys]
    scans = pd.DataFrame(rows, columns=[PARTICIPANT, SESSION, "acquisition"], dtype=object)
    return scans, Roster(scans, read_table(participants) if participants else text), values


def _cohort(features: Path, scans: pd.DataFrame, roster: Roster, values: Array, settings: GroupSettings) -> Cohort:
    present = set(map(id_key, scans[PARTICIPANT]))
    unscanned = {name: f"no row in {features.name}" for key, name in roster.people.items() if key not in present}
    missing = np.isnan(values)
    usual = missing.mean(axis=0) <= _MOST_MISSING_IN_A_ROW
    share = pd.Series(missing[:, usual].sum(axis=1) / max(usual.sum(), 1))
    reasons = share[share > _MOST_MISSING_IN_A_ROW].map("most features are missing: {:.0%}".format).astype(object)
    return describe_scans(scans, roster, settings, unscanned).without(reasons)


def _spare_inputs(files: GroupFiles, inputs: Sequence[Path | None]) -> None:
    for path in filter(None, inputs):
        if any(path.resolve().is_relative_to(output.resolve()) for output in files.outputs()):
            raise OutputError(
                f"The input {path} would be replaced by this run. Copy it elsewhere, or choose another OUT."
            )


def classify_table(
    features: Path, participants: Path, output_dir: Path, settings: GroupSettings, progress: Progress
) -> Outcome:
    # Predicting does without the report's imports.
    from bids_wmclass.group.training import train

    files = GroupFiles(output_dir)
    _spare_inputs(files, [features, participants, settings.exclude])
    with claimed(files, settings), collected_warnings() as warnings:
        scans, roster, table = _read(features, participants, settings)
        cohort = label_scans(_cohort(features, scans, roster, table.to_numpy(), settings), roster, settings)
        cohort = final_cohort(choose_visits(require_adjustments(cohort, settings), settings), settings)
        # In an order of our own, since ties and seeded draws follow it.
        order = np.argsort(table.columns.str.casefold())
        values = table.to_numpy()[np.ix_(cohort.included.index, order)]
        found = FeatureSet.of(values, "table", [""], list(table.columns[order]))
        del table, values
        faults = feature_faults(found, cohort.included.group.to_numpy(str), settings.impute_all)
        dropped = dropped_table(found.names, faults, f"features of {features.name}")
        found = found.take(faults == "")
        return train(Study(cohort, lambda analysis: found, dropped, settings, files.cache, progress), files, warnings)


def _own_columns(model: SavedModel, path: Path, columns: Sequence[str]) -> list[int]:
    """Where the table has each of the model's features, in any order and letter case."""
    needed = [*model.feature_names, *model.unused_features]
    # Spaces and underscores count only where they tell two of the features apart.
    same = fold if all(len(set(map(fold, names))) == len(names) for names in (needed, columns)) else str.casefold
    positions, known = {same(name): index for index, name in enumerate(columns)}, set(map(same, needed))
    differences = {
        "lacks": [name for name in model.feature_names if same(name) not in positions],
        "adds": [name for name in columns if same(name) not in known],
    }
    if found := [f"{verb} {listed(names)}" for verb, names in differences.items() if names]:
        raise DataError(
            f"{path} has other features than the model in {model.files.folder}: it {', and '.join(found)}. "
            "Give the features that the model was trained on."
        )
    return [positions[same(name)] for name in model.feature_names]


def predict_table(
    model_dir: Path, features: Path, participants: Path | None, output_dir: Path, settings: GroupSettings
) -> Outcome:
    files = GroupFiles(output_dir, kind="prediction")
    _spare_inputs(files, [features, participants, settings.exclude])
    models = chosen_models(load_models(model_dir, of_images=False), settings)
    settings = settings_for(models, settings)
    scans, roster, table = _read(features, participants, settings)
    require_columns(roster, settings)
    columns = {model: _own_columns(model, features, list(table)) for model in models}
    cohort = _cohort(features, scans, roster, table.to_numpy(), settings)
    cohort = ready_to_predict(cohort, settings)
    values = table.to_numpy()[cohort.included.index]
    with claimed(files, settings):
        return apply_models(models, cohort, lambda model: values[:, columns[model]], settings, files)
