"""Saved models, applied to new people."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from bids_wmclass import learn
from bids_wmclass.bids.files import write_table
from bids_wmclass.bids.group_names import GroupFiles
from bids_wmclass.compute import Array
from bids_wmclass.errors import DataError
from bids_wmclass.group.cohort import IDENTITY, Cohort, log_exclusions, require_adjustments, scan_names
from bids_wmclass.group.confounds import encode
from bids_wmclass.group.features import row_digests
from bids_wmclass.group.labels import same_group
from bids_wmclass.group.models import SavedModel
from bids_wmclass.group.outcome import Outcome
from bids_wmclass.group.publishing import publishing, write_record
from bids_wmclass.group.roster import PARTICIPANT, Roster
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.group.study import site_keys
from bids_wmclass.group.tabulation import stacked
from bids_wmclass.wording import listed

logger = logging.getLogger(__name__)


def settings_for(models: Sequence[SavedModel], settings: GroupSettings) -> GroupSettings:
    """The models say which columns are needed. The user may name the label and site columns of the new cohort."""
    sites = next((model.site_column for model in models if model.site_column), None)
    named = settings.label_column != GroupSettings.label_column
    return replace(
        settings,
        label_column=settings.label_column if named else models[0].label_column,
        site_column=sites and (settings.site_column or sites),
        covariates=tuple(dict.fromkeys(name for model in models for name in model.covariates)),
        analyses=tuple(dict.fromkeys(model.analysis for model in models)),
    )


def chosen_models(models: Sequence[SavedModel], settings: GroupSettings) -> list[SavedModel]:
    """Those of the analyses and contrasts that were asked for."""
    contrasts = [text.casefold() for text in settings.contrasts]
    chosen = [
        model
        for model in models
        if model.analysis in settings.analyses and (not contrasts or str(model.contrast).casefold() in contrasts)
    ]
    if not chosen:
        saved = listed(f"{model.contrast} {model.analysis}" for model in models)
        raise DataError(f"No saved model is of the analyses and contrasts asked for. There are: {saved}.")
    return chosen


def require_columns(roster: Roster, settings: GroupSettings) -> None:
    if missing := [name for name in (*settings.covariates, settings.site_column) if name and not roster.has(name)]:
        raise DataError(
            f"The model was trained with {listed(missing)}, which {roster.path} lacks. "
            "Add these columns to it, or to the participants table."
        )


def ready_to_predict(cohort: Cohort, settings: GroupSettings) -> Cohort:
    cohort = require_adjustments(cohort, settings)
    log_exclusions(cohort)
    if cohort.included.empty:
        raise DataError(f"No scan is left to predict: {listed(cohort.scans.reason.unique(), 3)}.")
    return cohort


def _predict(model: SavedModel, cohort: Cohort, values: Array) -> pd.DataFrame:
    scans = cohort.included
    prediction = model.estimator.predict(
        values,
        sites=site_keys(scans) if model.site_column else None,
        covariates=encode(cohort.covariates.loc[scans.index], model.covariates),
    )
    missing = np.isnan(values).mean(axis=1)
    flags: dict[str, Array] = {
        "unusual": prediction.unusual,
        "unseen_site": prediction.unseen_site,
        "in_training": np.array([digest in model.training_digests for digest in row_digests(values)]),
    }
    return scans[[*IDENTITY, "group"]].assign(
        predicted=prediction.labels,
        probability=prediction.probabilities,
        decision=prediction.decisions,
        novelty=prediction.novelty,
        share_missing=missing,
        **{name: np.where(flag, "yes", "no") for name, flag in flags.items()},
    )


def _performance(model: SavedModel, predictions: pd.DataFrame) -> list[dict]:
    """On each labelled participant's first scan, unless the model was trained on any of theirs."""
    seen = predictions[PARTICIPANT][predictions.in_training == "yes"]
    new = predictions[~predictions[PARTICIPANT].isin(seen)].dropna(subset="group").drop_duplicates(PARTICIPANT)
    is_control, is_case = (
        np.array([same_group(label, own) for own in new.group], dtype=bool) for label in model.contrast.classes
    )
    if not (is_case.any() and is_control.any()):
        return []
    either = is_case | is_control
    metrics = learn.measure(new.decision.to_numpy()[None, either], is_case[either], external=True)
    return [asdict(metrics) | {"cross_validated_balanced_accuracy": model.cross_validated}]


def _warn_of_flags(predictions: pd.DataFrame) -> None:
    for flag, message in {
        "unusual": "Unlike the training data, so that their predictions are not to be trusted: %s.",
        "unseen_site": "From a site that the model has not seen, whose effect it cannot remove: %s.",
        "in_training": "Part of the training data, so that their predictions say nothing about accuracy: %s.",
    }.items():
        flagged = predictions[predictions[flag] == "yes"]
        if len(flagged):
            names = listed(dict.fromkeys(scan_names(flagged)))
            logger.warning(message, f"{names} (for {listed(flagged.analysis.unique())})")


def apply_models(
    models: Sequence[SavedModel],
    cohort: Cohort,
    features: Callable[[SavedModel], Array],
    settings: GroupSettings,
    files: GroupFiles,
) -> Outcome:
    """`features` gives a model's own columns for the included scans. Every scan gets a row from every model."""
    leads = [{"contrast": str(model.contrast), "analysis": model.analysis} for model in models]
    rows = [_predict(model, cohort, features(model)) for model in models]
    predictions = stacked(zip(leads, rows, strict=True))
    performance = stacked(zip(leads, map(_performance, models, rows), strict=True))
    _warn_of_flags(predictions)
    with publishing(files) as staged:
        write_record(staged, settings, Models=[model.files.folder.name for model in models])
        write_table(staged.table("predictions"), predictions.replace("", np.nan))
        write_table(staged.table("exclusions"), cohort.exclusions())
        if len(performance):
            write_table(staged.table("performance"), performance)
    logger.info("Predictions: %s", files.table("predictions"))
    shown = predictions[["contrast", "analysis", "predicted", "probability", "unusual"]]
    return Outcome(pd.concat([pd.Series(scan_names(predictions), name="scan"), shown], axis=1))
