import numpy as np
import pytest

from bids_wmclass.errors import DataError
from bids_wmclass.group.features import FeatureSet, dropped_table, feature_faults, gap_faults

GROUPS = np.array(["NC", "AD"] * 30)


def test_useless_and_leaking_columns_are_named():
    values = np.random.default_rng(0).normal(size=(60, 6))
    values[:, 0], values[:, 1], values[:, 2] = 3, np.nan, GROUPS == "AD"
    values[:20, 3] = values[:2, 4] = np.nan
    faults = feature_faults(FeatureSet.of(values, "table", [""], list("abcdef")), GROUPS, impute_all=False)
    assert faults.tolist() == [
        "constant",
        "empty in every scan",
        "a copy of the label",
        "missing in over 20% of the scans",
        "",
        "",
    ]


def test_gaps_are_imputed_only_if_they_do_not_follow_the_groups():
    scattered = np.random.default_rng(0).random((60, 200)) < 0.05
    assert not gap_faults(scattered, GROUPS, impute_all=False).any()
    in_patients = scattered & (GROUPS == "AD")[:, None]
    assert ((gap_faults(in_patients, GROUPS, impute_all=False) != "") == in_patients.any(axis=0)).all()
    assert not gap_faults(in_patients, GROUPS, impute_all=True).any()


def test_equally_many_gaps_in_other_places_follow_the_groups_too():
    missing = np.zeros((60, 3), dtype=bool)
    missing[0:22:2, 0] = missing[1:22:2, 1] = True
    assert (gap_faults(missing, GROUPS, impute_all=False) != "").tolist() == [True, True, False]


def test_nothing_usable_is_an_error():
    with pytest.raises(DataError, match="None of the features is usable. Constant: a. Empty: b"):
        dropped_table(["a", "b"], np.array(["constant", "empty"], dtype=object), "features")
