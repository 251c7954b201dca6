"""Which features a linear correction cannot free of the confounds. No label is used.

Subtracting a straight line from a feature with a floor or a long tail leaves most rows on that line, and so writes
age or site into them. A feature's spread can follow a confound too. A nonlinear classifier finds both.
"""

import numpy as np
from scipy.special import chdtri

from bids_wmclass.compute import Array, kernel
from bids_wmclass.learn.effects import contrasts

_MOST_AT_FLOOR = 0.3
_FEWEST_AT_FLOOR = 3
_SKEWED = 0.5
_SIGNIFICANCE = 0.02
_SIGNIFICANCE_IF_SKEWED = 0.3
_COLUMNS_AT_ONCE = 1024


@kernel
def _cubes_and_ties(values: Array, cubes: Array, lowest: Array, ties: Array) -> None:
    """Each column's sum of cubes, its lowest value and how many rows have it, in one pass through memory."""
    for i in range(len(values)):
        for f in range(values.shape[1]):
            x, low = values[i, f], lowest[f]
            cubes[f] += x * x * x
            ties[f] = np.float32(1) if x < low else ties[f] + np.float32(x == low)
            lowest[f] = x if x < low else low


@kernel
def _sizes(values: Array, design: Array, products: Array, squares: Array) -> None:
    """The design's products with the absolute values, skipping its many zeros, and the sums of squares."""
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        for i in range(len(values)):
            row, sums = values[i, part], squares[part]
            for f in range(len(row)):
                sums[f] += row[f] * row[f]
            for term in range(len(products)):
                weight, sums = design[i, term], products[term, part]
                if weight != 0:
                    for f in range(len(row)):
                        sums[f] += weight * abs(row[f])


def shapes(standard: Array) -> tuple[Array, Array]:
    """Of standardised features: which are skewed, and which rest on their lowest value."""
    cubes, ties = np.zeros((2, standard.shape[1]), dtype=np.float32)
    _cubes_and_ties(standard, cubes, np.full_like(cubes, np.inf), ties)
    return abs(cubes) > _SKEWED * len(standard), ties > max(_MOST_AT_FLOOR * len(standard), _FEWEST_AT_FLOOR)


def freed(residuals: Array, design: Array, skewed: Array, floored: Array) -> Array:
    """The features whose residuals' size does not follow the design, by Glejser's test. At least one is."""
    rows, width = residuals.shape
    directions = contrasts(design)
    if not directions.size:
        return np.ones(width, dtype=bool)
    terms = np.column_stack([design, np.ones(rows)]).astype(np.float32)
    products, squares = np.zeros((terms.shape[1], width), dtype=np.float32), np.zeros(width, dtype=np.float32)
    _sizes(residuals, terms, products, squares)
    centring = np.column_stack([np.eye(design.shape[1]), -design.mean(0)])
    explained = (directions.T @ centring).astype(np.float32) @ products
    statistic = rows * np.square(explained).sum(0) / (squares - products[-1] ** 2 / rows).clip(1e-6)
    limit = np.where(skewed, *chdtri(directions.shape[1], [_SIGNIFICANCE_IF_SKEWED, _SIGNIFICANCE]))
    kept = (statistic <= limit) & ~floored
    if not kept.any():
        kept[np.lexsort((statistic / limit, floored))[0]] = True
    return kept
