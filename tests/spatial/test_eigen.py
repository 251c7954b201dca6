import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_wmclass.spatial.eigen import eigenvalues, principal_direction, tensor_fa

UPPER = np.triu_indices(3)


@given(st.lists(st.integers(-5, 30), min_size=3, max_size=3), st.integers(0, 999))
def test_recovers_planted_eigenvalues_and_direction(values, seed):
    values = np.sort(values)[::-1] * 1e-4
    axes = Rotation.random(random_state=seed).as_matrix()
    elements = (axes * values @ axes.T)[UPPER]
    np.testing.assert_allclose(eigenvalues(*elements), values, atol=1e-9)
    if values[0] > values[1]:
        assert abs(principal_direction(*elements) @ axes[:, 0]) == pytest.approx(1)


@pytest.mark.parametrize("axis", range(3))
def test_a_stick_along_an_axis(axis):
    elements = np.diag(np.eye(3)[axis])[UPPER]
    np.testing.assert_allclose(np.abs(principal_direction(*elements)), np.eye(3)[axis])
    assert tensor_fa(*elements) == pytest.approx(1)


@pytest.mark.parametrize("size", [0.0, 1.0])
def test_an_isotropic_tensor_has_no_direction(size):
    elements = size * np.eye(3)[UPPER]
    assert principal_direction(*elements) == (0, 0, 0)
    assert tensor_fa(*elements) == 0
