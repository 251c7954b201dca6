"""How well held-out decisions name the classes. Participants are counted, never scans."""

from dataclasses import dataclass

import numpy as np

from bids_wmclass.compute import Array

_Z_95 = 1.959964
# Held-out predictions share their training rows, so they vary more than independent ones would.
# benchmarks/honesty.py measures the coverage that these factors give.
_INFLATION_OF_REPEATS = 2.0
_INFLATION_OF_ONE_PASS = 3.0  # such as leave-one-out, where no averaging over repeats steadies the result


@dataclass(frozen=True)
class Metrics:
    """Fractions, averaged over repeats. NaN where they need a class that is absent.

    `ci_low` and `ci_high` bound the balanced accuracy at 95%. `auc` is pooled over each repeat's decisions.
    `majority_rate` is the accuracy of always naming the larger class.
    """

    n_case: int
    n_control: int
    accuracy: float
    balanced_accuracy: float
    ci_low: float
    ci_high: float
    sensitivity: float
    specificity: float
    auc: float
    majority_rate: float


def measure(decisions: Array, is_case: Array, *, external: bool = False) -> Metrics:
    """From repeats by participants of decision values, where positive names the case.

    `external` decisions come from one model that saw none of these people, and so are independent.
    """
    right = (decisions > 0) == is_case
    counts = np.array([is_case.sum(), (~is_case).sum()])
    sensitivity, specificity = (float(right[:, rows].mean()) if rows.any() else np.nan for rows in (is_case, ~is_case))
    balanced = (sensitivity + specificity) / 2
    low, high = interval(balanced, counts, len(decisions), external=external) if counts.all() else (np.nan, np.nan)
    return Metrics(
        n_case=int(counts[0]),
        n_control=int(counts[1]),
        accuracy=float(right.mean()),
        balanced_accuracy=balanced,
        ci_low=low,
        ci_high=high,
        sensitivity=sensitivity,
        specificity=specificity,
        auc=float(auc(decisions, is_case).mean()) if counts.all() else np.nan,
        majority_rate=float(counts.max() / counts.sum()),
    )


def auc(decisions: Array, is_case: Array) -> Array:
    """Along the last axis: how often a case lies above a control, with ties as a half."""
    cases, controls = decisions[..., is_case], decisions[..., ~is_case]
    wins = sum(np.sign(case[..., None] - controls).sum(-1) for case in np.moveaxis(cases, -1, 0))
    return np.asarray(0.5 + wins / (2 * cases.shape[-1] * controls.shape[-1]))


def interval(balanced_accuracy: float, counts: Array, repeats: int, *, external: bool = False) -> tuple[float, float]:
    """Wilson's interval, for the number of independent participants that would vary as much."""
    inflation = 1.0 if external else _INFLATION_OF_ONE_PASS if repeats == 1 else _INFLATION_OF_REPEATS
    size = len(counts) ** 2 / (1 / counts).sum() / inflation
    prior = _Z_95**2 / size
    centre = (balanced_accuracy + prior / 2) / (1 + prior)
    half = np.sqrt(prior * balanced_accuracy * (1 - balanced_accuracy) + prior**2 / 4) / (1 + prior)
    return float(np.clip(centre - half, 0, balanced_accuracy)), float(np.clip(centre + half, balanced_accuracy, 1))
