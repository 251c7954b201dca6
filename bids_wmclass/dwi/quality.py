"""Motion parameters and the numbers of the quality row."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import fdtrc

from bids_wmclass.compute import Array
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.motion import Motion
from bids_wmclass.spatial import Image

HEAD_RADIUS_MM = 50.0
"""Turns rotations into distances in the framewise displacement (Power et al., NeuroImage 59:2142, 2012)."""
MOTION_COLUMNS = (
    *(f"{kind}_{axis}" for kind in ("trans", "rot", "eddy") for axis in "xyz"),
    "framewise_displacement",
)
_CORRELATED_VOXELS = 20_000
# Under chance, a fit to the gradient is this good once in a thousand scans.
_EDDY_SIGNIFICANCE = 1e-3


def _eddy_translation(along: Array, gradients: Gradients) -> Array:
    """The part of the shifts along the phase-encoding axis that follows the gradient, and so is not the head's."""
    weighted = ~gradients.is_b0
    drive = gradients.vectors * np.sqrt(gradients.bvals)[:, None]
    freedom = weighted.sum() - 4
    if freedom < 2:
        return np.zeros(len(along))
    shifts, centred = along[weighted] - along[weighted].mean(), drive[weighted] - drive[weighted].mean(axis=0)
    response = np.linalg.lstsq(centred, shifts)[0]
    explained, left = np.square(centred @ response).sum(), np.square(shifts - centred @ response).sum()
    significant = fdtrc(3, freedom, (explained / 3) / (left / freedom + 1e-12)) < _EDDY_SIGNIFICANCE
    return drive @ response * significant


def motion_table(motion: Motion, gradients: Gradients, centre: Array) -> Array:
    """One run's `MOTION_COLUMNS`. Rotations are about `centre`: x first, then y, then z."""
    shifts = motion.rigid[:, :3, :3] @ centre + motion.rigid[:, :3, 3] - centre
    shifts -= np.outer(_eddy_translation(shifts @ motion.direction, gradients), motion.direction)
    angles = Rotation.from_matrix(motion.rigid[:, :3, :3]).as_euler("xyz")
    places = np.column_stack([shifts, HEAD_RADIUS_MM * angles])
    return np.column_stack(
        [shifts, angles, motion.eddy, np.abs(np.diff(places, axis=0, prepend=places[:1])).sum(axis=1)]
    )


def displacement_summary(tables: Sequence[Array]) -> dict[str, float]:
    """Over the steps within runs."""
    steps = np.concatenate([table[1:, -1] for table in tables])
    return {"mean_fd": float(steps.mean()), "max_fd": float(steps.max())}


def neighbor_correlation(image: Image, gradients: Gradients, mask: Image) -> float:
    """The mean correlation of each weighted volume with its nearest in q-space (Yeh et al., NeuroImage 202, 2019)."""
    weighted = np.flatnonzero(~gradients.is_b0)
    q = gradients.vectors[weighted] * np.sqrt(gradients.bvals[weighted])[:, None]
    lengths = np.square(q).sum(axis=1)
    distances = lengths[:, None] + lengths - 2 * np.abs(q @ q.T)
    np.fill_diagonal(distances, np.inf)
    z, y, x = (axis[:: max(len(axis) // _CORRELATED_VOXELS, 1)] for axis in np.nonzero(mask.data.T))
    signal = image.data[x, y, z, weighted[:, None]].astype(float)
    signal -= signal.mean(axis=1, keepdims=True)
    signal /= np.linalg.norm(signal, axis=1, keepdims=True) + 1e-30
    return float((signal * signal[distances.argmin(axis=1)]).sum(axis=1).mean())
