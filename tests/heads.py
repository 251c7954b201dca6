"""Small heads with a known warp from the template."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bids_wmclass.atlases import embedded_template
from bids_wmclass.registration import Warp
from bids_wmclass.registration.study import TensorMaps
from bids_wmclass.spatial import Grid, apply_affine


@dataclass(frozen=True, eq=False)
class Head(TensorMaps):
    truth: Warp
    """Pulls the template onto the scan."""


def make_head(seed=0, turn=(0, 0, 0), origin=(0, 0, 0), voxel=(3, 3, 3), slab_mm=160, bend_mm=3.0, swelling=0.0):
    """The template, bent, shrunk, turned and scanned with noise."""
    template, random = embedded_template(), np.random.default_rng(seed)
    shape = tuple(int(size / step) for size, step in zip((190, 200, slab_mm), voxel, strict=True))
    affine = np.diag([*voxel, 1.0])
    affine[:3, 3] = origin - np.multiply(shape, voxel) / 2
    grid = Grid(shape, affine)
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", turn, degrees=True).as_matrix() * [1.1, 1.05, 1.12]
    pose[:3, 3] = (0, -18, 12) - pose[:3, :3] @ origin
    points = apply_affine(pose, grid.points())
    points += bend_mm * np.sin(points[..., [1, 2, 0]] / 20 + random.uniform(0, 2 * np.pi, 3))
    outward = points - (0, -12, 16)
    points -= swelling * outward * np.exp(-((outward / (25, 45, 20)) ** 2).sum(axis=-1, keepdims=True))
    truth = Warp.to_points(grid, points)
    mask = truth.apply(template.mask).data > 0.5
    fa = (truth.apply(template.fa).data + random.normal(0, 0.04, shape)).clip(0, 1)
    md = truth.apply(template.md).data * random.normal(1, 0.04, shape)
    return Head(*map(truth.displacement.with_data, (np.float32(fa * mask), np.float32(md * mask), mask)), truth)
