import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der
from scipy.spatial.transform import Rotation

from bids_wmclass.atlases import embedded_template, tissue_maps
from bids_wmclass.errors import DataError
from bids_wmclass.registration import align_linear
from bids_wmclass.registration.metrics import correlation, local_correlation, mutual_information
from bids_wmclass.registration.optimise import minimise
from bids_wmclass.spatial import Image, apply_affine, resample

T1W, B0 = (0.6, 1.0, 0.2), (0.45, 0.3, 1.0)


def picture(contrast):
    return tissue_maps().with_data(tissue_maps().data @ np.float32(contrast))


@pytest.mark.parametrize(
    ("model", "metric", "contrast", "stretch"),
    [
        ("rigid", "correlation", B0, 1),
        ("rigid", "mi", T1W, 1),
        ("affine", "correlation", B0, (1.08, 0.95, 1)),
        ("affine", "mi", T1W, (1.08, 0.95, 1)),
    ],
)
def test_a_known_move_of_a_slab_is_found(model, metric, contrast, stretch):
    truth = np.eye(4)
    truth[:3, :3] = Rotation.from_euler("xyz", (12, -8, 10), degrees=True).as_matrix() * stretch
    truth[:3, 3] = (10, -12, 8)
    moving, slab = picture(contrast), embedded_template().mask.crop(np.s_[0:99, 0:117, 25:60])
    fixed = resample(picture(B0), slab.grid, truth)
    found = align_linear(fixed, moving, model=model, metric=metric, fixed_mask=slab)
    assert np.linalg.norm(apply_affine(found - truth, slab.filled_points()), axis=1).mean() < 0.2


def test_images_that_cannot_be_aligned_are_refused():
    image = picture(B0)
    with pytest.raises(DataError, match="same value"):
        align_linear(image, image.with_data(np.ones((4, 4, 4))))
    with pytest.raises(DataError, match="overlap"):
        align_linear(image, Image(image.data, image.affine + 500 * np.eye(4, k=3)))
    with pytest.raises(DataError, match="mask is empty"):
        align_linear(image, image, fixed_mask=image.with_data(image.data < 0))


@given(st.integers(0, 1000), st.sampled_from(["correlation", "mi", "local"]))
def test_each_metric_has_the_gradient_that_it_claims(seed, name):
    random = np.random.default_rng(seed)
    shape = {"correlation": (2, 300), "mi": (1, 3000), "local": (8, 9, 10)}[name]
    fixed = random.uniform(0.05, 0.95, shape)
    moving, step = (fixed + random.uniform(0.05, 0.95, shape)) / 2, random.normal(0, 1e-7, shape)
    if name == "local":
        metric = local_correlation(fixed, 1.0 * (random.random(shape) > 0.3), 1.5, 0.03)
    else:
        metric = {"correlation": correlation, "mi": mutual_information}[name](fixed)
    change = (metric(moving + step)[0] - metric(moving - step)[0]) / 2
    assert change == pytest.approx(np.vdot(metric(moving)[1], step), rel=1e-3, abs=1e-14)


def test_the_optimiser_finds_the_bottom_of_rosenbrocks_valley():
    best, _ = minimise(lambda x: (rosen(x), rosen_der(x)), np.zeros(6), first_step=0.1, steps=200)
    np.testing.assert_allclose(best, 1, atol=1e-5)
