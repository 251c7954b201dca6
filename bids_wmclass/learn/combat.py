"""ComBat's empirical Bayes estimates of site effects (Johnson et al. 2007; Fortin et al. 2017)."""

import numpy as np

from bids_wmclass.compute import Array

_CONVERGED = 1e-3
_MOST_ROUNDS = 100


def _site_variance(shift: Array, squares: Array, count: Array) -> Array:
    """One site's variance of each feature, drawn toward its other features' and estimated jointly with its shift.

    Args:
        shift: The site's mean less the grand mean, in pooled standard deviations.
        squares: The sum of squares about the site's mean, in pooled variances.
        count: The rows that were summed; one number, or one for each feature.
    """
    observed = np.where(squares > 1e-8, squares / np.maximum(count - 1, 1), 1)
    ddof = min(1, len(shift) - 1)
    mean_shift, shift_variance = shift.mean(), shift.var(ddof=ddof)
    # The inverse gamma prior by its moments, multiplied through so that it also holds when `spread` is 0.
    mean, spread = observed.mean(), observed.var(ddof=ddof)
    denominator = (count / 2 + 1) * spread + mean**2
    gain = spread / 2 / denominator
    base = gain * squares + mean * (spread + mean**2) / denominator
    deviation, variance = shift - mean_shift, observed
    certainty, gain = count * shift_variance, gain * count
    for _ in range(_MOST_ROUNDS):
        left = deviation * variance / (certainty + variance)
        previous, variance = variance, base + gain * left**2
        if np.abs(variance - previous).max() < _CONVERGED * mean:
            break
    return variance


def combat_scales(site_means: Array, squares: Array, counts: Array) -> Array:
    """What brings each site's residuals to unit variance; in the last row, those of all sites pooled."""
    pooled = squares.sum(0) / counts.sum(0)
    scales = np.tile(pooled**-0.5, (len(counts) + 1, 1))
    if len(counts) > 1:
        shifts = (site_means - (counts * site_means).sum(0) / counts.sum(0)) * scales[-1]
        for site, count in enumerate(counts):
            scales[site] /= np.sqrt(_site_variance(shifts[site], squares[site] / pooled, count))
    return scales
