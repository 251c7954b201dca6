"""Labels as they might have fallen if the features had nothing to do with them."""

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.learn.preparation import prepare
from bids_wmclass.learn.sample import Sample

_SWEEPS = 100


def log_odds(sample: Sample) -> Array | None:
    """Participants by classes: how the covariates go with the class, within sites."""
    if sample.covariates is None:
        return None
    covariates = sample.covariates[sample.first_rows]
    if not (np.fmax.reduce(covariates) > np.fmin.reduce(covariates)).any():
        return None
    from sklearn.linear_model import LogisticRegression

    design = np.hstack([prepare(covariates)[0].apply(covariates), np.eye(sample.strata.max() + 1)[sample.strata]])
    return LogisticRegression(C=10, max_iter=1000).fit(design, sample.targets).predict_log_proba(design)


def shuffle(sample: Sample, odds: Array | None, rng: np.random.Generator) -> Array:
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
