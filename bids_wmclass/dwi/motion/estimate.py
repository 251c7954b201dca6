"""Motion and eddy currents of one series, from coarse to fine. The reference is its first b0."""

import numpy as np

from bids_wmclass.compute import Array, thread_map
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.motion.between_shells import align_between_shells, find_shell
from bids_wmclass.dwi.motion.level import Level
from bids_wmclass.dwi.motion.model import Motion
from bids_wmclass.dwi.motion.within_shell import align_within_shell
from bids_wmclass.dwi.series import Series

_ROUGH_MM, _MIDDLE_MM, FINE_MM = 8.0, 5.0, 2.8


def _within_shells(level: Level, motion: Motion, gradients: Gradients, *, rough: bool = False) -> tuple[Motion, float]:
    groups, misfit = gradients.groups(), 0.0
    for volumes in groups:
        motion, part = align_within_shell(level, motion, volumes, gradients, rough=rough)
        misfit += part
    return motion.seen_from(np.linalg.inv(motion.rigid[groups[0][0]])), misfit


def _pairs(gradients: Gradients) -> list[tuple[Array, Array]]:
    """Each shell with its reference. Shells resemble each other more than the b0, so only the largest takes that."""
    shells = sorted(gradients.shells(), key=len, reverse=True)
    to_b0 = [(shell, np.flatnonzero(gradients.is_b0)) for shell in shells[:1] if gradients.is_b0.any()]
    return to_b0 + [(shell, shells[0]) for shell in shells[1:]]


def estimate_motion(series: Series) -> tuple[Motion, Level]:
    """The motion, and the finest level, on which it was found.

    Where the phase-encoding axis is unknown, it is the in-plane axis along which eddy terms explain more.
    """
    gradients, encoding = series.gradients, series.phase_encoding
    axes = [encoding.axis] if encoding else [axis for axis in (1, 0, 2) if axis != series.slice_axis]
    stills = [Motion.still(len(gradients), series.mask, series.direction(axis)) for axis in axes]
    level = Level.of(series, _ROUGH_MM, stills[0].transforms)
    rough = [_within_shells(level, still, gradients, rough=True)[0] for still in stills]
    # The rough level finds large movements, but where there is little to go by it can invent them.
    level = Level.of(series, _MIDDLE_MM, rough[0].transforms)
    fits = thread_map(lambda start: _within_shells(level, start, gradients), rough + stills)
    motion = min(fits, key=lambda fit: fit[1])[0]
    for shell, reference in _pairs(gradients):
        motion = find_shell(level, motion, shell, reference)
    return refine_motion(series, motion)


def refine_motion(series: Series, motion: Motion) -> tuple[Motion, Level]:
    """The finest level alone."""
    level = Level.of(series, FINE_MM, motion.transforms)
    motion = _within_shells(level, motion, series.gradients)[0]
    for shell, reference in _pairs(series.gradients):
        motion = align_between_shells(level, motion, shell, reference, series.gradients)
    return motion, level
