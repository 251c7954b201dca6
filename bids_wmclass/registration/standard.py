"""A scan's registration to a template, and the verdict on it."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bids_wmclass.atlases import Atlas, Template
from bids_wmclass.errors import DataError
from bids_wmclass.registration.channels import CHANNEL_WEIGHTS, field_of_view, tensor_channels
from bids_wmclass.registration.deformable import Level, Stiffness, deform
from bids_wmclass.registration.search import find_affine
from bids_wmclass.registration.warp import Warp
from bids_wmclass.spatial import Grid, Image, resample, sample

_STIFFNESS = Stiffness()
_LEVELS = [Level(8, 30), Level(5, 30), Level(3, 30)]


@dataclass(frozen=True, eq=False)
class Registration:
    to_template: Warp
    """Pulls the scan's images onto the template's grid."""
    to_scan: Warp
    """Pulls images in the template's world onto the scan's grid."""
    score: float
    """The correlation of the warped FA with the template's, over the brain that both show."""
    failure: str | None
    """Why the result should not be used."""


def register(fa: Image, md: Image | None, mask: Image, template: Template) -> Registration:
    """Align a scan's FA and MD to a template: a search for the pose, an affine fit, then a fold-free deformation."""
    if not mask.data.any():
        raise DataError("The brain mask is empty, so there is nothing to register. Check the scan.")
    both = md is not None and template.md is not None
    view = field_of_view(mask)
    moving = tensor_channels(fa, md if both else None, mask).crop(view)
    fixed = tensor_channels(template.fa, template.md if both else None, template.mask)
    affine = find_affine(moving, mask.crop(view), fixed, template.mask)
    start = Warp.from_affine(template.fa.grid, np.linalg.inv(affine))
    warp = deform(
        fixed, moving, start, fixed_mask=template.mask, weights=CHANNEL_WEIGHTS, levels=_LEVELS, stiffness=_STIFFNESS
    )
    shared = warp.apply_labels(mask).data.astype(bool) & template.mask.data
    score = float(np.corrcoef(warp.apply(moving).data[shared, 0], template.fa.data[shared])[0, 1])
    failure = None if score >= 0.5 else f"FA correlates with the template's at only {score:.2f}"
    return Registration(warp, warp.inverse(fa.grid), score, failure)


@lru_cache(maxsize=1)
def _between(source: Template, target: Template) -> Registration:
    return register(source.fa, source.md, source.mask, target)


def carry_atlas(atlas: Atlas, source: Template, target: Template) -> Atlas:
    """An atlas on `source`, moved onto `target` and sampled twice as finely as that template."""
    registration = _between(source, target)
    if registration.failure:
        raise DataError(
            f"The atlas {atlas.name} cannot be fitted to the template {target.name}: {registration.failure}. "
            "Give a whole-brain FA template, or an atlas that was drawn on this one."
        )
    brain = target.mask.crop(target.mask.bounding_box(margin_mm=4)).grid
    fine = Grid(tuple(2 * length for length in brain.shape), brain.affine @ np.diag([0.5, 0.5, 0.5, 1]))
    labels = sample(atlas.labels, registration.to_template.move(fine.points()), nearest=True)
    return replace(atlas, labels=Image(labels, fine.affine))


def region_coverage(atlas: Atlas, to_template: Warp, mask: Image) -> dict[int, float]:
    """The share of each region that lies in the scan's brain mask."""
    seen = resample(to_template.apply_labels(mask), atlas.labels.grid, nearest=True).data
    labels = atlas.labels.data.ravel()
    length = max(atlas.regions) + 1
    shares = np.bincount(labels, seen.ravel() > 0, length) / np.bincount(labels, minlength=length).clip(1)
    return {label: float(shares[label]) for label in atlas.regions}
