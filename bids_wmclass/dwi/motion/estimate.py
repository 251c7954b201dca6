"""Motion and eddy currents of one series, from coarse to fine. The reference is its first b0."""

import numpy as np

from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.motion.between_shells import align_between_shells
from bids_wmclass.dwi.motion.level import Level
from bids_wmclass.dwi.motion.model import Motion
from bids_wmclass.dwi.motion.within_shell import align_within_shell
from bids_wmclass.dwi.series import Series

_ROUGH_MM, _MIDDLE_MM, FINE_MM = 8.0, 5.0, 2.8


def _align(level: Level, motion: Motion, gradients: Gradients, *, rough: bool = False) -> tuple[Motion, float]:
    groups, misfit = gradients.groups(), 0.0
    for volumes in groups:
        motion, part = align_within_shell(level, motion, volumes, gradients, rough=rough)
        misfit += part
    motion = motion.seen_from(np.linalg.inv(motion.rigid[groups[0][0]]))
    # Shells resemble each other more than they do the b0, so only the largest is aligned with that.
    largest, *others = sorted(gradients.shells(), key=len, reverse=True) or groups
    if gradients.is_b0.any() and not gradients.is_b0.all():
        motion = align_between_shells(level, motion, largest, groups[0], gradients, rough=rough)
    for volumes in others:
        motion = align_between_shells(level, motion, volumes, largest, gradients, rough=rough)
    return motion, misfit


def estimate_motion(series: Series) -> Motion:
    """Where the phase-encoding axis is unknown, it is the in-plane axis along which eddy terms explain more."""
    encoding = series.phase_encoding
    axes = [encoding.axis] if encoding else [axis for axis in (1, 0, 2) if axis != series.slice_axis]
    motions = [Motion.still(len(series.gradients), series.mask, series.direction(axis)) for axis in axes]
    for spacing in (_ROUGH_MM, _MIDDLE_MM):
        level = Level.of(series, spacing, motions[0].transforms)
        fits = [_align(level, motion, series.gradients, rough=spacing == _ROUGH_MM) for motion in motions]
        motions = [motion for motion, _ in fits]
    return refine_motion(series, min(fits, key=lambda fit: fit[1])[0])


def refine_motion(series: Series, motion: Motion) -> Motion:
    """The finest level alone."""
    return _align(Level.of(series, FINE_MM, motion.transforms), motion, series.gradients)[0]
