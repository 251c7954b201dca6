"""Eigenvalues and the leading eigenvector of a symmetric 3 x 3 matrix in closed form, for use inside kernels.

The eigenvalues are mean + spread * x for the three roots of x³ - 3x = 2 skew (Smith, CACM 4:168, 1961).
"""

import math

import numpy as np

from bids_wmclass.compute import inlined

# The largest root is 2 cos(acos(skew) / 3). As a polynomial in sqrt((1 + skew) / 2), highest power
# first, it is within 1e-7 of that and several times as quick.
_LARGEST_ROOT = (
    0.002255272,
    -0.012178691,
    0.032094561,
    -0.060470795,
    0.105682818,
    -0.222077022,
    1.154693835,
    1.000000052,
)


@inlined
def _largest_root(skew: float) -> float:
    argument = math.sqrt(max(0.5 + 0.5 * skew, 0.0))
    root = 0.0
    for coefficient in _LARGEST_ROOT:
        root = root * argument + coefficient
    return root


@inlined
def _invariants(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, float, float]:
    mean = (np.float64(xx) + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    d, e, f = np.float64(xy), np.float64(xz), np.float64(yz)
    spread = math.sqrt((a * a + b * b + c * c + 2 * (d * d + e * e + f * f)) / 6)
    determinant = a * (b * c - f * f) - d * (d * c - f * e) + e * (d * f - b * e)
    return mean, spread, determinant / (2 * spread * spread * spread) if spread > 0 else 0.0


@inlined
def eigenvalues(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, float, float]:
    """Largest first."""
    mean, spread, skew = _invariants(xx, xy, xz, yy, yz, zz)
    high, low = _largest_root(skew), -_largest_root(-skew)
    return mean + spread * high, mean + spread * min(max(-high - low, low), high), mean + spread * low


@inlined
def principal_direction(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> tuple[float, float, float]:
    """The unit eigenvector of the largest eigenvalue, of either sign; zero for an isotropic tensor."""
    mean, spread, skew = _invariants(xx, xy, xz, yy, yz, zz)
    largest = mean + spread * _largest_root(skew)
    a, b, c = xx - largest, yy - largest, zz - largest
    d, e, f = np.float64(xy), np.float64(xz), np.float64(yz)
    # Every column of the adjugate lies along the eigenvector; that with the largest diagonal is the most exact.
    along_x, along_y, along_z = b * c - f * f, a * c - e * e, a * b - d * d
    if along_x >= along_y and along_x >= along_z:
        x, y, z = along_x, e * f - d * c, d * f - e * b
    elif along_y >= along_z:
        x, y, z = e * f - d * c, along_y, d * e - a * f
    else:
        x, y, z = d * f - e * b, d * e - a * f, along_z
    length = math.sqrt(x * x + y * y + z * z)
    scale = 1 / length if length > 0 else 0.0
    return x * scale, y * scale, z * scale


@inlined
def tensor_fa(xx: float, xy: float, xz: float, yy: float, yz: float, zz: float) -> float:
    """Fractional anisotropy, at most 1; zero for a zero tensor."""
    off_diagonal = 2 * (xy * xy + xz * xz + yz * yz)
    total = xx * xx + yy * yy + zz * zz + off_diagonal
    deviation = (xx - yy) ** 2 + (yy - zz) ** 2 + (zz - xx) ** 2 + 3 * off_diagonal
    return min(math.sqrt(0.5 * deviation / total), 1.0) if total > 0 else 0.0
