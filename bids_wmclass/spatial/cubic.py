"""Cubic B-splines, which blur far less than linear interpolation and nearly alike at every offset."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import spline_filter

from bids_wmclass.compute import Array, inlined, kernel
from bids_wmclass.spatial.image import Image

_PADDING = 2


@inlined
def _taps(position: np.float32, padded_length: int) -> tuple[np.uint64, tuple[np.float32, ...]]:
    one, half, sixth = np.float32(1), np.float32(0.5), np.float32(1 / 6)
    # Written so that NaN, too, ends up inside the array.
    clamped = min(position, np.float32(padded_length - 2 * _PADDING) - half) if position > -half else -half
    first = np.int32(clamped + one)
    after = clamped + one - np.float32(first)
    before = one - after
    low, high = sixth * before * before * before, sixth * after * after * after
    second = np.float32(2 / 3) - after * after * (one - half * after)
    return np.uint64(first), (low, second, one - low - second - high, high)


@inlined
def _row(values: Array, start: np.uint64, weights: tuple[np.float32, ...]) -> np.float32:
    near = weights[0] * values[start] + weights[1] * values[start + np.uint64(1)]
    return near + weights[2] * values[start + np.uint64(2)] + weights[3] * values[start + np.uint64(3)]


@inlined
def _plane(
    values: Array, start: np.uint64, row: np.uint64, along: tuple[np.float32, ...], across: tuple[np.float32, ...]
) -> np.float32:
    near = across[0] * _row(values, start, along) + across[1] * _row(values, start + row, along)
    far = start + row + row
    return near + across[2] * _row(values, far, along) + across[3] * _row(values, far + row, along)


@kernel
def _evaluate(values: Array, shape: tuple[int, int, int], voxels: Array, out: Array) -> None:
    row, plane = np.uint64(shape[0]), np.uint64(shape[0] * shape[1])
    for point in range(len(out)):
        x, along = _taps(voxels[0, point], shape[0])
        y, across = _taps(voxels[1, point], shape[1])
        z, through = _taps(voxels[2, point], shape[2])
        start = x + y * row + z * plane
        total = np.float32(0)
        for weight in through:
            total += weight * _plane(values, start, row, along, across)
            start += plane
        out[point] = total


@dataclass(frozen=True, eq=False)
class Spline:
    """A 3D image as a smooth function of its voxel coordinates. Edge values continue outward."""

    coefficients: Array

    @classmethod
    def through(cls, image: Image) -> "Spline":
        """The spline that takes the image's values at the voxel centres."""
        return cls.near(image.with_data(spline_filter(image.data.T, output=np.float32, mode="reflect").T))

    @classmethod
    def near(cls, image: Image) -> "Spline":
        """The image blurred by 0.58 voxels, which is quicker to make and never overshoots."""
        return cls(np.pad(np.asfortranarray(image.data, dtype=np.float32), _PADDING, mode="symmetric"))

    def at(self, voxels: Array) -> Array:
        """Values at voxel coordinates (3, points)."""
        values = np.empty(voxels.shape[1], dtype=np.float32)
        voxels = np.ascontiguousarray(voxels, dtype=np.float32)
        _evaluate(self.coefficients.ravel(order="F"), self.coefficients.shape, voxels, values)
        return values
