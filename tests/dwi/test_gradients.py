import numpy as np
import pytest

from bids_wmclass.dwi.gradients import Gradients, check_gradients
from bids_wmclass.errors import DataError

SPREAD = np.random.default_rng(0).normal(size=(12, 3))


@pytest.mark.parametrize(
    ("bvals", "vectors", "message"),
    [
        ([0] * 12, SPREAD, "No volume is diffusion-weighted"),
        ([1000] * 12, SPREAD, "no b0"),
        ([0] * 7 + [1000] * 5, SPREAD, "5 independent"),
        ([0] + [1000] * 11, SPREAD * [1, 1, 0], "3 independent"),
        ([0] + [1000] * 11, np.tile(SPREAD[:4], (3, 1)).round(4) * np.repeat([1, -1, 1], 4)[:, None], "4 independent"),
    ],
)
def test_tables_that_cannot_give_a_tensor(bvals, vectors, message):
    with pytest.raises(DataError, match=message):
        check_gradients(Gradients.from_world(np.array(bvals, float), vectors))


def test_near_b_values_form_one_shell():
    bvals = np.array([995, 0.001, 2990, 1005, 10, 2000, 3010, 1000, 5, 300, 1990, 1000])
    groups = Gradients.from_world(bvals, SPREAD).groups()
    assert [group.tolist() for group in groups] == [[1, 4, 8], [9], [0, 3, 7, 11], [5, 10], [2, 6]]
