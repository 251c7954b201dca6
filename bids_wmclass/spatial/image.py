"""Voxel grids and the arrays on them. World coordinates are RAS+ millimetres."""

from dataclasses import dataclass

import numpy as np

from bids_wmclass.compute import Array


def apply_affine(affine: Array, points: Array) -> Array:
    """Map points (..., 3), keeping single precision where they have it."""
    matrix = affine.astype(np.result_type(points.dtype, np.float32))
    return (points.reshape(-1, 3) @ matrix[:3, :3].T + matrix[:3, 3]).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: Array

    @property
    def spacing(self) -> Array:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def points(self) -> Array:
        """World coordinates of every voxel centre, as (x, y, z, 3)."""
        axes = (np.arange(length, dtype=np.float32) for length in self.shape)
        return apply_affine(self.affine, np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1))

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-3)


@dataclass(frozen=True, eq=False)
class Image:
    """Three spatial axes, then an optional axis of volumes or channels."""

    data: Array
    affine: Array

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)

    @property
    def spacing(self) -> Array:
        return self.grid.spacing

    def with_data(self, data: Array) -> "Image":
        return Image(data, self.affine)

    def crop(self, box: tuple[slice, ...]) -> "Image":
        affine = self.affine.copy()
        affine[:3, 3] = apply_affine(self.affine, np.array([side.start for side in box], dtype=float))
        return Image(self.data[box], affine)

    def bounding_box(self, margin_mm: float = 0.0) -> tuple[slice, ...]:
        """The slices that hold every non-zero voxel of a 3D image, and a margin."""
        box = []
        for axis, margin in enumerate(np.ceil(margin_mm / self.spacing - 1e-3).astype(int).tolist()):
            filled = np.flatnonzero(self.data.any(axis=tuple({0, 1, 2} - {axis}))).tolist()
            box.append(slice(max(filled[0] - margin, 0), min(filled[-1] + 1 + margin, self.data.shape[axis])))
        return tuple(box)
