"""Box-Cox transforms for positive features with a long tail, such as network measures. No label is used.

Age and site multiply such features rather than shift them. After the right power, a linear correction holds.
"""

import numpy as np

from bids_wmclass.compute import Array

UNCHANGED = 1
_POWERS = (UNCHANGED, 0, -1)
_OFFSET = 0.1  # of the mean, so that a zero stays finite
_LEAST_SPREAD = 0.2  # of the mean; over a narrower range every power is nearly a straight line


def straightened(values: Array, powers: Array, offsets: Array) -> Array:
    """Each column's logarithm for the power 0, minus its reciprocal for -1, or itself. Gaps stay gaps."""
    columns = np.flatnonzero(powers != UNCHANGED)
    if not len(columns):
        return values
    shifted = np.maximum(values[:, columns], 0) / offsets[columns] + 1
    values = values.copy()
    values[:, columns] = np.where(powers[columns] == 0, np.log(shifted), -1 / shifted)
    return values


def choose_powers(features: Array, means: Array, scales: Array, skewed: Array, design: Array) -> tuple[Array, Array]:
    """Each feature's likeliest power under a linear model of the `design`, and its offset."""
    powers, offsets = np.full(len(means), UNCHANGED, dtype=np.int8), _OFFSET * means
    columns = np.flatnonzero(skewed & (means > 0) & (_LEAST_SPREAD * means * scales < 1))
    columns = columns[np.fmin.reduce(features.take(columns, 1)) >= 0]
    values = features.take(columns, 1)
    shifted = np.where(np.isnan(values), means[columns], values) / offsets[columns] + 1
    logarithms, fit = np.log(shifted), np.linalg.pinv(design)
    likelihoods = [
        (power - 1) * logarithms.mean(0) - np.log((candidate - design @ (fit @ candidate)).std(0) + 1e-12)
        for power, candidate in zip(_POWERS, (shifted, logarithms, -1 / shifted), strict=True)
    ]
    powers[columns] = np.take(_POWERS, np.argmax(likelihoods, axis=0))
    return powers, offsets
