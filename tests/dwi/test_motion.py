from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_wmclass.dwi.motion import estimate_motion
from bids_wmclass.dwi.tensor import fit_tensor, tensor_scalars
from bids_wmclass.simulate.scanner import rigid
from bids_wmclass.spatial import apply_affine, erode

THREE_MM = {"shape": (60, 72, 56), "voxel_mm": (3.0, 3.0, 3.0)}


def error_mm(scan, motion):
    points = scan.grid.points()[scan.mask.data][::20]
    pairs = zip(motion.transforms[1:], scan.transforms[1:], strict=True)
    return np.mean([np.linalg.norm(apply_affine(a, points) - apply_affine(b, points), axis=1) for a, b in pairs])


@pytest.mark.slow
@pytest.mark.parametrize("b", [1000.0, 2500.0])
@pytest.mark.parametrize(("moves", "limit"), [(3, 0.25), (0, 0.1)])
def test_known_motion(b, moves, limit, simulate, series_of):
    scan, run = simulate(moves, shells=((b, 20),), **THREE_MM)
    assert error_mm(scan, estimate_motion(series_of(run))[0]) < limit


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"shells": ((1000.0, 6),)},
        {"shells": ((300.0, 3), (1000.0, 10), (2500.0, 12)), "b0_count": 3},
        {"shape": (60, 72, 20), "voxel_mm": (3.0, 3.0, 3.0)},
        {"moves": 12, "shape": (50, 58, 48)},
    ],
    ids=["six directions", "three shells", "slab", "large"],
)
def test_awkward_scans(options, simulate, series_of):
    scan, run = simulate(**{"moves": 3, **options})
    assert error_mm(scan, estimate_motion(series_of(run))[0]) < 0.25


def test_a_thin_real_slab_is_not_shaken(real_run, only):
    run = real_run("toshiba")
    slab = replace(run, image=run.image.crop((slice(0, 64), slice(0, 64), slice(20, 30))))
    assert only([slab], "motion").quality["mean_fd"] < 1.5


def test_a_jump_after_the_b0(simulate, series_of):
    scan, run = simulate(motion=np.array([np.eye(4)] + [rigid([6, -4, 5], [4, 5, -6])] * 12))
    assert error_mm(scan, estimate_motion(series_of(run))[0]) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("axis", [0, 1])
def test_an_unknown_phase_encoding_axis_is_found(axis, simulate, series_of):
    scan, run = simulate(2, phase_axis=axis)
    motion, _ = estimate_motion(series_of(replace(run, phase_encoding=None)))
    assert abs(motion.direction[axis]) == pytest.approx(1)
    assert error_mm(scan, motion) < 0.25


def test_vectors_and_confounds_follow_the_head(simulate, only):
    scan, run = simulate(4, eddy=None)
    result = only([run], "motion")
    felt = np.einsum("vi,vij->vj", scan.vectors, scan.motion[:, :3, :3])
    np.testing.assert_allclose(result.gradients.vectors, felt, atol=0.005)
    centre = scan.grid.points()[scan.mask.data].mean(axis=0)
    shifts = np.array([apply_affine(move, centre) - centre for move in scan.motion])
    angles = Rotation.from_matrix(scan.motion[:, :3, :3]).as_euler("xyz")
    for index, axis in enumerate("xyz"):
        np.testing.assert_allclose(result.confounds[f"trans_{axis}"], shifts[:, index], atol=0.3)
        np.testing.assert_allclose(result.confounds[f"rot_{axis}"], angles[:, index], atol=0.005)
    steps = np.abs(np.diff(np.hstack([shifts, 50 * angles]), axis=0)).sum(axis=1)
    assert result.quality["mean_fd"] == pytest.approx(steps.mean(), rel=0.05)
    assert result.quality["dropout_slices"] == 0


def test_eddy_currents_are_not_reported_as_motion(simulate, only):
    scan, run = simulate(1, motion=None)
    assert np.abs(np.diff(scan.eddy[:, 3])).mean() > 0.15
    assert np.abs(only([run], "motion").confounds["trans_y"]).mean() < 0.05


@pytest.mark.slow
def test_a_shaken_real_scan_gives_the_same_fa(real_run, only):
    run, rng = real_run("elition"), np.random.default_rng(5)
    data, vectors, affine = run.image.data.copy("F"), run.gradients.vectors.copy(), run.image.affine
    for index in range(1, len(vectors)):
        move = rigid(*rng.uniform(-3, 3, (2, 3)))
        vectors[index] = move[:3, :3] @ vectors[index]
        data[..., index] = ndimage.affine_transform(data[..., index], np.linalg.inv(move @ affine) @ affine)
    shaken = replace(run, image=run.image.with_data(data.clip(0)), gradients=replace(run.gradients, vectors=vectors))
    results = [only([each], "motion") for each in (run, shaken)]
    before, after = (
        tensor_scalars(fit_tensor(r.image, r.gradients, results[0].mask).tensor)["fa"].data for r in results
    )
    white = (before > 0.2) & erode(results[0].mask, 4).data
    assert np.sqrt(np.mean(ndimage.gaussian_filter(after - before, 1)[white] ** 2)) < 0.015
