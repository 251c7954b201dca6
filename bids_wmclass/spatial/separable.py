"""Separable linear maps of a volume, as three matrix products."""

from collections.abc import Sequence

from bids_wmclass.compute import Array


def along_axes(matrices: Sequence[Array], volume: Array) -> Array:
    """Each of three (new length, old length) matrices applied along its axis."""
    first, second, third = matrices
    volume = (first @ volume.reshape(len(volume), -1)).reshape(len(first), *volume.shape[1:])
    volume = second @ volume
    return (volume.reshape(-1, volume.shape[2]) @ third.T).reshape(len(first), len(second), len(third))
