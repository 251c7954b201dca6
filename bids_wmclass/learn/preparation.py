"""From raw features to standardised ones, learned from training rows and without their labels.

Labels are kept out on purpose. A site or age effect that is estimated beside the label has errors that mirror
the label's, and subtracting it writes the training labels' pattern into the held-out rows.
"""

from dataclasses import dataclass

import numpy as np

from bids_wmclass.compute import Array, chunks, kernel
from bids_wmclass.errors import DataError
from bids_wmclass.learn import screening
from bids_wmclass.learn.combat import site_variance

_EXPLAINED = 1e-8  # the share of a feature's variance below which the confounds have left only rounding
_COLLINEAR = 1e-8
_MIN_FREEDOM = 3
_LEAST_VARIANCE = 0.01  # a row that is alone at its site has no residual to restore
_COLUMNS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class Preparation:
    """Standardise, subtract the fitted site and covariate effects, and divide by the site's ComBat scale.

    A new row's missing values then become 0, which is the value expected for that site and those covariates.

    Attributes:
        kept: The features that vary in the training rows, less those that the correction cannot clean.
        site_shares: Stand in for a site that training never saw, which is thus treated as the average site.
        effects: Sites, then covariates, by kept features; no rows if there are neither.
        site_scales: Sites, then an unseen site, by kept features; no rows likewise.
        effect_covariance: Gives a row's leverage h. A residual's variance is 1 - h in training and 1 + h outside it,
            and both are divided out. Otherwise an RBF kernel would tell small sites and extreme ages by their size.
    """

    kept: Array
    means: Array
    scales: Array
    site_names: Array
    site_shares: Array
    covariate_means: Array
    covariate_scales: Array
    effects: Array
    site_scales: Array
    effect_covariance: Array

    def __post_init__(self) -> None:
        # The arrays may come from a file, and a kernel checks no bounds.
        width, sites = len(self.kept), len(self.site_shares)
        terms = sites + len(self.covariate_means) if len(self.effects) else 0
        shapes = [self.means.shape, self.scales.shape, self.effects.shape, self.site_scales.shape]
        if shapes != [(width,), (width,), (terms, width), (sites + 1 if terms else 0, width)]:
            raise ValueError("the arrays of the preparation disagree in shape")

    def apply(self, features: Array, sites: Array | None = None, covariates: Array | None = None) -> Array:
        """Each row is prepared on its own, whatever other rows come with it."""
        if len(self.kept) != features.shape[1]:
            features = features.take(self.kept, 1)
        prepared = ((features - self.means) * self.scales).astype(np.float32, order="C", copy=False)
        if len(self.effects):
            index = self.site_index(sites, len(features))
            indicators = np.vstack([np.eye(len(self.site_shares)), self.site_shares])[index]
            design = np.hstack([indicators, _standard(covariates, self.covariate_means, self.covariate_scales, index)])
            _subtract(prepared, design, self.effects, index)
            _rescale(prepared, self.site_scales, index, 1 + _leverage(design, self.effect_covariance))
        prepared[np.isnan(prepared)] = 0
        return prepared

    def site_index(self, sites: Array | None, rows: int) -> Array:
        """Each row's place in `site_names`, or one past the end if unseen."""
        if not len(self.site_names):
            return np.zeros(rows, dtype=int)
        places = {name: place for place, name in enumerate(self.site_names)}
        return np.array([places.get(site, len(places)) for site in ([None] * rows if sites is None else sites)])


def prepare(features: Array, sites: Array | None = None, covariates: Array | None = None) -> tuple[Preparation, Array]:
    """Learn the preparation from these rows. Returns it, and the rows prepared.

    Gaps in these rows get seeded standard normal draws. A constant would stand out, and a classifier would learn
    who was measured, such as the site whose field of view was short.
    """
    prepared, means, scales, gaps = _standardise(features)
    names, index = np.unique(np.zeros(len(features)) if sites is None else sites, return_inverse=True)
    indicators = np.eye(len(names))[index]
    covariate_means = covariate_scales = np.empty(0)
    if covariates is not None:
        _, covariate_means, covariate_scales, _ = _standardise(covariates)
    effects = site_scales = np.empty((0, len(means)), dtype=np.float32)
    effect_covariance = np.empty((0, 0))
    usable = scales > 0
    if sites is not None or covariates is not None:
        design = np.hstack([indicators, _standard(covariates, covariate_means, covariate_scales, index)])
        skewed, floored = screening.shapes(prepared)
        effects = _fit_effects(prepared, gaps, design)
        if gaps is not None:
            prepared[gaps] = np.nan
        squares = _subtract(prepared, design, effects, index)
        usable &= squares.sum(0) > _EXPLAINED * len(features)
    if not usable.any():
        raise DataError(
            "Every feature is constant or empty in a training set, or wholly explained by the sites and covariates. "
            "Check the features."
        )
    kept = np.flatnonzero(usable)
    columns = slice(None) if usable.all() else kept
    prepared, effects = np.ascontiguousarray(prepared[:, columns]), np.ascontiguousarray(effects[:, columns])
    site_scales = site_scales[:, columns]
    if len(effects):
        counts = indicators.sum(0)[:, None] - (0 if gaps is None else indicators.T @ gaps[:, columns])
        site_scales = _site_scales(effects[: len(names)], squares[:, columns], counts.astype(np.float32))
        effect_covariance = np.linalg.pinv(design.T @ design, rcond=_COLLINEAR)
        _rescale(prepared, site_scales, index, np.maximum(1 - _leverage(design, effect_covariance), _LEAST_VARIANCE))
    if gaps is not None:
        missing = gaps[:, columns]
        prepared[missing] = np.random.default_rng(0).standard_normal(missing.sum())
    if len(effects):
        clean = np.flatnonzero(screening.freed(prepared, design, skewed[columns], floored[columns]))
        kept, prepared = kept[clean], prepared.take(clean, 1)
        effects, site_scales = effects.take(clean, 1), site_scales.take(clean, 1)
    preparation = Preparation(
        kept=kept,
        means=means[kept],
        scales=scales[kept],
        site_names=np.empty(0, dtype=str) if sites is None else names,
        site_shares=indicators.mean(0),
        covariate_means=covariate_means,
        covariate_scales=covariate_scales,
        effects=effects,
        site_scales=site_scales,
        effect_covariance=effect_covariance,
    )
    return preparation, prepared


def _standardise(features: Array) -> tuple[Array, Array, Array, Array | None]:
    """The z-scores with 0 where missing, the means, the scales (0 for a constant), and the gaps if there are any."""
    counts, gaps = np.array(len(features)), None
    totals = features.sum(0, dtype=np.float64)
    if np.isnan(totals).any():
        gaps = np.isnan(features)
        counts = np.maximum(len(features) - gaps.sum(0), 1)
        totals = features.sum(0, dtype=np.float64, where=~gaps)
    means = (totals / counts).astype(features.dtype)
    centred = features - means
    if gaps is not None:
        centred[gaps] = 0
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / counts)
    rounding = np.finfo(features.dtype).eps * np.abs(means) * (len(features) if features.dtype == np.float64 else 1)
    scales = (1 / np.where(spreads > rounding, spreads, np.inf)).astype(features.dtype)
    centred *= scales
    return centred.astype(np.float32, copy=False), means, scales, gaps


def _standard(covariates: Array | None, means: Array, scales: Array, index: Array) -> Array:
    """A missing covariate counts as the training mean."""
    return np.empty((len(index), 0)) if covariates is None else np.nan_to_num((covariates - means) * scales)


def _leverage(design: Array, effect_covariance: Array) -> Array:
    return ((design @ effect_covariance) * design).sum(1)


def _rescale(residuals: Array, site_scales: Array, index: Array, variances: Array) -> None:
    for row, site, variance in zip(residuals, index, variances, strict=True):
        row *= site_scales[site]
        row /= np.float32(variance**0.5)


def _fit_effects(values: Array, gaps: Array | None, design: Array) -> Array:
    """Least squares, as terms by features."""
    rows, terms = design.shape
    if rows - np.linalg.matrix_rank(design) < _MIN_FREEDOM:
        raise DataError(f"{rows} training scans are too few to estimate {terms} site and covariate effects. Use fewer.")
    effects = np.linalg.pinv(design, rcond=_COLLINEAR**0.5).astype(np.float32) @ values
    if gaps is not None:
        # Filling the gaps first would leave part of a site's shift in the rows that were measured.
        incomplete = np.flatnonzero(gaps.any(0))
        for part in chunks(len(incomplete), _COLUMNS_AT_ONCE):
            columns = incomplete[part]
            effects[:, columns] = _fit_observed(values[:, columns], ~gaps[:, columns], design)
    return effects


def _subtract(values: Array, design: Array, effects: Array, index: Array) -> Array:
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


def _fit_observed(values: Array, observed: Array, design: Array) -> Array:
    """Least squares for each column from its observed rows. An effect that they cannot show is 0."""
    rows, terms = design.shape
    products = (design[:, :, None] * design[:, None, :]).reshape(rows, -1)
    normal = (observed.T @ products).reshape(-1, terms, terms) + _COLLINEAR * rows * np.eye(terms)
    return np.linalg.solve(normal, (values.T @ design)[..., None])[..., 0].T


def _site_scales(site_means: Array, squares: Array, counts: Array) -> Array:
    """What brings each site's residuals to unit variance; in the last row, those of all sites pooled."""
    pooled = squares.sum(0) / counts.sum(0)
    scales = np.tile(pooled**-0.5, (len(counts) + 1, 1))
    if len(counts) > 1:
        shifts = (site_means - (counts * site_means).sum(0) / counts.sum(0)) * scales[-1]
        for site, count in enumerate(counts):
            scales[site] /= np.sqrt(site_variance(shifts[site], squares[site] / pooled, count))
    return scales
