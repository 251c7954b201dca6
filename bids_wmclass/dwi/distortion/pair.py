"""The field from two b0 images of opposite polarity."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.dwi.distortion.field import (
    SHADING_MM,
    local_mean,
    phase_axis,
    phase_step,
    shift_of,
    undistorted_at,
)
from bids_wmclass.dwi.distortion.fit import Fit, Level, Problem, View
from bids_wmclass.dwi.distortion.spline import Spline
from bids_wmclass.dwi.mask import dilate
from bids_wmclass.dwi.scan import Epi
from bids_wmclass.registration.linear import align_linear, scatter_points
from bids_wmclass.spatial import Image, apply_affine, sample

_LEVELS = (
    Level(blur_mm=6.0, spacing_mm=7.0, knots_mm=24.0, stiffness=3.0, steps=40),
    Level(blur_mm=3.5, spacing_mm=5.0, knots_mm=14.0, stiffness=1.5, steps=40),
    Level(blur_mm=2.0, spacing_mm=4.0, knots_mm=9.0, stiffness=0.7, steps=40),
    Level(blur_mm=1.0, spacing_mm=3.0, knots_mm=6.0, stiffness=0.3, steps=40),
)
_MARGIN_MM = 15.0
_COMPARED_POINTS = 50_000
_OUTLIER = 0.15
"""A difference beyond this share of the local brightness counts by its size, not by its square."""


@dataclass(frozen=True, eq=False)
class PairFit:
    hz: Image
    """On the first image's grid."""
    to_second: Array
    b0_mismatch: tuple[float, float]
    """The RMS difference of the two, as a share of their brightness, after rigid alignment and after the fit."""
    weighted_mismatch: tuple[float, float] | None


def _difference(weights: Array, views: Array) -> tuple[float, Array]:
    difference = (views[0] - views[1]) * weights
    softened = np.sqrt(1 + (difference / _OUTLIER) ** 2)
    pull = 2 * difference / softened * weights
    return 2 * _OUTLIER**2 * float((softened - 1).sum(dtype=np.float64)), np.array([pull, -pull])


def mismatch(one: Array, other: Array) -> float:
    """The RMS difference of two sets of values, each over its mean."""
    return float(np.std(one / one.mean() - other / other.mean()))


def _shared_points(region: Image, second: Image, to_second: Array) -> Array:
    points = scatter_points(region, _COMPARED_POINTS)
    return points[second.grid.contains(apply_affine(to_second, points))]


def fit_pair(first: Epi, second: Epi, seconds: tuple[float, float], mask: Image) -> PairFit:
    """`seconds` are the signed readout times, and `mask` is the first image's."""
    region = dilate(mask, _MARGIN_MM)
    rigid = align_linear(first.b0, second.b0, fixed_mask=region)
    points = _shared_points(region, second.b0, rigid)
    gain = sample(first.b0, points).mean() / sample(second.b0, apply_affine(rigid, points)).mean()

    # The field is fitted in millimetres of the first image's shift.
    one_mm, other_mm = (
        float(np.linalg.norm(phase_step(epi))) * time for epi, time in zip((first, second), seconds, strict=True)
    )
    views = [
        View(first.b0, phase_axis(first), 1.0),
        View(second.b0.with_data(second.b0.data * gain), phase_axis(second), other_mm / one_mm),
    ]
    # What looks like a move along the phase-encoding axis is taken for a constant field.
    one, other = (view.direction for view in views)
    centre = points.mean(axis=0)
    offset = float((apply_affine(rigid, centre) - centre) @ one / ((other - one) @ one))
    start = rigid.copy()
    start[:3, 3] -= offset * (other - rigid[:3, :3] @ one)

    brightness = local_mean(first.b0, mask.data, SHADING_MM)
    weight = mask.with_data(region.data / np.maximum(brightness, np.median(brightness[mask.data])))
    fit = Fit(Spline.constant(region.crop(region.bounding_box()).grid, _LEVELS[0].knots_mm, offset), start)
    for level in _LEVELS:
        problem = Problem(views, weight, fit, level)
        fit = problem.solve(partial(_difference, problem.lattice.weights))

    hz = mask.with_data(fit.field.on(mask.grid).data / one_mm)
    shifts = shift_of(hz, first, seconds[0]), shift_of(hz, second, seconds[1], np.linalg.inv(fit.to_last))
    brain = _shared_points(mask, second.b0, fit.to_last)

    def before_and_after(ours: Image, theirs: Image) -> tuple[float, float]:
        return (
            mismatch(sample(ours, brain), sample(theirs, apply_affine(rigid, brain), fill=None)),
            mismatch(
                undistorted_at(ours, shifts[0], phase_axis(first), brain),
                undistorted_at(theirs, shifts[1], phase_axis(second), apply_affine(fit.to_last, brain)),
            ),
        )

    weighted = before_and_after(first.weighted, second.weighted) if first.weighted and second.weighted else None
    return PairFit(hz, fit.to_last, before_and_after(first.b0, second.b0), weighted)
