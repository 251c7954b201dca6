"""Affine maps, as 4 x 4 matrices."""

import numpy as np

from bids_wmclass.compute import Array, inlined


def apply_affine(affine: Array, points: Array) -> Array:
    """Map points (..., 3), keeping single precision where they have it."""
    matrix = affine.astype(np.result_type(points.dtype, np.float32))
    moved = points.reshape(-1, 3) @ matrix[:3, :3].T.copy()
    # NumPy is slow to broadcast along an axis of three.
    for axis in range(3):
        moved[:, axis] += matrix[axis, 3]
    return moved.reshape(points.shape)


@inlined
def to_voxel(inverse: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        inverse[0, 0] * x + inverse[0, 1] * y + inverse[0, 2] * z + inverse[0, 3],
        inverse[1, 0] * x + inverse[1, 1] * y + inverse[1, 2] * z + inverse[1, 3],
        inverse[2, 0] * x + inverse[2, 1] * y + inverse[2, 2] * z + inverse[2, 3],
    )


def about(centre: Array, linear: Array, shift: Array | float = 0.0) -> Array:
    """The map that applies `linear` (..., 3, 3) about a point, and then shifts."""
    matrix = np.tile(np.eye(4), (*linear.shape[:-2], 1, 1))
    matrix[..., :3, :3] = linear
    matrix[..., :3, 3] = centre - linear @ centre + shift
    return matrix
