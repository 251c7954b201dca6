from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from bids_wmclass.bids.simulated import embedded_phantom
from bids_wmclass.dwi.mask import brain_mask, mean_images
from bids_wmclass.errors import DataError
from bids_wmclass.simulate.head import Traits, make_head
from bids_wmclass.spatial import dilate, erode


def mask_of(image, gradients):
    return brain_mask(*mean_images(image, gradients))


def assert_fits(mask, truth):
    assert mask.data[erode(truth, 8).data].mean() > 0.995
    assert mask.data[~dilate(truth, 6).data].sum() < 0.002 * mask.data.sum()


def test_survives_strong_shading(still):
    scan, run = still
    distance = np.linalg.norm(scan.grid.points() - [0, -110, 0], axis=-1)
    shaded = run.image.with_data(run.image.data * (0.25 + np.exp(-distance / 60))[..., None])
    assert_fits(mask_of(shaded, run.gradients), scan.mask)


def test_a_zero_background(still):
    scan, run = still
    assert_fits(mask_of(run.image.with_data(run.image.data * scan.mask.data[..., None]), run.gradients), scan.mask)


def test_keeps_large_ventricles_even_where_a_slab_cuts_them(simulate):
    scan, run = simulate(head=make_head(embedded_phantom(), Traits(ventricle_scale=3)), shells=((2500.0, 6),))
    for slices in (slice(0, 42), slice(22, 30), slice(12, 23)):
        box = (slice(0, 44), slice(0, 54), slices)
        assert_fits(mask_of(run.image.crop(box), run.gradients), scan.mask.crop(box))


def test_an_empty_image_is_named(still, only):
    run = replace(still[1], image=still[1].image.with_data(np.zeros_like(still[1].image.data)))
    with pytest.raises(DataError, match="run-1: No brain"):
        only([run])


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["achieva", "elition", "prisma", "toshiba", "canon", "slab"])
def test_real_masks_are_solid_and_of_a_brain_s_size(subject, real_run):
    run = real_run(subject)
    mask = mask_of(run.image, run.gradients)
    litres = mask.data.sum() * mask.spacing.prod() / 1e6
    assert 0.9 < litres < 1.1 if subject == "slab" else 1.15 < litres < 1.55
    assert ndimage.label(mask.data)[1] == 1
    assert np.array_equal(ndimage.binary_fill_holes(mask.data), mask.data)
    # Scalp and face would be thin parts that reach far from the body.
    assert (mask.data & ~dilate(erode(mask, 6), 14).data).sum() < 0.005 * mask.data.sum()
