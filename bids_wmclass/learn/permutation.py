"""The permutation test of the whole procedure: folds, preparation, selection, tuning and fit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bids_wmclass.compute import Array, thread_count, thread_map
from bids_wmclass.errors import UsageError
from bids_wmclass.learn import engine
from bids_wmclass.learn.folds import Validation, describe
from bids_wmclass.learn.machine import Method
from bids_wmclass.learn.metrics import auc
from bids_wmclass.learn.preparation import prepare
from bids_wmclass.learn.sample import Sample
from bids_wmclass.learn.validation import DEFAULT_VALIDATION, margins, plan
from bids_wmclass.progress import Progress, silent

_TIE_BREAK = 1e-8
_ROUNDING = 1e-13
_CLEARLY_NOT = 0.1  # an early stop never gives a p-value below this
_FEWEST_TO_STOP = 5
_SWEEPS = 100


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """Scores are balanced accuracies, plus a trace of the AUC that breaks their many ties.

    Attributes:
        observed: The score of the true labels, under the same `scheme` as the permutations.
        null: The scores of permutations 1, 2, ... as far as they were needed.
    """

    p_value: float
    observed: float
    null: Array
    requested: int
    stopped_early: bool
    scheme: str


def permutation_score(sample: Sample, method: Method, validation: Validation, index: int) -> float:
    """The score of one permutation; index 0 is the true labels. It depends on no other permutation."""
    with engine.affordable_threads(sample):
        return _score(sample, method, validation, index, _log_odds(sample))


def permutation_test(
    sample: Sample,
    method: Method,
    validation: Validation = DEFAULT_VALIDATION,
    *,
    permutations: int = 99,
    known: Mapping[int, float] | None = None,
    on_score: Callable[[int, float], object] | None = None,
    progress: Progress = silent,
) -> PermutationTest:
    """Does the method beat chance? Each permutation runs one repeat of the method's coarse variant.

    The test stops once a tenth of the requested permutations have matched the true labels' score, and the
    p-value is then their share of those run (Besag and Clifford 1991).

    Args:
        known: Scores by index, from `permutation_score` or an earlier run. They are not computed again.
        on_score: Told each new index and score, in the calling thread.
    """
    if permutations < 1:
        raise UsageError(f"A permutation test needs at least 1 permutation, not {permutations}.")
    scores, odds = dict(known or {}), _log_odds(sample)
    enough = max(_FEWEST_TO_STOP, math.ceil(_CLEARLY_NOT * permutations))
    matched = 0
    with engine.affordable_threads(sample), progress("Permuting", permutations + 1) as advance:
        for index in range(permutations + 1):
            if index not in scores:
                batch = [k for k in range(index, min(index + thread_count(), permutations + 1)) if k not in scores]
                values = thread_map(lambda k: _score(sample, method, validation, k, odds), batch)
                for k, value in zip(batch, values, strict=True):
                    scores[k] = value
                    if on_score:
                        on_score(k, value)
            advance(1)
            matched += index > 0 and scores[index] >= scores[0] - _ROUNDING
            if matched == enough:
                advance(permutations - index)
                break
    single = _single_repeat(sample, method, validation)
    return PermutationTest(
        p_value=matched / index if matched == enough else (matched + 1) / (permutations + 1),
        observed=scores[0],
        null=np.array([scores[k] for k in range(1, index + 1)]),
        requested=permutations,
        stopped_early=index < permutations,
        scheme=describe(plan(sample, sample.targets, single, np.random.default_rng(0))[0], single),
    )


def _single_repeat(sample: Sample, method: Method, validation: Validation) -> Validation:
    return replace(engine.resolve(validation, sample, method), repeats=1)


def _score(sample: Sample, method: Method, validation: Validation, index: int, odds: Array | None) -> float:
    # Folds are dealt anew for each labelling: folds stratified for the true labels alone would favour them.
    rng = np.random.default_rng([validation.seed, index])
    targets = _shuffle(sample, odds, rng) if index else sample.targets
    _, jobs = plan(sample, targets, _single_repeat(sample, method, validation), rng)
    [values] = margins(sample, method.coarse(), targets, jobs, silent)
    recalls = np.bincount(targets, values.argmax(1) == targets) / np.bincount(targets)
    areas = [auc(column, targets == target) for target, column in enumerate(values.T)]
    return float(recalls.mean() + _TIE_BREAK * (np.mean(areas) - 1))


def _log_odds(sample: Sample) -> Array | None:
    """Participants by classes: how the covariates go with the class, within sites."""
    if sample.covariates is None:
        return None
    covariates = sample.covariates[sample.first_rows]
    if not (np.fmax.reduce(covariates) > np.fmin.reduce(covariates)).any():
        return None
    from sklearn.linear_model import LogisticRegression

    design = np.hstack([prepare(covariates)[0].apply(covariates), np.eye(sample.strata.max() + 1)[sample.strata]])
    return LogisticRegression(C=10, max_iter=1000).fit(design, sample.targets).predict_log_proba(design)


def _shuffle(sample: Sample, odds: Array | None, rng: np.random.Generator) -> Array:
    """Participants' labels permuted within sites, and so that they still go with the covariates as they did.

    The latter is the conditional permutation of Berrett et al. (2020): random pairs swap labels, with a
    probability that follows how well the labels would suit their covariates afterwards.
    """
    strata, count = sample.strata, len(sample.targets)
    targets = np.empty(count, dtype=int)
    targets[np.argsort(strata, kind="stable")] = sample.targets[np.lexsort((rng.random(count), strata))]
    if odds is None:
        return targets
    for sweep in range(_SWEEPS):
        order = np.lexsort((rng.random(count), strata))[sweep % 2 :]
        a, b = order[:-1:2], order[1::2]
        gain = odds[a, targets[b]] + odds[b, targets[a]] - odds[a, targets[a]] - odds[b, targets[b]]
        swap = (strata[a] == strata[b]) & (rng.logistic(size=len(a)) < gain)
        targets[a[swap]], targets[b[swap]] = targets[b[swap]], targets[a[swap]]
    return targets
