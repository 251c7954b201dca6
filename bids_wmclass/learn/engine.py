"""One outer fold: prepare and fit on the training rows, then decide the held-out ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations

import numpy as np

from bids_wmclass.compute import Array, thread_count, thread_limit
from bids_wmclass.learn.bagging import Bagging
from bids_wmclass.learn.folds import LEAVE_ONE_OUT_LIMIT, Validation
from bids_wmclass.learn.machine import Fit, Method, Training
from bids_wmclass.learn.preparation import Preparation, prepare
from bids_wmclass.learn.sample import Sample

_WORKING_BYTES = 6e9  # for all threads together
_COPIES_PER_THREAD = 3
_MATRICES_PER_THREAD = 30


def resolve(validation: Validation, sample: Sample, method: Method) -> Validation:
    """With the scheme "auto" replaced by what it means here."""
    if validation.scheme != "auto":
        return validation
    jackknife = isinstance(method, Bagging) and len(sample.targets) <= LEAVE_ONE_OUT_LIMIT
    return replace(validation, scheme="leave-one-out" if jackknife else "folds")


@contextmanager
def affordable_threads(sample: Sample) -> Iterator[None]:
    """Each thread holds a fold's data, so a large sample gets fewer threads than a large machine offers."""
    each = _COPIES_PER_THREAD * sample.features.nbytes + _MATRICES_PER_THREAD * 8 * len(sample.features) ** 2
    with thread_limit(max(1, min(thread_count(), int(_WORKING_BYTES // each)))):
        yield


def rows_of(sample: Sample, rows: Array) -> tuple[Array, Array | None, Array | None]:
    """The features, sites and covariates of some rows: all that preparation needs, and no labels."""
    sites, covariates = (None if values is None else values[rows] for values in (sample.sites, sample.covariates))
    return sample.features[rows], sites, covariates


def training_set(sample: Sample, targets: Array, rows: Array, seed: int) -> tuple[Preparation, Training]:
    """The rows prepared. With more than two classes, every class but the first counts as the case."""
    preparation, features = prepare(*rows_of(sample, rows))
    owners = sample.owners[rows]
    signs = np.where(targets[owners] > 0, 1.0, -1.0)
    return preparation, Training(features, signs, owners, sample.block_numbers[preparation.kept], seed)


def fit_pairs(sample: Sample, method: Method, targets: Array, rows: Array, seed: int) -> tuple[Preparation, list[Fit]]:
    """A fit for each of `pairs(sample)`."""
    preparation, training = training_set(sample, targets, rows, seed)
    if len(sample.classes) == 2:
        return preparation, [method.fit(training)]
    fits, classes = [], targets[training.owners]
    for control, case in pairs(sample):
        both = (classes == control) | (classes == case)
        signs = np.where(classes[both] == case, 1.0, -1.0)
        pair = replace(training, features=training.features[both], signs=signs, owners=training.owners[both])
        fits.append(method.fit(pair))
    return preparation, fits


def pairs(sample: Sample) -> list[tuple[int, int]]:
    return list(combinations(range(len(sample.classes)), 2))


def by_participant(decisions: Array, owners: Array) -> Array:
    """The mean over each participant's rows, in the order of the participants' numbers."""
    people = np.unique(owners, return_inverse=True)[1]
    return np.bincount(people, decisions) / np.bincount(people)


def class_margins(sample: Sample, decisions: Array) -> Array:
    """From the pairs' decisions in the last axis, each class's worst contest. The largest names the class."""
    margins = np.full((*decisions.shape[:-1], len(sample.classes)), np.inf)
    for (control, case), contest in zip(pairs(sample), np.moveaxis(decisions, -1, 0), strict=True):
        margins[..., case] = np.minimum(margins[..., case], contest)
        margins[..., control] = np.minimum(margins[..., control], -contest)
    return margins


def held_out_margins(sample: Sample, method: Method, targets: Array, split: tuple[Array, Array], seed: int) -> Array:
    """The tested participants by classes."""
    train, test = split
    preparation, fits = fit_pairs(sample, method, targets, train, seed)
    features = preparation.apply(*rows_of(sample, test))
    decisions = [by_participant(fit.machine.decide(features), sample.owners[test]) for fit in fits]
    return class_margins(sample, np.column_stack(decisions))
