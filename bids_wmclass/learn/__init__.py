"""Selectors, classifiers and nested validation, on arrays."""

from collections.abc import Mapping
from types import MappingProxyType

from bids_wmclass.learn.bagging import Bagging
from bids_wmclass.learn.blend import Blend
from bids_wmclass.learn.folds import Validation
from bids_wmclass.learn.grid import GridSearch
from bids_wmclass.learn.machine import Method
from bids_wmclass.learn.metrics import Metrics, measure
from bids_wmclass.learn.model import Model, Prediction, fit_model
from bids_wmclass.learn.permutation import PermutationTest, permutation_score, permutation_test
from bids_wmclass.learn.results import MulticlassResult, Result
from bids_wmclass.learn.sample import MIN_PER_CLASS, MIN_PER_SITE, Sample, baseline_sample
from bids_wmclass.learn.validation import biased_metrics, cross_validate, cross_validate_multiclass

METHODS: Mapping[str, Method] = MappingProxyType(
    {"svm": GridSearch(), "rfe": Bagging(), "relieff": GridSearch(relieff=True), "auto": Blend()}
)

__all__ = [
    "METHODS",
    "MIN_PER_CLASS",
    "MIN_PER_SITE",
    "Bagging",
    "Blend",
    "GridSearch",
    "Method",
    "Metrics",
    "Model",
    "MulticlassResult",
    "PermutationTest",
    "Prediction",
    "Result",
    "Sample",
    "Validation",
    "baseline_sample",
    "biased_metrics",
    "cross_validate",
    "cross_validate_multiclass",
    "fit_model",
    "measure",
    "permutation_score",
    "permutation_test",
]
