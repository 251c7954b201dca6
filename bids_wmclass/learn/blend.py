"""The method `auto`: linear and RBF SVMs on whole blocks and on their best features, blended inside the fold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.learn import tuning
from bids_wmclass.learn.folds import Split, inner_splits
from bids_wmclass.learn.machine import Fit, Machine, Term, Training, pull, squared_distances
from bids_wmclass.learn.solver import LINEAR

_COUNTS = (2, 8, 32, 128, 512, 2048)
# For distances averaged over features, not summed, so the same values suit every view.
_GAMMAS = np.array([LINEAR, 0.5])
_COSTS = np.array([0.125, 1.0, 8.0])
_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class _View:
    """Some columns, and the held-out decisions of each gamma and cost on them."""

    columns: Array
    distances: Array
    decisions: Array


@dataclass(frozen=True)
class Blend:
    """Settings of the blend."""

    inner_folds: int = 5

    def __post_init__(self) -> None:
        tuning.require_several_folds(self.inner_folds)

    def fit(self, training: Training) -> Fit:
        signs = training.signs
        splits = inner_splits(signs, training.owners, self.inner_folds, training.seed)
        views = [view for block in np.unique(training.blocks) for view in _views(training, block, splits)]
        decisions = np.nan_to_num([view.decisions for view in views])
        midpoints, spreads = tuning.midpoint_and_spread(decisions, signs)
        standard = (decisions - midpoints[..., None]) / spreads[..., None]
        shares = _shares(standard.reshape(-1, len(signs)), signs).reshape(spreads.shape)
        _, blended_spread = tuning.midpoint_and_spread(np.tensordot(shares, standard, 3), signs)
        factors = shares / spreads / blended_spread

        terms, intercept, selection = [], -float((factors * midpoints).sum()), np.zeros(training.features.shape[1])
        for view, factor, share in zip(views, factors, shares, strict=True):
            if not share.any():
                continue
            duals = np.zeros((len(_GAMMAS), len(signs)))
            for g, c in np.argwhere(share):
                cell_duals, cell_intercept = tuning.refit(view.distances, signs, _GAMMAS[g], _COSTS[c])
                duals[g] += factor[g, c] * cell_duals
                intercept += factor[g, c] * cell_intercept
            terms.append(Term(view.columns, np.full(len(view.columns), len(view.columns) ** -0.5), _GAMMAS, duals))
            selection[view.columns] += share.sum()
        machine = Machine(training.features, tuple(terms), float(intercept))
        return Fit(machine, np.minimum(selection, 1), pull(machine), {"linear_share": float(shares[:, 0].sum())})

    def coarse(self) -> Self:
        return self

    def preselect(self, training: Training) -> None:
        return None


def _views(training: Training, block: int, splits: list[Split]) -> Iterator[_View]:
    columns = np.flatnonzero(training.blocks == block)
    features, signs = training.features.take(columns, 1), training.signs

    def view(chosen: Array, sums: list[Array]) -> _View:
        means = [matrix / len(chosen) for matrix in sums]
        return _View(chosen, means[-1], tuning.held_out_decisions(means[:-1], splits, signs, _GAMMAS, _COSTS))

    yield view(columns, [squared_distances(features)] * (len(splits) + 1))
    counts = [count for count in _COUNTS if 2 * count <= len(columns)]
    if counts:
        contrasts = np.zeros((len(splits) + 1, len(signs)), dtype=np.float32)
        for contrast, rows in zip(contrasts, [*(train for train, _ in splits), np.arange(len(signs))], strict=True):
            contrast[rows] = signs[rows] * tuning.class_weights(signs[rows])
        orders = [tuning.top(scores, counts[-1]) for scores in np.abs(contrasts @ features)]
        for count, sums in zip(counts, tuning.growing_distances(features, orders, counts), strict=True):
            yield view(columns[orders[-1][:count]], sums)


def _shares(standard: Array, signs: Array) -> Array:
    correlation = standard @ (signs * tuning.class_weights(signs))
    evidence = np.sqrt(len(signs)) * np.arctanh(np.clip(correlation, -0.999, 0.999))
    shares = np.exp(2 * (evidence - evidence.max()))
    shares[shares < _NEGLIGIBLE] = 0
    return shares / shares.sum()
