"""Growing and shrinking masks, and averaging within them."""

from bids_wmclass.compute import Array
from bids_wmclass.spatial.image import Image
from bids_wmclass.spatial.smooth import smooth


def dilate(mask: Image, mm: float) -> Image:
    """The mask grown by about this distance."""
    # A flat edge's blur has fallen to 2.3% at two standard deviations.
    return mask.with_data(mask.data | (smooth(mask, mm / 2).data > 0.023))


def erode(mask: Image, mm: float) -> Image:
    """The mask shrunk by about this distance, but not from the edges of the field of view."""
    return mask.with_data(~dilate(mask.with_data(~mask.data), mm).data)


def local_mean(image: Image, inside: Array, sigma_mm: float) -> Array:
    """The mean of nearby voxels in a mask. Far from the mask it becomes the mean of them all."""
    trace = 1e-3
    total, weight = (smooth(image.with_data(part), sigma_mm).data for part in (image.data * inside, inside))
    return (total + trace * float(image.data[inside].mean())) / (weight + trace)
