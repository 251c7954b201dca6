"""Linear effects of sites and covariates: fitting them by least squares, and taking them out."""

import numpy as np

from bids_wmclass.compute import Array, chunks, inlined, kernel
from bids_wmclass.errors import DataError

COLLINEAR = 1e-8
_MIN_FREEDOM = 3
_FULLY_REFILLED = 2000  # features
_COLUMNS_AT_ONCE = 2048


@inlined
def _add_mixture(row: Array, weights: Array, table: Array) -> None:
    """Most weights are those of other sites, and zero."""
    for term in range(len(table)):
        weight, values = weights[term], table[term]
        if weight != 0:
            for f in range(len(row)):
                row[f] += weight * values[f]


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


def contrasts(design: Array) -> Array:
    """Terms by directions. The centred design times this is an orthonormal basis of how its rows differ."""
    _, strengths, axes = np.linalg.svd(design - design.mean(0), full_matrices=False)
    varying = strengths > 1e-6 * len(design) ** 0.5
    return axes[varying].T / strengths[varying]


def refilled(residuals: Array, columns: Array, design: Array, sites: int, variances: Array) -> Array:
    """Some columns of unit residuals, with seeded noise in the directions that the fit emptied. They are overwritten.

    Residuals of rows with like sites or covariates are slightly opposed, which new rows are not. Over thousands of
    features that outweighs all else, and inner folds would tune on it. Among few it is harmless, and the noise is less.
    The design's first columns are the `sites`. `variances` are those that the residuals had before they were scaled.
    """
    share, directions = min(1.0, len(columns) / _FULLY_REFILLED), contrasts(design)
    draws = np.random.default_rng(1).integers(2, size=(directions.shape[1], len(columns)), dtype=bool)
    noise = (2 * directions).astype(np.float32) @ np.subtract(draws, 0.5, dtype=np.float32)
    # The sites' columns add up to one, so this centres the noise.
    noise[:sites] -= design.mean(0).astype(np.float32) @ noise
    totals = variances + share * (1 - variances)
    weights = design * np.sqrt(share / totals)[:, None]
    flat, factors = residuals.reshape(-1), np.sqrt(variances / totals).astype(np.float32)
    _pack_and_add(flat, columns.astype(np.uint32), factors, weights.astype(np.float32), noise)
    return flat[: len(design) * len(columns)].reshape(len(design), -1)


@kernel
def _pack_and_add(flat: Array, columns: Array, factors: Array, weights: Array, noise: Array) -> None:
    """Move each row's `columns`, times its factor, to the front of the table, and add its mixture of the noise."""
    width, kept = len(flat) // len(factors), len(columns)
    for i in range(len(factors)):
        source, row, factor = flat[i * width :], flat[i * kept : (i + 1) * kept], factors[i]
        for f in range(kept):
            row[f] = source[columns[f]] * factor
        _add_mixture(row, weights[i], noise)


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
    _subtract_and_square(values, -design.astype(np.float32, order="C"), effects, index, squares)
    return squares


@kernel
def _subtract_and_square(values: Array, weights: Array, effects: Array, index: Array, squares: Array) -> None:
    """One pass through memory, where matrix products would take four. `weights` is minus the design."""
    for i in range(len(values)):
        row, sums = values[i], squares[index[i]]
        _add_mixture(row, weights[i], effects)
        for f in range(len(row)):
            residual = np.float32(0) if np.isnan(row[f]) else row[f]
            row[f] = residual
            sums[f] += residual * residual
