"""What every method is given and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from bids_wmclass.compute import Array, chunks
from bids_wmclass.learn.solver import kernel_values

_COLUMNS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Training:
    """Training rows and nothing else: all that a method ever sees.

    Attributes:
        features: Standardised, complete and float32.
        signs: +1.0 for a case and -1.0 for a control.
        owners: Each row's participant.
        blocks: Each feature's block, as a number.
        seed: Deals the inner folds.
    """

    features: Array
    signs: Array
    owners: Array
    blocks: Array
    seed: int


@dataclass(frozen=True, eq=False)
class Term:
    """Kernel expansions over the training rows, seen through some `columns`, each times its scale."""

    columns: Array
    scales: Array
    gammas: Array
    duals: Array  # gammas by training rows


@dataclass(frozen=True, eq=False)
class Machine:
    """A fitted classifier: one SVM or a weighted sum of several. Positive decisions name the case."""

    rows: Array
    terms: tuple[Term, ...]
    intercept: float

    def decide(self, features: Array) -> Array:
        decisions = np.full(len(features), self.intercept)
        for term in self.terms:
            distances = np.zeros((len(features), len(self.rows)))
            for part in chunks(len(term.columns), _COLUMNS_AT_ONCE):
                new, known = (table.take(term.columns[part], 1) * term.scales[part] for table in (features, self.rows))
                distances += np.einsum("ij,ij->i", new, new)[:, None] + np.einsum("ij,ij->i", known, known)
                distances -= 2 * new @ known.T
            for gamma, duals in zip(term.gammas, term.duals, strict=True):
                decisions += kernel_values(distances, gamma) @ duals
        return decisions


@dataclass(frozen=True, eq=False)
class Fit:
    """A method's result on one training set.

    Attributes:
        selection: For each feature, the share of the machine that uses it.
        weights: For each feature, its ranking score, or its pull toward the case where nothing ranks.
        choices: The settings that the inner validation chose.
        curve: The machine for each number of features, where the method compares several.
    """

    machine: Machine
    selection: Array
    weights: Array
    choices: dict[str, float]
    curve: Mapping[int, Machine] = field(default_factory=dict)


class Method(Protocol):
    """The settings of a classifier that tunes itself."""

    def fit(self, training: Training) -> Fit: ...

    def coarse(self) -> Self:
        """The cheaper variant that the permutation test repeats."""

    def preselect(self, training: Training) -> tuple[Array, Self] | None:
        """The columns it would select from all of `training`, and the method to run on them; None if it keeps all."""


def squared_distances(features: Array) -> Array:
    """Between all pairs of standardised rows, of one table or of each in a stack."""
    gram = (features @ features.mT).astype(np.float64)
    norms = gram.diagonal(0, -2, -1).copy()
    gram *= -2
    gram += norms[..., None, :]
    gram += norms[..., None]
    return np.maximum(gram, 0, out=gram)


def pull(machine: Machine) -> Array:
    """Each feature's weight in the linear approximation of the decision about the training mean."""
    weights = np.zeros(machine.rows.shape[1])
    for term in machine.terms:
        slopes = np.where(term.gammas > 0, 2 * term.gammas, 1.0)
        direction = (slopes @ term.duals).astype(np.float32) @ machine.rows
        weights[term.columns] += direction[term.columns] * term.scales**2
    return weights
