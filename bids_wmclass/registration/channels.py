"""FA and MD as the registration sees them."""

import numpy as np

from bids_wmclass.spatial import Image

CHANNEL_WEIGHTS = (1.0, 0.5)

_MARGIN_MM = 12.0
_CUT_FACE_SHARE = 0.3
_FLUID_PERCENTILE = 97


def field_of_view(mask: Image) -> tuple[slice, ...]:
    """The brain and a margin, but no margin where the brain is cut off: empty slices there are not background."""
    box = []
    for axis, (tight, wide) in enumerate(zip(mask.bounding_box(), mask.bounding_box(_MARGIN_MM), strict=True)):
        areas = np.count_nonzero(mask.data, axis=tuple({0, 1, 2} - {axis}))[tight]
        cut = areas > _CUT_FACE_SHARE * areas.max()
        box.append(slice(tight.start if cut[0] else wide.start, tight.stop if cut[-1] else wide.stop))
    return tuple(box)


def tensor_channels(fa: Image, md: Image | None, mask: Image) -> Image:
    """FA and, given MD, the share of fluid, as (x, y, z, channels) in 0 to 1.

    The share runs from the scan's typical MD to that of its CSF, so neither units nor b-value matter. Outside
    the mask it is one, so a tight mask and a loose one show the same brain surface.
    """
    inside = (mask.data > 0) & np.isfinite(fa.data)
    channels = [np.where(inside, fa.data, 0).clip(0, 1)]
    if md is not None:
        inside &= np.isfinite(md.data)
        tissue, fluid = np.percentile(md.data[inside], [25, _FLUID_PERCENTILE])
        channels.append(np.where(inside, (md.data - tissue) / max(fluid - tissue, 1e-12), 1).clip(0, 1))
    return fa.with_data(np.stack(channels, axis=-1, dtype=np.float32))
