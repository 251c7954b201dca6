"""Which features a linear correction cannot free of the confounds. No label is used.

Subtracting a straight line from a feature with a floor or a long tail leaves most rows on that line, and so writes
age or site into them. A feature's spread can follow a confound too. A nonlinear classifier finds both.
"""

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtri

from bids_wmclass.compute import Array, chunks

_MOST_AT_FLOOR = 0.3
_FEWEST_AT_FLOOR = 3
_SKEWED = 0.5
_SIGNIFICANCE = 0.02
_SIGNIFICANCE_IF_SKEWED = 0.3
_COLUMNS_AT_ONCE = 1024


def shapes(standard: Array) -> tuple[Array, Array]:
    """Of standardised features: which are skewed, and which rest on their lowest value."""
    skewed, floored = np.empty((2, standard.shape[1]), dtype=bool)
    most = max(_MOST_AT_FLOOR * len(standard), _FEWEST_AT_FLOOR)
    for part in chunks(standard.shape[1], _COLUMNS_AT_ONCE):
        values = standard[:, part]
        skewed[part] = abs(np.einsum("ij,ij->j", values * values, values)) > _SKEWED * len(values)
        floored[part] = np.add.reduce(values == values.min(0), dtype=np.int16) > most
    return skewed, floored


def freed(residuals: Array, design: Array, skewed: Array, floored: Array) -> Array:
    """The features whose residuals' size does not follow the design, by Glejser's test. At least one is."""
    basis = orth(design - design.mean(0), rcond=1e-6).astype(np.float32)
    rows, terms = basis.shape
    if not terms:
        return np.ones(len(skewed), dtype=bool)
    statistic = np.empty(len(skewed))
    for part in chunks(len(skewed), _COLUMNS_AT_ONCE):
        sizes = abs(residuals[:, part])
        sizes -= sizes.mean(0)
        statistic[part] = rows * ((basis.T @ sizes) ** 2).sum(0) / np.einsum("ij,ij->j", sizes, sizes).clip(1e-12)
    limit = np.where(skewed, chdtri(terms, _SIGNIFICANCE_IF_SKEWED), chdtri(terms, _SIGNIFICANCE))
    kept = (statistic <= limit) & ~floored
    if not kept.any():
        kept[np.lexsort((statistic / limit, floored))[0]] = True
    return kept
