import numpy as np
import pytest

from bids_wmclass.reports.slices import AXIAL, CORONAL, Views
from bids_wmclass.spatial import Image


@pytest.mark.parametrize("step", [2.0, -2.0])
@pytest.mark.parametrize("axis", [AXIAL, CORONAL])
def test_the_participants_left_and_top_are_drawn_left_and_top_in_any_storage_order(step, axis):
    affine = np.diag([step, step, step, 1])
    affine[:3, 3] = -9.5 * step
    whole = Image(np.ones((20, 20, 20), bool), affine)
    points, box = whole.grid.points(), Views.around(whole)
    corner = whole.with_data((points[..., 0] < 0) & (points[..., 1 if axis == AXIAL else 2] > 0))
    picture = Views(box.low, box.high, (((axis, 0.5),),)).cut(corner, nearest=True)
    rows, columns = np.nonzero(picture)
    assert rows.max() <= picture.shape[0] / 2
    assert columns.max() <= picture.shape[1] / 2
