"""Builds the study template and brings scans to it, with a task per scan.

Everything is kept below `folder / key`, where the key is a fingerprint of the template's inputs. Files appear
whole and are a function of their names, so a rerun, or another job at the same time, takes up what is there.
"""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_wmclass import __version__
from bids_wmclass.atlases import Template
from bids_wmclass.bids.files import read_json, write_json
from bids_wmclass.bids.images import open_nifti, read_image, write_image, write_nifti
from bids_wmclass.bids.names import ScanFiles, ScanId
from bids_wmclass.errors import DataError, NoInputError, WmclassError
from bids_wmclass.progress import Progress
from bids_wmclass.registration import Warp, study
from bids_wmclass.registration.study import StudyTemplate, TemplateSettings, TensorMaps
from bids_wmclass.workflows.engine import Task, run_chains
from bids_wmclass.workflows.records import fingerprint
from bids_wmclass.workflows.references import identity
from bids_wmclass.workflows.resources import Resources

NAME = "study"
FEWEST_MEMBERS = 2

_DESCRIPTION = "template_description.json"
_TO_STANDARD = f"tpl-{NAME}_from-standard_to-{NAME}_mode-image_xfm.nii.gz"
_MAPS = tuple(
    f"tpl-{NAME}_{ending}.nii.gz"
    for ending in ("model-tensor_param-fa_dwimap", "model-tensor_param-md_dwimap", "desc-brain_mask")
)
_TOTAL = "total.nii.gz"
_TASK_GB = 0.6
_DEFAULTS = TemplateSettings()


def _read_warp(path: Path) -> Warp:
    with open_nifti(path) as nifti:
        return Warp.from_nifti(nifti)


def _read_maps(fa: Path, md: Path, mask: Path) -> TensorMaps:
    return TensorMaps(read_image(fa), read_image(md), read_image(mask, bool))


def write_template(folder: Path, template: StudyTemplate) -> None:
    """NIfTI and JSON files, none of which holds a single member's image."""
    for name, image in zip(_MAPS, (template.fa, template.md, template.mask), strict=True):
        assert image is not None
        write_image(folder / name, image)
    write_nifti(folder / _TO_STANDARD, template.to_standard.to_nifti())
    description = {"StandardSpace": template.space, "Settings": asdict(template.settings), "Fingerprint": template.key}
    write_json(folder / _DESCRIPTION, {"Identifier": NAME, **description})


def read_template(folder: Path) -> StudyTemplate:
    if not (folder / _DESCRIPTION).is_file():
        raise NoInputError(f"{folder} holds no study template: {_DESCRIPTION} is missing. Copy the whole folder.")
    content = read_json(folder / _DESCRIPTION)
    try:
        space, key, settings = content["StandardSpace"], content["Fingerprint"], TemplateSettings(**content["Settings"])
        if not (space + key).isalnum():
            raise TypeError("its names are not letters and digits")
    except (KeyError, TypeError) as error:
        raise DataError(f"{folder / _DESCRIPTION} is damaged ({error}). Copy the folder again.") from error
    maps, to_standard = _read_maps(*(folder / name for name in _MAPS)), _read_warp(folder / _TO_STANDARD)
    return StudyTemplate(NAME, maps.fa, maps.md, maps.mask, space, to_standard, settings, key)


@dataclass(frozen=True)
class _Scan:
    name: str
    """The scan's, and a digest of the files."""
    maps: tuple[Path, Path, Path]
    transform: Path

    @classmethod
    def of(cls, files: ScanFiles, space: str) -> "_Scan":
        maps, transform = (files.tensor_map("fa"), files.tensor_map("md"), files.mask), files.transform("dwi", space)
        digest = hashlib.sha256()
        for path in (*maps, transform):
            if not path.is_file():
                raise NoInputError(f"{path} is missing. Run the participant level for it with the template {space}.")
            digest.update(path.read_bytes())
        return cls(f"{files.scan}_{digest.hexdigest()[:16]}", maps, transform)

    def file(self, folder: Path, kind: str) -> Path:
        return folder / kind / f"{self.name}.nii.gz"

    def problem(self, folder: Path) -> tuple[TensorMaps, TensorMaps, Warp]:
        """The scan, its target in the template in `folder`, and the warp to start from."""
        own = self.file(folder, "members")
        if own.exists():
            total = read_image(folder / _TOTAL)
            target = study.average(total.with_data(total.data - read_image(own).data))
        else:
            target = _read_maps(*(folder / name for name in _MAPS))
        start = study.starting_warp(_read_warp(self.transform), _read_warp(folder / _TO_STANDARD), target.mask)
        return _read_maps(*self.maps), target, start


def _register(scan: _Scan, folder: Path) -> None:
    write_nifti(scan.file(folder, "warps"), study.refine(*scan.problem(folder)).to_nifti())


def _normalise(scan: _Scan, folder: Path, settings: TemplateSettings) -> None:
    write_image(scan.file(folder, "scans"), study.normalise(*scan.problem(folder), settings))


def _average(
    members: Sequence[_Scan],
    standard: Template,
    previous: Path | None,
    folder: Path,
    settings: TemplateSettings,
    key: str,
) -> None:
    """The template that follows from the members' warps to the previous one, or at first to standard space."""
    warps = [member.file(previous, "warps") if previous else member.transform for member in members]
    shift = study.to_mean_shape(map(_read_warp, warps), standard.mask)
    to_standard = _read_warp(previous / _TO_STANDARD).after(shift) if previous else shift
    total = study.standard_contribution(standard, to_standard)
    for member, warp in zip(members, warps, strict=True):
        share = study.contribution(_read_maps(*member.maps), _read_warp(warp).after(shift))
        write_image(member.file(folder, "members"), share)
        np.add(total.data, share.data, out=total.data)
    write_image(folder / _TOTAL, total)
    maps = study.average(total)
    write_template(folder, StudyTemplate(NAME, maps.fa, maps.md, maps.mask, standard.name, to_standard, settings, key))


def _run(tasks: Mapping[str, Task], resources: Resources, progress: Progress, description: str) -> None:
    failures = run_chains({name: [task] for name, task in tasks.items()}, resources, progress, description)
    for name, failure in sorted(failures.items()):
        error = WmclassError(f"{description} failed for {name}: {failure.message}")
        error.exit_code = failure.exit_code
        raise error


def study_template(
    members: Sequence[ScanFiles],
    standard: Template,
    folder: Path,
    resources: Resources,
    progress: Progress,
    settings: TemplateSettings = _DEFAULTS,
) -> StudyTemplate:
    """The minimal-deformation template of scans that have been registered to `standard`."""
    if len(set(members)) < FEWEST_MEMBERS:
        raise DataError(f"A study template needs at least {FEWEST_MEMBERS} scans. Add more, or choose other analyses.")
    scans = {str(files.scan): _Scan.of(files, standard.name) for files in sorted(members, key=lambda files: files.scan)}
    key = fingerprint(__version__, identity(standard), asdict(settings), [scan.name for scan in scans.values()])
    home = folder / key
    stages = [*(home / "rounds" / str(number) for number in range(settings.rounds)), home]
    try:
        for number, (previous, stage) in enumerate(zip([None, *stages], stages, strict=False)):
            if (home / _DESCRIPTION).exists() or (stage / _DESCRIPTION).exists():
                continue
            if previous:
                tasks = {
                    name: Task("register", partial(_register, scan, previous), _TASK_GB)
                    for name, scan in scans.items()
                    if not scan.file(previous, "warps").exists()
                }
                _run(tasks, resources, progress, f"Study template, round {number} of {settings.rounds}")
            average = partial(_average, list(scans.values()), standard, previous, stage, settings, key)
            _run({"the members": Task("average", average, _TASK_GB)}, resources, progress, "Averaging")
    except WmclassError:
        # Another job may have finished first, and cleared the rounds away.
        if not (home / _DESCRIPTION).exists():
            raise
    shutil.rmtree(home / "rounds", ignore_errors=True)
    return read_template(home)


def normalise_scans(
    scans: Sequence[ScanFiles], template: StudyTemplate, folder: Path, resources: Resources, progress: Progress
) -> dict[ScanId, Path]:
    """For each scan, a file of FA and MD (x, y, z, 2) on the template's grid, with NaN where it has no brain.

    With the `folder` that the template was built in, each member is registered to the average of the others.
    """
    home = folder / template.key
    if not (home / _DESCRIPTION).exists():
        write_template(home, template)
    found = {files.scan: _Scan.of(files, template.space) for files in scans}
    tasks = {
        str(name): Task("normalise", partial(_normalise, scan, home, template.settings), _TASK_GB)
        for name, scan in found.items()
        if not scan.file(home, "scans").exists()
    }
    _run(tasks, resources, progress, "Aligning to the study template")
    return {name: scan.file(home, "scans") for name, scan in found.items()}
