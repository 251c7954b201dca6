"""Susceptibility distortion, from a reversed-polarity pair, a field map or a T1w."""

from bids_wmclass.dwi.distortion.estimate import NO_SOURCE, Distortion, estimate_distortion

__all__ = ["NO_SOURCE", "Distortion", "estimate_distortion"]
