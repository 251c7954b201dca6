"""Who and what a group run will use. Every check that needs no computing is made here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bids_wmclass.bids.names import ScanFiles
from bids_wmclass.bids.selection import Selection
from bids_wmclass.group import cohort as cohorts
from bids_wmclass.group import prediction, quality
from bids_wmclass.group.cohort import Cohort
from bids_wmclass.group.extraction import needs
from bids_wmclass.group.models import SavedModel, load_models
from bids_wmclass.group.outcome import Outcome
from bids_wmclass.group.scans import Candidates, draw_members, find_candidates, set_aside_members
from bids_wmclass.group.settings import GroupSettings
from bids_wmclass.group.study import final_cohort
from bids_wmclass.workflows.references import References, identity


@dataclass(frozen=True, eq=False)
class GroupPlan:
    """A checked cohort. Nothing has been computed or written yet."""

    settings: GroupSettings
    candidates: Candidates
    cohort: Cohort
    records: Mapping[str, Mapping[str, Any]]
    processing: Mapping[str, Any]
    members: Sequence[ScanFiles] = ()
    models: Sequence[SavedModel] = ()

    @property
    def scans(self) -> list[ScanFiles]:
        return self.candidates.of(self.cohort.included)


def _needed_references(references: References, analyses: Sequence[str]) -> dict[str, str]:
    """As the participant level records them."""
    needed = {"template": identity(references.template)}
    if needs(analyses, "network"):
        needed[f"networks-{references.atlas.name}"] = identity(references.atlas)
    if needs(analyses, "region"):
        needed[f"regions-{references.wm_atlas.name}"] = identity(references.wm_atlas)
    return needed


def _plan_training(candidates: Candidates, references: References, settings: GroupSettings) -> GroupPlan:
    cohort = cohorts.label_scans(candidates.cohort(settings), candidates.roster, settings)
    cohort = quality.exclude_failures(cohort, candidates.quality, settings, needs(settings.analyses, "network"))
    cohort = cohorts.choose_visits(cohorts.require_adjustments(cohort, settings), settings)
    if settings.template_group and needs(settings.analyses, "voxel"):
        cohort, members = set_aside_members(cohort, candidates.roster, settings)
        cohort = final_cohort(cohort, settings)
    else:
        cohort = final_cohort(cohort, settings)
        members = draw_members(cohort.included, settings.template_scans, settings.seed)
    records = quality.read_records(candidates.of(cohort.included))
    everyone = records | quality.read_records(candidates.of(members))
    processing = quality.shared_settings(everyone, _needed_references(references, settings.analyses))
    return GroupPlan(settings, candidates, cohort, records, processing, candidates.of(members))


def _plan_prediction(
    candidates: Candidates, references: References, settings: GroupSettings, folder: Path
) -> GroupPlan:
    models = prediction.chosen_models(load_models(folder, of_images=True), settings)
    settings = prediction.settings_for(models, settings)
    prediction.require_columns(candidates.roster, settings)
    tracks = needs(settings.analyses, "network")
    cohort = quality.exclude_failures(candidates.cohort(settings), candidates.quality, settings, tracks)
    cohort = prediction.ready_to_predict(cohort, settings)
    records = quality.read_records(candidates.of(cohort.included))
    processing = quality.shared_settings(records, _needed_references(references, settings.analyses))
    for model in models:
        used = partial(_used_settings, analysis=model.analysis)
        quality.require_same_processing(model.files.folder, used(model.processing or {}), used(processing))
    return GroupPlan(settings, candidates, cohort, records, processing, models=models)


def _used_settings(processing: Mapping[str, Any], analysis: str) -> dict[str, Any]:
    """Without the atlases that this analysis does not use."""
    unused = tuple(f"{source}s-" for source in ("network", "region") if not needs([analysis], source))
    return {name: value for name, value in processing.items() if not name.startswith(unused)}


def plan_group(
    bids_dir: Path, output_dir: Path, selection: Selection, references: References, settings: GroupSettings
) -> GroupPlan:
    candidates = find_candidates(bids_dir, output_dir, selection, labelled=not settings.apply_model)
    if settings.apply_model:
        return _plan_prediction(candidates, references, settings, settings.apply_model)
    return _plan_training(candidates, references, settings)


def check_cohort(
    bids_dir: Path, output_dir: Path, selection: Selection, references: References, settings: GroupSettings
) -> Outcome:
    """Every check that needs no computing, and what would be done with each scan."""
    cohort = plan_group(bids_dir, output_dir, selection, references, settings).cohort
    table = pd.concat([cohort.scans, cohort.unscanned], ignore_index=True).fillna("")
    action = table.reason.map(lambda reason: f"leave out: {reason}" if reason else "use")
    return Outcome(pd.DataFrame({"scan": cohorts.scan_names(table), "group": table.group, "action": action}))
