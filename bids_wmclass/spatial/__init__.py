"""Images with their affines, interpolation and smoothing."""

from bids_wmclass.spatial.image import Grid, Image, apply_affine
from bids_wmclass.spatial.interpolate import resample, sample
from bids_wmclass.spatial.smooth import smooth

__all__ = ["Grid", "Image", "apply_affine", "resample", "sample", "smooth"]
