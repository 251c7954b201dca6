"""Linear effects of sites and covariates: fitting them by least squares, and taking them out."""

import numpy as np

from bids_wmclass.compute import Array, chunks, kernel
from bids_wmclass.errors import DataError

COLLINEAR = 1e-8
_MIN_FREEDOM = 3
_COLUMNS_AT_ONCE = 2048


def leverage(design: Array, effect_covariance: Array) -> Array:
    return ((design @ effect_covariance) * design).sum(1)


def rescale(residuals: Array, site_scales: Array, index: Array, variances: Array) -> None:
    """Multiply each row by its site's scales, and divide it by the root of its variance."""
    _scale_rows(residuals, np.ascontiguousarray(site_scales, np.float32), index, (variances**-0.5).astype(np.float32))


@kernel
def _scale_rows(values: Array, site_scales: Array, index: Array, factors: Array) -> None:
    for i in range(len(values)):
        row, scales, factor = values[i], site_scales[index[i]], factors[i]
        for f in range(len(row)):
            row[f] *= scales[f] * factor


def fit_effects(values: Array, gaps: Array | None, design: Array) -> Array:
    """Least squares, as terms by features."""
    rows, terms = design.shape
    if rows - np.linalg.matrix_rank(design) < _MIN_FREEDOM:
        raise DataError(f"{rows} training scans are too few to estimate {terms} site and covariate effects. Use fewer.")
    effects = np.linalg.pinv(design, rcond=COLLINEAR**0.5).astype(np.float32) @ values
    if gaps is not None:
        # Filling the gaps first would leave part of a site's shift in the rows that were measured.
        incomplete = np.flatnonzero(gaps.any(0))
        for part in chunks(len(incomplete), _COLUMNS_AT_ONCE):
            columns = incomplete[part]
            effects[:, columns] = _fit_observed(values[:, columns], ~gaps[:, columns], design)
    return effects


def _fit_observed(values: Array, observed: Array, design: Array) -> Array:
    """Least squares for each column from its observed rows. An effect that they cannot show is 0."""
    rows, terms = design.shape
    products = (design[:, :, None] * design[:, None, :]).reshape(rows, -1)
    normal = (observed.T @ products).reshape(-1, terms, terms) + COLLINEAR * rows * np.eye(terms)
    return np.linalg.solve(normal, (values.T @ design)[..., None])[..., 0].T


def subtract(values: Array, design: Array, effects: Array, index: Array) -> Array:
    """Turn `values` into residuals, with 0 for NaN. Returns each site's sums of squares."""
    squares = np.zeros((index.max() + 1, values.shape[1]), dtype=np.float32)
    _subtract_and_square(values, design.astype(np.float32, order="C"), effects, index, squares)
    return squares


@kernel
def _subtract_and_square(values: Array, design: Array, effects: Array, index: Array, squares: Array) -> None:
    """One pass through memory that skips the design's many zeros, where matrix products would take four."""
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        for i in range(len(values)):
            row, sums = values[i, part], squares[index[i], part]
            for term in range(len(effects)):
                weight, effect = design[i, term], effects[term, part]
                if weight != 0:
                    for f in range(len(row)):
                        row[f] -= weight * effect[f]
            for f in range(len(row)):
                row[f] = np.float32(0) if np.isnan(row[f]) else row[f]
                sums[f] += row[f] * row[f]
