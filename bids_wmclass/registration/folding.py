"""Keeping a deformation one-to-one: a penalty while it is fitted, and a guarantee afterwards."""

import numpy as np
from scipy.ndimage import maximum_filter

from bids_wmclass.compute import Array, kernel
from bids_wmclass.registration.warp import Warp, determinant
from bids_wmclass.spatial import smooth

_SMALLEST_VOLUME = 0.05
_REPAIR_ROUNDS = 100


@kernel
def _volumes(points: Array, out: Array) -> None:
    """The determinant of forward differences of (3, x, y, z), wherever there is a next voxel."""
    p, q, r = points[0], points[1], points[2]
    for x in range(out.shape[0]):
        for y in range(out.shape[1]):
            for z in range(out.shape[2]):
                out[x, y, z] = determinant(
                    p[x + 1, y, z] - p[x, y, z], p[x, y + 1, z] - p[x, y, z], p[x, y, z + 1] - p[x, y, z],
                    q[x + 1, y, z] - q[x, y, z], q[x, y + 1, z] - q[x, y, z], q[x, y, z + 1] - q[x, y, z],
                    r[x + 1, y, z] - r[x, y, z], r[x, y + 1, z] - r[x, y, z], r[x, y, z + 1] - r[x, y, z],
                )  # fmt: skip


def _cell_volumes(points: Array) -> Array:
    volumes = np.empty([length - 1 for length in points.shape[1:]], dtype=np.float32)
    _volumes(np.ascontiguousarray(points, dtype=np.float32), volumes)
    return volumes


def squeeze_penalty(points: Array, usual_volume: float, floor: float, weight: float, force: Array) -> float:
    """weight · mean(max(floor - J, 0)²), for J a cell's volume over the usual. Adds its gradient to `force`."""
    volumes = _cell_volumes(points)
    volumes /= usual_volume
    corner = np.unravel_index(np.flatnonzero(volumes < floor), volumes.shape)
    lack = floor - volumes[corner]
    neighbours = [tuple(index + (axis == step) for axis, index in enumerate(corner)) for step in range(3)]
    edges = [points[:, *neighbour] - points[:, *corner] for neighbour in neighbours]
    by_volume = lack * (-2 * weight / (usual_volume * volumes.size))
    for axis, neighbour in enumerate(neighbours):
        push = np.cross(edges[axis - 2], edges[axis - 1], axis=0) * by_volume
        force[:, *neighbour] += push
        force[:, *corner] -= push
    return weight * float(lack @ lack) / volumes.size


def smallest_jacobian(warp: Warp) -> Array:
    """For each cell of eight voxels, the least Jacobian determinant at a corner, over that of the affine part."""
    points = np.moveaxis(warp.points(), -1, 0)
    usual = float(np.linalg.det(warp.closest_affine() @ warp.grid.affine))
    least = np.float32(np.inf)
    for corner in np.ndindex(2, 2, 2):
        axes = np.flatnonzero(corner)
        volumes = np.flip(_cell_volumes(np.flip(points, axes + 1)), axes)
        least = np.minimum(least, volumes / (usual * (-1) ** len(axes)))
    return np.asarray(least)


def unfold(warp: Warp) -> Warp:
    """The warp, smoothed around any cell that is nearly flat or inside out until none is."""
    for attempt in range(_REPAIR_ROUNDS):
        flat = smallest_jacobian(warp) < _SMALLEST_VOLUME
        if not flat.any():
            break
        field, voxel = warp.displacement, float(warp.grid.spacing.mean())
        near = field.with_data(maximum_filter(np.pad(flat, (0, 1)), size=5 + 2 * attempt))
        change = smooth(near, voxel).data[..., None] * (smooth(field, voxel).data - field.data)
        warp = Warp(field.with_data(field.data + change))
    return warp
