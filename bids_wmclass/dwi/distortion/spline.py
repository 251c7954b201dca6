"""A smooth field over a box, as a cubic B-spline."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import BSpline

from bids_wmclass.compute import Array
from bids_wmclass.dwi.distortion.field import regridded
from bids_wmclass.spatial import Grid, Image
from bids_wmclass.spatial.separable import along_axes

_CUBIC = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
_SLOPE_LENGTH_MM = 40.0
"""Over longer distances than this, slope costs more than curvature, so the field levels off outside the head."""


@dataclass(frozen=True, eq=False)
class SmoothField:
    """Beyond the box it keeps the value of the nearest face."""

    box: Grid
    knots_mm: float
    coefficients: Array

    @classmethod
    def constant(cls, box: Grid, knots_mm: float, value: float) -> "SmoothField":
        counts = np.ceil((np.array(box.shape) - 1) * box.spacing / knots_mm - 1e-3).astype(int) + 3
        return cls(box, knots_mm, np.full(counts, value, dtype=np.float32))

    def basis(self, grid: Grid, derivative: int = 0) -> list[Array]:
        """A matrix per axis, for a grid whose axes are those of the box."""
        to_box = np.linalg.inv(self.box.affine) @ grid.affine
        matrices = []
        for axis, count in enumerate(self.coefficients.shape):
            last = self.box.shape[axis] - 1
            voxels = np.clip(to_box[axis, 3] + to_box[axis, axis] * np.arange(grid.shape[axis]), 0, last)
            knots = (voxels - last / 2) * self.box.spacing[axis] / self.knots_mm + (count - 1) / 2
            values = np.nan_to_num(_CUBIC(knots[:, None] - np.arange(count), nu=derivative))
            matrices.append((values / self.knots_mm**derivative).astype(np.float32))
        return matrices

    def on(self, grid: Grid) -> Image:
        return Image(along_axes(self.basis(grid), self.coefficients), grid.affine)

    def with_knots(self, knots_mm: float) -> "SmoothField":
        """The closest spline with other knots."""
        target = SmoothField.constant(self.box, knots_mm, 0)
        grid = regridded(self.box, min(knots_mm, self.knots_mm) / 2)
        maps = []
        for new, old in zip(target.basis(grid), self.basis(grid), strict=True):
            # The outermost knots are hardly seen from inside the box: they follow their neighbours.
            tie = 1e-2 * np.diff(np.eye(new.shape[1]), axis=0)
            maps.append(np.linalg.solve(new.T @ new + tie.T @ tie, new.T @ old).astype(np.float32))
        return SmoothField(self.box, knots_mm, along_axes(maps, self.coefficients))


def _laplacian(values: Array) -> Array:
    """Minus the sum of second differences, with free ends."""
    result = np.zeros_like(values)
    for axis in range(3):
        step, total = np.diff(np.moveaxis(values, axis, 0), axis=0), np.moveaxis(result, axis, 0)
        total[1:] += step
        total[:-1] -= step
    return result


def roughness(coefficients: Array, knots_mm: float) -> tuple[float, Array]:
    """The integral of squared curvature and slope, in mm, and its gradient."""
    once = _laplacian(coefficients)
    half_gradient = _laplacian(once) / knots_mm + once * (knots_mm / _SLOPE_LENGTH_MM**2)
    return float(np.vdot(coefficients, half_gradient)), 2 * half_gradient
