"""The group report's plain sentences."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from bids_wmclass.atlases import readable_name
from bids_wmclass.wording import in_words

SIGNIFICANCE = 0.05
BASELINE_MARGIN = 0.05
"""A baseline within this much balanced accuracy of the classifier does as well."""
_FEW_MATCHES = 3  # a p-value that rests on no more of them may well fall below SIGNIFICANCE with more permutations
_WORDS = {
    "count": "Count",
    "fa": "FA",
    "md": "MD",
    "l1": "λ1",
    "l2": "λ2",
    "l3": "λ3",
    "mean_fd": "head motion",
    "dropout_slices": "dropout slices",
    "snr": "SNR",
    "distortion": "distortion correction",
    "left_out": "left out",
}


@dataclass(frozen=True)
class Verdict:
    tone: str
    """good, warn or bad."""
    headline: str
    detail: str


def word(name: str) -> str:
    return _WORDS.get(name, name)


def region_names(cell: str) -> str:
    return "; ".join(map(readable_name, cell.split("; ")))


def words(cell: str) -> str:
    return in_words([word(name) for name in cell.split(", ")])


def p_text(p_value: float) -> str:
    return f"{p_value:.2g}" if p_value < 0.1 else f"{p_value:.2f}"


def _chance(row: Any) -> tuple[str, str]:
    if not row.permutations:
        return "warn", "Whether that beats chance was not tested."
    if row.p_value <= SIGNIFICANCE:
        return "good", f"That beats chance (permutation p = {p_text(row.p_value)})."
    if row.p_value <= _FEW_MATCHES / (row.permutations + 1):
        evidence = f"p = {p_text(row.p_value)} from {row.permutations}"
        return "warn", f"Too few permutations were run to tell whether that beats chance ({evidence})."
    return "bad", f"That does not beat chance (permutation p = {p_text(row.p_value)})."


def _against_baseline(row: Any, baseline: Any) -> tuple[bool, str]:
    """Whether there is reason to worry, and the sentence."""
    if baseline is None:
        return False, "There is no baseline: too little is known of age, sex, site and head motion."
    predictors, score = words(baseline.predictors), baseline.balanced_accuracy
    if score >= row.balanced_accuracy - BASELINE_MARGIN:
        doubt = ", so the result may reflect a confound rather than the disease" * bool(baseline.ci_low > 0.5)
        return True, f"A baseline of only {predictors} does as well ({score:.0%}){doubt}."
    if score <= 0.5:
        return False, f"A baseline of only {predictors} is no better than chance ({score:.0%})."
    if score >= row.ci_low:
        return True, f"A baseline of only {predictors} scores lower ({score:.0%}), but within the interval."
    return False, f"It beats a baseline of only {predictors} ({score:.0%})."


def _accuracy(row: Any) -> str:
    return f"balanced accuracy {row.balanced_accuracy:.0%} (95% interval {row.ci_low:.0%} to {row.ci_high:.0%})."


def contrast_verdict(results: pd.DataFrame, main: str, baselines: pd.DataFrame) -> Verdict:
    """From one contrast's rows of the two tables."""
    row, others = next(results[results.analysis == main].itertuples()), results[results.analysis != main]
    tone, chance = _chance(row)
    worrying, baseline = _against_baseline(row, next(baselines.itertuples(), None))
    detail = f"From the analysis '{main}' on {row.n_case} {row.case} and {row.n_control} {row.control}."
    if len(others):
        scores = dict.fromkeys(f"{score:.0%}" for score in others.balanced_accuracy.agg(["min", "max"]))
        detail += f" The other {'analyses reach' if len(others) > 1 else 'analysis reaches'} {' to '.join(scores)}."
    headline = f"{row.case} against {row.control}: {_accuracy(row)}"
    return Verdict("warn" if worrying and tone == "good" else tone, headline, f"{chance} {baseline} {detail}")


def multiclass_verdict(table: pd.DataFrame) -> Verdict:
    row = next(table.itertuples())
    tone, chance = _chance(row)
    return Verdict(tone, f"All groups at once: {_accuracy(row)}", f"{chance} Guessing scores {row.chance:.0%}.")
