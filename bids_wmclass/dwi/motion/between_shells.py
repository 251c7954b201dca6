"""Aligning a shell's mean with an image of another contrast.

Where two tissues meet, one contrast is a linear function of the other, whichever is the brighter. So the
shell is predicted from the reference by a regression in each small neighbourhood, and neighbourhoods
count by how well that fits. The brain's surface, where fluid makes a b0 look larger, is left out.
"""

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.mask import erode
from bids_wmclass.dwi.motion.level import Level
from bids_wmclass.dwi.motion.model import EDDY, RIGID, Motion, step_length
from bids_wmclass.dwi.motion.within_shell import solve_damped
from bids_wmclass.dwi.voxels import mapped, values_in, within
from bids_wmclass.spatial.cubic import Spline

_ITERATIONS = 15
_TOLERANCE_VOXELS = 0.003
_WINDOW_VOXELS = 1.2
_SURFACE_MM = 6.0
# About the stretch, in mm per mm, that a difference in contrast can feign.
_CONTRAST_STRETCH = 0.003


def _eddy_at_zero(eddy: Array, gradients: Gradients) -> tuple[Array, Array]:
    """Eddy currents are linear in the gradient and vanish with it. This is what is left there, and its variance."""
    design = np.column_stack([np.ones(len(gradients)), gradients.vectors])
    if len(design) < 6 or np.linalg.matrix_rank(design, tol=0.1) < 4:
        return np.zeros(3), np.ones(3)
    inverse = np.linalg.pinv(design)
    scatter = np.square(eddy - design @ inverse @ eddy).sum(axis=0) / (len(design) - 4)
    return inverse[0] @ eddy, scatter * (inverse[0] @ inverse[0])


def align_between_shells(
    level: Level, motion: Motion, volumes: Array, reference: Array, gradients: Gradients, *, rough: bool = False
) -> Motion:
    """Move all of `volumes` alike, onto the mean of the volumes `reference`. `rough` is rigid and keeps the surface."""
    (fixed, fixed_seen), (moving, moving_seen) = (level.aligned(v, motion.transforms) for v in (reference, volumes))
    fixed, moving = (signal.mean(axis=0) / max(signal.mean(), 1e-30) for signal in (fixed, moving))
    brain = level.region if rough else erode(level.brain, _SURFACE_MM).data
    used = (values_in(brain, level.region) & fixed_seen & moving_seen).astype(np.float32)
    if not used.any():
        return motion
    coverage = level.local_mean(used, _WINDOW_VOXELS) + 1e-6

    def local(values: Array) -> Array:
        return level.local_mean(values * used, _WINDOW_VOXELS) / coverage

    fixed_mean = local(fixed)
    fixed_variance = np.maximum(local(fixed * fixed) - fixed_mean**2, 0) + 1e-5
    sensitivity = motion.sensitivity(level.points, level.slopes(fixed))
    spline = Spline.through(level.image(moving))
    leftover, uncertainty = _eddy_at_zero(motion.eddy[volumes], gradients[volumes])
    trust = uncertainty / (uncertainty + _CONTRAST_STRETCH**2)

    total = np.zeros(9)
    for _ in range(_ITERATIONS):
        offset = Motion(np.eye(4)[None], np.zeros((1, 3)), motion.direction, motion.centre)
        voxels = mapped(level.in_voxels(offset.stepped(np.array([0]), total[None]).transforms[0]), level.voxels)
        moved = spline.at(voxels)
        moved_mean = local(moved)
        covariance = local(moved * fixed) - moved_mean * fixed_mean
        slope = covariance / fixed_variance
        residual = moved - moved_mean - slope * (fixed - fixed_mean)
        variance = np.maximum(local(moved * moved) - moved_mean**2 - slope * covariance, 0)
        weights = used * within(level.grid.shape, voxels) / (variance + np.median(variance[used > 0]) + 1e-10)
        weighted = sensitivity * (slope * weights)
        curvature, pull = ((weighted * slope) @ sensitivity.T).astype(float), weighted @ residual

        step = np.zeros(9)
        if not rough:
            so_far = leftover + total[EDDY]
            step[EDDY] = trust * (so_far + solve_damped(curvature, pull)[EDDY]) - so_far
        step[RIGID] = solve_damped(curvature[RIGID, RIGID], (pull + curvature @ step)[RIGID])
        total += step
        if step_length(step) < _TOLERANCE_VOXELS * level.grid.spacing.mean():
            break
    return motion.stepped(volumes, np.tile(total, (len(volumes), 1)))
