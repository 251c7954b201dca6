"""Findings as tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bids_wmclass import learn
from bids_wmclass.group.labels import Contrast, label_key
from bids_wmclass.group.roster import PARTICIPANT
from bids_wmclass.group.study import ALL_GROUPS, Finding, Study, main_analysis, method_name, rows_of

SUMMARY = [
    "contrast",
    "analysis",
    "n_case",
    "n_control",
    "accuracy",
    "balanced_accuracy",
    "ci_low",
    "ci_high",
    "sensitivity",
    "specificity",
    "auc",
    "p_value",
]
"""The first columns of results.tsv."""

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, Any]]


def stacked(parts: Iterable[tuple[Mapping[str, Any], Rows]]) -> pd.DataFrame:
    """One table of several, each under its own leading columns."""
    tables = [(lead, pd.DataFrame(rows)) for lead, rows in parts if len(rows)]
    led = [rows.assign(**lead)[[*lead, *rows]] for lead, rows in tables]
    return pd.concat(led, ignore_index=True) if led else pd.DataFrame()


def _test_columns(test: learn.PermutationTest | None) -> dict[str, Any]:
    return {"p_value": test.p_value if test else np.nan, "permutations": len(test.null) if test else 0}


def _result(study: Study, finding: Finding) -> Rows:
    row = asdict(finding.result.metrics) | _test_columns(finding.test) | asdict(finding.contrast)
    return [{name: row[name] for name in SUMMARY[2:]} | row | {"validation": finding.result.scheme}]


def _people(study: Study, result: learn.Result | learn.MulticlassResult) -> pd.DataFrame:
    first = study.cohort.included.drop_duplicates("person").set_index("person")
    return first.loc[result.participants, [PARTICIPANT, "group", "site"]].reset_index(drop=True)


def _predictions(study: Study, finding: Finding) -> Rows:
    result, decision = finding.result, finding.result.decisions.mean(axis=0)
    return _people(study, result).assign(
        decision=decision,
        predicted=np.where(decision > 0, finding.contrast.case, finding.contrast.control),
        share_correct=((result.decisions > 0) == result.is_case).mean(axis=0),
    )


def _by_repeat(people: pd.DataFrame, folds: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    table = pd.concat([people[[PARTICIPANT, "group"]]] * len(folds), ignore_index=True)
    repeats = np.repeat(np.arange(len(folds)), len(people))
    return table.assign(
        repeat=repeats + 1, fold=folds.ravel() + 1, **{name: own.ravel() for name, own in columns.items()}
    )


def _folds(study: Study, finding: Finding) -> Rows:
    result, contrast = finding.result, finding.contrast
    predicted = np.where(result.decisions > 0, contrast.case, contrast.control)
    return _by_repeat(_people(study, result), result.folds, decision=result.decisions, predicted=predicted)


def _null(test: learn.PermutationTest | None) -> Rows:
    scores = [test.observed, *test.null] if test else []
    return [{"permutation": number, "score": score} for number, score in enumerate(scores)]


def _confusion_rows(classes: Sequence[str], counts: Any) -> Rows:
    pairs = product(classes, repeat=2)
    return [
        {"group": true, "predicted": predicted, "count": float(count)}
        for (true, predicted), count in zip(pairs, np.ravel(counts), strict=True)
    ]


def _confusion(study: Study, finding: Finding) -> Rows:
    metrics = finding.result.metrics
    controls = metrics.n_control * np.array([metrics.specificity, 1 - metrics.specificity])
    cases = metrics.n_case * np.array([1 - metrics.sensitivity, metrics.sensitivity])
    return _confusion_rows(finding.contrast.classes, [controls, cases])


def _sites(study: Study, finding: Finding) -> Rows:
    if not study.settings.site_column:
        return []
    rows, spelling = [], {label_key(site): site for site in study.cohort.included.site.unique()}
    for validation, result in (("cross-validation", finding.result), ("leave-one-site-out", finding.other_sites)):
        by_site = {"all sites": result.metrics, **result.site_metrics()} if result else {}
        rows += [
            {"validation": validation, "site": spelling.get(site, site)} | asdict(metrics)
            for site, metrics in by_site.items()
        ]
    return rows


def _curve(study: Study, finding: Finding) -> Rows:
    return [{"features": count} | asdict(metrics) for count, metrics in finding.result.curve.items()]


def selected_features(study: Study, finding: Finding) -> pd.DataFrame:
    """By how often the folds chose them. The t-test sees everyone, so it only describes. Voxels have maps instead."""
    from scipy.stats import ttest_ind_from_stats

    result = finding.result
    if method_name(finding.analysis) not in ("rfe", "relieff"):
        return pd.DataFrame()
    features = study.features(finding.analysis)
    if features.columns.source[0] == "voxel":
        return pd.DataFrame()
    order = np.lexsort((-result.weights, -result.selection_frequency))[: np.count_nonzero(result.selection_frequency)]
    chosen, scans = features.take(order), study.cohort.included
    values = pd.DataFrame(chosen.values, index=scans.index, dtype=float)
    first = rows_of(study.cohort, finding.contrast.classes).drop_duplicates("person")
    control, case = (values.loc[first.index[first.group == label]] for label in finding.contrast.classes)
    moments = [moment.to_numpy() for side in (case, control) for moment in (side.mean(), side.std(), side.count())]
    with np.errstate(all="ignore"):
        p_values = ttest_ind_from_stats(*moments).pvalue
    in_network = chosen.columns.source == "network"
    return pd.DataFrame(
        {
            "feature": chosen.names,
            "network": chosen.columns.measure.where(in_network),
            "region": chosen.columns.place.where(in_network),
            "selection_frequency": result.selection_frequency[order],
            "weight": result.weights[order],
            "case_mean": moments[0],
            "control_mean": moments[3],
            "descriptive_p_value": p_values,
        }
    )


_TABLES: Mapping[str, Callable[[Study, Finding], Rows]] = {
    "results": _result,
    "predictions": _predictions,
    "folds": _folds,
    "confusion": _confusion,
    "sites": _sites,
    "feature_curve": _curve,
    "selected_features": selected_features,
    "permutations": lambda study, finding: _null(finding.test),
    "tuning": lambda study, finding: [{"model": n} | choice for n, choice in enumerate(finding.result.choices, 1)],
    "biased": lambda study, finding: (
        [{"note": "BIASED: selected on all scans"} | asdict(finding.biased)] if finding.biased else []
    ),
}


def finding_tables(study: Study, findings: Sequence[Finding]) -> dict[str, pd.DataFrame]:
    return {
        name: stacked(({"contrast": str(own.contrast), "analysis": own.analysis}, rows(study, own)) for own in findings)
        for name, rows in _TABLES.items()
    }


def multiclass_tables(
    study: Study, result: learn.MulticlassResult, test: learn.PermutationTest | None
) -> dict[str, pd.DataFrame]:
    summary = {"groups": ", ".join(result.classes), "n": len(result.participants), "chance": 1 / len(result.classes)}
    summary |= {name: getattr(result, name) for name in (*SUMMARY[4:8], "majority_rate")}
    predicted = np.array(result.classes)[result.predictions]
    parts = {
        "multiclass": [summary | _test_columns(test) | {"validation": result.scheme}],
        "confusion": _confusion_rows(result.classes, result.confusion),
        "permutations": _null(test),
        "folds": _by_repeat(_people(study, result), result.folds, predicted=predicted),
    }
    lead = {"contrast": ALL_GROUPS, "analysis": main_analysis(study.settings)}
    return {name: stacked([(lead, rows)]) for name, rows in parts.items()}


def baseline_table(baselines: Mapping[Contrast, tuple[list[str], learn.Result] | None]) -> pd.DataFrame:
    return stacked(
        ({"contrast": str(contrast), "predictors": ", ".join(baseline[0])}, [asdict(baseline[1].metrics)])
        for contrast, baseline in baselines.items()
        if baseline
    )
