"""Gaussian smoothing."""

import numpy as np
from scipy.ndimage import gaussian_filter

from bids_wmclass.spatial.image import Image


def smooth(image: Image, sigma_mm: float) -> Image:
    """Each channel blurred, as float32. Edge values continue outward."""
    data = np.asarray(image.data, dtype=np.float32)
    return image.with_data(
        gaussian_filter(data, sigma_mm / image.spacing, mode="nearest", truncate=3.0, axes=(0, 1, 2))
    )
