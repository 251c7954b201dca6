import pandas as pd
import pytest

from bids_wmclass.errors import DataError
from bids_wmclass.group.labels import Contrast, choose_contrasts, merge_controls, one_spelling, possible_typos


def contrasts(asked, labels, codes=()):
    return choose_contrasts(asked, labels, dict(codes), "the table", [])


def test_the_later_stage_is_the_case():
    assert list(map(str, contrasts([], ["AD", "Control", "mci"]))) == ["AD:Control", "AD:mci", "mci:Control"]


def test_contrasts_find_labels_in_any_spelling():
    assert contrasts(["pd:A:B"], ["PD", "a:b"]) == (Contrast("PD", "a:b"),)
    assert contrasts(["2:1"], ["Ill", "Well"], {"1": "Well", "2": "Ill"}) == (Contrast("Ill", "Well"),)


@pytest.mark.parametrize(
    ("asked", "labels", "message"),
    [
        ([], ["AD"], "only one class"),
        ([], ["NC", "PD"], "other than NC, MCI and AD.*PD.*--contrast"),
        (["AD"], ["AD", "NC"], "CASE:CONTROL"),
        (["AD:ad"], ["AD", "NC"], "twice"),
        (["AD:contrl"], ["AD", "control"], "Did you mean control"),
    ],
)
def test_bad_contrasts(asked, labels, message):
    with pytest.raises(DataError, match=message):
        contrasts(asked, labels)


def test_spellings_of_one_label_are_merged():
    labels = one_spelling(pd.Series(["mci", "MCI", "MCI.", "1.0", "1", "MCI+", "HC", "CN", "CN"]))
    assert merge_controls(labels).tolist() == ["MCI", "MCI", "MCI", "1", "1", "MCI+", "CN", "CN", "CN"]


@pytest.mark.parametrize(
    ("common", "rare", "is_typo"),
    [
        *(("MCI", rare, True) for rare in ("MIC", "MCl", "MC", "MCII")),
        ("MCI", "AD", False),
        ("NC", "HC", False),
        ("group1", "group2", False),
        ("A", "B", False),
    ],
)
def test_typos(common, rare, is_typo):
    found = possible_typos(pd.Series([common, common, rare]), pd.Series(["a", "b", "c"]))
    assert found == [f"The label '{rare}' (c) is one typo from '{common}'."] * is_typo
