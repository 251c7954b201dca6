"""Susceptibility distortion, from a reversed-polarity pair, a field map or a T1w."""

from bids_wmclass.dwi.distortion.estimate import Distortion, estimate_distortion

__all__ = ["Distortion", "estimate_distortion"]
