import numpy as np

from bids_wmclass.atlases import embedded_template
from bids_wmclass.registration import Warp
from bids_wmclass.registration.study import to_mean_shape


def test_the_mean_deformation_is_undone_but_not_the_affine_parts():
    brain = embedded_template().mask
    points = brain.grid.points()
    shared, own = 2 * np.sin(points[..., [1, 2, 0]] / 10), np.cos(points / 12)
    warps = [Warp.to_points(brain.grid, size * (points + shared + sign * own)) for size, sign in ((0.8, 1), (1.1, -1))]
    shift = to_mean_shape(warps, brain)
    left = (warps[0].after(shift).points() / 0.8 + warps[1].after(shift).points() / 1.1) / 2 - points
    assert np.linalg.norm(left[brain.data], axis=1).mean() < 0.2 * np.linalg.norm(shared, axis=-1).mean()
