"""The affine map from a scan to a template, wherever the head lies and however much of it was scanned."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation

from bids_wmclass.compute import Array, thread_map
from bids_wmclass.registration.linear import LinearProblem, scatter_points
from bids_wmclass.registration.metrics import correlation
from bids_wmclass.spatial import Image, sample, smooth

_ANGLES_DEGREES = (-50, -25, 0, 25, 50)
_SHIFTS_MM = (-36, -18, 0, 18, 36)
_SIZES = (1.0, 1.15)
"""The usual templates are larger than most heads."""
_FINALISTS = 8
_SURROUND_MM = 5.0


def _poses(mask: Image, template_mask: Image) -> Array:
    """Turns about the brain's centre, and shifts along its thinnest direction, where a slab's centre is unknown."""
    centres = mask.filled_points().astype(float)
    thinnest = np.linalg.eigh(np.cov(centres.T))[1][:, 0]
    pivots = centres.mean(axis=0) + np.outer(_SHIFTS_MM, thinnest)
    turns = Rotation.from_euler("xyz", list(itertools.product(_ANGLES_DEGREES, repeat=3)), degrees=True).as_matrix()
    linear = np.concatenate([size * turns for size in _SIZES])
    poses = np.tile(np.eye(4), (len(pivots), len(linear), 1, 1))
    poses[..., :3, :3] = linear
    poses[..., :3, 3] = template_mask.filled_points().mean(axis=0, dtype=float) - np.einsum(
        "rij,pj->pri", linear, pivots
    )
    return poses.reshape(-1, 4, 4)


def find_affine(scan: Image, mask: Image, template: Image, template_mask: Image) -> Array:
    """From the scan's world to the template's. Points are drawn in the scan, so what it does not see never counts."""
    surround = mask.with_data(smooth(mask, _SURROUND_MM).data > 0.05)

    def problem(blur_mm: float, count: int) -> LinearProblem:
        return LinearProblem.of(smooth(scan, blur_mm), smooth(template, blur_mm), scatter_points(surround, count))

    rough, poses = problem(5.0, 600), _poses(mask, template_mask)
    metric = correlation(rough.values)
    placed = rough.points @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]
    costs = [metric(values.T)[0] for values in sample(rough.moving, placed, fill=None)]
    coarse = problem(3.5, 3_000)

    def settle(pose: Array) -> tuple[Array, float]:
        pose, _ = coarse.solve(pose, "rigid", tolerance_mm=0.2, steps=15)
        return coarse.solve(pose, "affine", tolerance_mm=0.05, steps=20)

    best, _ = min(thread_map(settle, poses[np.argsort(costs)[:_FINALISTS]]), key=lambda result: result[1])
    return problem(2.0, 20_000).solve(best, "affine", tolerance_mm=0.01)[0]
