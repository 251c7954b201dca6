"""Who is tested when. Folds are made of participants, so a person's scans stay together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.errors import DataError, UsageError
from bids_wmclass.learn.sample import MIN_PER_CLASS, Sample

LEAVE_ONE_OUT_LIMIT = 40
"""The most participants for which bagging leaves one out; it fits their number squared models."""

FEWEST_TO_TUNE = 2
"""Training participants in each class."""
SCHEMES = ("auto", "leave-one-out", "folds", "sites")
_USUAL_REPEATS = 10
_ENOUGH_PREDICTIONS = 4000  # large cohorts gain little from further repeats
_MIN_IN_TRAINING = MIN_PER_CLASS - 2

Split = tuple[Array, Array]
"""Training rows and held-out rows."""


@dataclass(frozen=True)
class Validation:
    """How the outer folds are made.

    Attributes:
        scheme: "folds" are stratified by class and site; "sites" leaves one site out. "auto" is
            "leave-one-out" for bagging with up to 40 participants, and otherwise "folds".
        folds: Fewer are used if the smallest class has fewer participants.
        repeats: Of "folds". By default 10, falling from 400 participants to 1 above 2,000.
    """

    scheme: Literal["auto", "leave-one-out", "folds", "sites"] = "auto"
    folds: int = 10
    repeats: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.scheme not in SCHEMES:
            raise UsageError(f"There is no validation scheme {self.scheme!r}. Choose from {', '.join(SCHEMES)}.")
        if self.folds < 3 or (self.repeats is not None and self.repeats < 1) or self.seed < 0:
            raise UsageError("Validation needs at least 3 folds, at least 1 repeat and a seed of 0 or more.")


def deal(targets: Array, strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Each participant's fold. Classes are spread evenly, and so are the strata within each class."""
    count = min(count, np.unique(targets, return_counts=True)[1].min())
    order = np.lexsort((rng.random(len(targets)), rng.permutation(strata.max() + 1)[strata], targets))
    folds = np.empty(len(targets), dtype=int)
    folds[order] = np.arange(len(targets)) % count
    return folds


def outer_folds(sample: Sample, targets: Array, validation: Validation, rng: np.random.Generator) -> Array:
    """Repeats by participants: the fold in which each is tested."""
    if validation.scheme == "leave-one-out":
        return np.arange(len(targets))[None]
    if validation.scheme == "sites":
        if not sample.strata.any():
            raise DataError("Leaving one site out needs at least two sites. Give each participant's site.")
        return sample.strata[None]
    repeats = validation.repeats or min(_USUAL_REPEATS, max(1, _ENOUGH_PREDICTIONS // len(targets)))
    return np.array([deal(targets, sample.strata, validation.folds, rng) for _ in range(repeats)])


def outer_split(sample: Sample, tested: Array, validation: Validation) -> Split:
    """The rows that train and the rows of the `tested` participants."""
    held_out = tested[sample.owners]
    training = ~held_out
    if validation.scheme == "sites" and sample.sites is not None:
        site = sample.sites[held_out][0]
        training &= sample.sites != site  # others' later visits to this site
        counts = np.bincount(sample.targets[np.unique(sample.owners[training])], minlength=len(sample.classes))
        if counts.min() < _MIN_IN_TRAINING:
            raise DataError(
                f"Without site {site}, class {sample.classes[counts.argmin()]} has {counts.min()} participants to "
                f"train on and needs {_MIN_IN_TRAINING}. Leaving one site out is not possible for this cohort."
            )
    return np.flatnonzero(training), np.flatnonzero(held_out)


def inner_splits(signs: Array, owners: Array, count: int | None, seed: int) -> list[Split]:
    """Stratified folds of the training rows; with `count` None, one for each participant."""
    _, first, people = np.unique(owners, return_index=True, return_inverse=True)
    if min((signs[first] > 0).sum(), (signs[first] < 0).sum()) < FEWEST_TO_TUNE:
        raise DataError("Tuning needs at least 2 participants in each class, but a class has 1 sample. Add more.")
    if count is not None:
        people = deal(signs[first], np.zeros(len(first), dtype=int), count, np.random.default_rng(seed))[people]
    return [(np.flatnonzero(people != fold), np.flatnonzero(people == fold)) for fold in range(people.max() + 1)]


def describe(folds: Array, validation: Validation) -> str:
    if validation.scheme == "folds":
        return f"{len(folds)} x {folds.max() + 1}-fold"
    return "leave-one-site-out" if validation.scheme == "sites" else "leave-one-out"


@dataclass(frozen=True)
class OuterFold:
    repeat: int
    tested: Array  # a mask of participants
    split: Split
    seed: int


def plan(sample: Sample, validation: Validation, *, by_class: bool = True) -> tuple[Array, list[OuterFold]]:
    """The fold numbers, and each fold's rows. `by_class` spreads each class evenly over the folds."""
    rng = np.random.default_rng(validation.seed)
    folds = outer_folds(sample, sample.targets * by_class, validation, rng)
    return folds, [
        OuterFold(repeat, tested, outer_split(sample, tested, validation), int(rng.integers(2**31)))
        for repeat, numbers in enumerate(folds)
        for tested in np.unique(numbers)[:, None] == numbers
    ]
