"""The brain mask.

Brain is the one thick, bright body in the mean weighted image, where scalp, eyes and fluid are dark.
Its threshold follows the coil's shading. Fluid that the brain encloses is then added from the b0.
"""

from functools import partial

import numpy as np
from scipy import ndimage

from bids_wmclass.compute import Array, thread_map
from bids_wmclass.dwi.gradients import Gradients
from bids_wmclass.dwi.voxels import mean_volume
from bids_wmclass.errors import DataError
from bids_wmclass.spatial import Image, local_mean, smooth

_SHADING_MM = 12.0
_TISSUE_FRACTION = 0.5
_FLUID_FRACTION = 0.7
_PURE_FLUID = 1.5
# Bridges to the face and scalp are thinner than twice this.
_BRIDGE_MM = 5.0
_SULCUS_MM = 4.0
_MARGIN_MM = 15.0


def _ball(radius_mm: float, spacing: Array) -> Array:
    steps = np.minimum(spacing, radius_mm) / radius_mm
    offsets = np.meshgrid(*(np.arange(-int(1.01 / s), int(1.01 / s) + 1) * s for s in steps), indexing="ij")
    return np.sum(np.square(offsets), axis=0) <= 1.03


def _blurred(like: Image, data: Array, sigma_mm: float) -> Array:
    return smooth(like.with_data(data), sigma_mm).data


def largest_part(mask: Array) -> Array:
    labels, count = ndimage.label(mask)
    if not count:
        raise DataError("No brain was found: the image is empty or is noise. Look at it, and convert it again.")
    return labels == 1 + np.bincount(labels[mask])[1:].argmax()


def _enclosed(mask: Array, across: int | None = None) -> Array:
    """The mask and all that it encloses; with `across`, within each plane across that axis."""
    neighbours = ndimage.generate_binary_structure(mask.ndim, 1)
    if across is not None:
        np.moveaxis(neighbours, across, 0)[[0, 2]] = False
    labels, count = ndimage.label(~mask, neighbours)
    enclosed = np.ones(count + 1, dtype=bool)
    for axis in range(mask.ndim):
        if axis != across:
            enclosed[np.moveaxis(labels, axis, 0)[[0, -1]]] = False
    enclosed[0] = True
    return enclosed[labels]


def _without_holes(mask: Array) -> Array:
    """A ventricle that the field of view cuts open is a hole, too."""
    mask = mask.copy()
    for axis in range(3):
        for face in (np.moveaxis(mask, axis, 0)[end] for end in (0, -1)):
            face[:] = _enclosed(face)
    return _enclosed(mask)


def _core(tissue: Image) -> Array:
    ball = _ball(_BRIDGE_MM, tissue.spacing)
    return largest_part(ndimage.binary_erosion(tissue.data, ball, border_value=1))


def _split_level(values: Array) -> float:
    """The threshold midway between the means of what lies above and below it (Ridler and Calvard)."""
    values = np.minimum(values, np.percentile(values, 99))
    level = values.mean()
    for _ in range(10):
        if not 0 < (above := values > level).sum() < len(values):
            break
        level = (values[above].mean() + values[~above].mean()) / 2
    return float(level)


def brain_mask(b0: Image, weighted: Image) -> Image:
    """From the mean b0 and the mean weighted image."""
    roots = np.sqrt(weighted.data)
    bright = roots > _split_level(roots[::2, ::2, ::2].ravel())
    rough = weighted.with_data(_core(weighted.with_data(_without_holes(bright))))
    box = rough.bounding_box(_BRIDGE_MM + _MARGIN_MM)
    b0, weighted, core, bright = b0.crop(box), weighted.crop(box), rough.data[box], bright[box]

    contrast = b0.data / local_mean(b0, core & bright, _SHADING_MM)
    for _ in range(2):
        bright = weighted.data > _TISSUE_FRACTION * local_mean(weighted, core & bright, _SHADING_MM)
        # With the fluid between them, the thin gyri of an old brain are part of a thick body.
        body = _without_holes(bright | (contrast > _PURE_FLUID))
        core = _core(weighted.with_data(body))
    opened = ndimage.binary_dilation(core, _ball(_BRIDGE_MM, weighted.spacing))
    # One step further gives back the crowns of the gyri.
    brain = largest_part(ndimage.binary_dilation(opened) & _without_holes(bright))

    fluid = contrast > _FLUID_FRACTION
    enclosed = np.sum(thread_map(partial(_enclosed, brain), range(3)), axis=0)
    brain |= (enclosed >= 2) | (fluid & ((enclosed >= 1) | (_blurred(b0, brain, _SULCUS_MM) > 0.4)))
    brain |= _blurred(b0, brain, _SULCUS_MM / 2) > 0.5

    mask = np.zeros(rough.data.shape, dtype=bool, order="F")
    mask[box] = _without_holes(largest_part(brain))
    return rough.with_data(mask)


def mean_images(image: Image, gradients: Gradients) -> tuple[Image, Image]:
    """The mean b0 and the mean weighted image. Where one kind of volume is absent the other stands in."""
    b0s, weighted = np.flatnonzero(gradients.is_b0), np.flatnonzero(~gradients.is_b0)
    return mean_volume(image, b0s if len(b0s) else weighted), mean_volume(image, weighted if len(weighted) else b0s)
