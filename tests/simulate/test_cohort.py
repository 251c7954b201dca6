import argparse
from collections import Counter
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bids_wmclass.cli.simulate import add_simulate_options, cohort_settings
from bids_wmclass.errors import UsageError
from bids_wmclass.simulate.cohort import draw_participants
from bids_wmclass.simulate.settings import CohortSettings


def table(**settings):
    rows = [asdict(one) for one in draw_participants(CohortSettings(**settings))]
    return pd.DataFrame([row | row["traits"] for row in rows])


@given(per_group=st.integers(1, 40), sites=st.integers(1, 5), seed=st.integers(0, 2**32))
def test_groups_are_balanced_over_sites(per_group, sites, seed):
    people = draw_participants(CohortSettings(per_group=per_group, sites=sites, seed=seed))
    assert len({one.label for one in people}) == len({one.seed for one in people}) == 3 * per_group
    spreads = [Counter(one.site for one in people if one.group == group) for group in ("NC", "MCI", "AD")]
    assert spreads[0] == spreads[1] == spreads[2]


def test_without_an_effect_nothing_goes_with_the_label():
    people = table(per_group=300, effect=0, sites=2)
    assert not people.damage.any()
    for column in ("age", "ventricle_scale", "fa_scale", "md_scale", "snr", "motion"):
        assert stats.f_oneway(*(values for _, values in people.groupby("group")[column])).pvalue > 0.005


@pytest.mark.parametrize("seed", [0, 1])
def test_damage_is_graded_alike_in_every_cohort(seed):
    damage = table(seed=seed).groupby("group").damage
    assert damage.max()["NC"] == 0 < damage.min()["MCI"] and damage.max()["MCI"] < damage.min()["AD"]
    assert damage.mean()["AD"] == pytest.approx(0.54, abs=0.03)


@pytest.mark.parametrize(("confound", "settings"), [("age", {"age_gap": 15}), ("site", {"sites": 2, "site_bias": 0.7})])
def test_a_confound_explains_all_of_the_group_difference(confound, settings):
    people = table(per_group=300, groups=("NC", "AD"), effect=0, **settings)
    fa, is_case = np.log(people.fa_scale), people.group == "AD"
    cause = people.age if confound == "age" else (people.site == "site2").astype(float)
    assert np.corrcoef(fa, is_case)[0, 1] < -0.55
    assert abs(np.corrcoef(fa - np.polyval(np.polyfit(cause, fa, 1), cause), is_case)[0, 1]) < 0.1


@pytest.mark.parametrize(
    "settings",
    [{"per_group": 0}, {"effect": float("nan")}, {"site_bias": 0.5}, {"protocol": "x"}, {"groups": ()}, {"seed": -1}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(UsageError):
        CohortSettings(**settings)


def test_options_become_settings():
    parser = argparse.ArgumentParser()
    parser.set_defaults(seed=0)
    add_simulate_options(parser)
    assert cohort_settings(parser.parse_args([])) == CohortSettings()
    chosen = cohort_settings(parser.parse_args(["--groups", "AD", "NC", "--effect", "0.5", "--sites", "2"]))
    assert chosen == CohortSettings(groups=("NC", "AD"), effect=0.5, sites=2)
