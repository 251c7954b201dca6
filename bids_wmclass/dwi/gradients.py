"""Diffusion gradients. They are world (RAS+) vectors everywhere but in FSL's files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_wmclass.compute import Array
from bids_wmclass.errors import DataError

B0_THRESHOLD = 50.0
"""Volumes at or below this b-value, in s/mm², count as unweighted."""
TENSOR_ROWS, TENSOR_COLUMNS = np.triu_indices(3)
"""Where the six stored elements (xx, xy, xz, yy, yz, zz) lie in a tensor."""

_SHELL_WIDTH = 100.0
_RELATIVE_SHELL_WIDTH = 0.1
# Directions count as independent while they amplify noise by less than the inverse of this.
_INDEPENDENCE = 0.01


def fsl_frame(affine: Array) -> Array:
    """The orthogonal matrix that takes an FSL b-vector to the world."""
    linear = affine[:3, :3]
    left, _, right = np.linalg.svd(linear / np.linalg.norm(linear, axis=0))
    return left @ right @ np.diag([-1.0 if np.linalg.det(linear) > 0 else 1.0, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Gradients:
    bvals: Array
    vectors: Array
    """(volumes, 3) unit vectors; zero for a b0 and for a trace volume."""

    @classmethod
    def from_world(cls, bvals: Array, vectors: Array) -> "Gradients":
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        directed = (bvals[:, None] > B0_THRESHOLD) & (lengths > 1e-3)
        return cls(bvals, np.divide(vectors, lengths, out=np.zeros(vectors.shape), where=directed))

    @classmethod
    def from_fsl(cls, bvals: Array, bvecs: Array, affine: Array) -> "Gradients":
        """`bvecs` is (volumes, 3), in FSL's convention for an image with this affine."""
        return cls.from_world(bvals, bvecs @ fsl_frame(affine).T)

    def to_fsl(self, affine: Array) -> Array:
        return self.vectors @ fsl_frame(affine)

    @property
    def is_b0(self) -> Array:
        return self.bvals <= B0_THRESHOLD

    @property
    def is_trace(self) -> Array:
        """Scanner-made trace or ADC volumes: weighted, but with no direction."""
        return ~self.is_b0 & ~self.vectors.any(axis=1)

    @property
    def dyads(self) -> Array:
        """(volumes, 6). Its product with a stored tensor is the diffusivity along each direction."""
        twice = np.where(TENSOR_ROWS == TENSOR_COLUMNS, 1.0, 2.0)
        return twice * self.vectors[:, TENSOR_ROWS] * self.vectors[:, TENSOR_COLUMNS]

    @property
    def independent_directions(self) -> int:
        """How many of a tensor's six elements the directions determine."""
        strengths = np.linalg.svd(self.dyads, compute_uv=False)
        return int((strengths > _INDEPENDENCE * strengths.max(initial=0.0)).sum())

    def shells(self) -> list[Array]:
        """The weighted volumes' indices, in groups of nearly equal b, lowest first."""
        shells = []
        left = ~self.is_b0 & ~self.is_trace
        while left.any():
            lowest = self.bvals[left].min()
            shell = left & (self.bvals <= lowest + max(_SHELL_WIDTH, _RELATIVE_SHELL_WIDTH * lowest))
            shells.append(np.flatnonzero(shell))
            left &= ~shell
        return shells

    def groups(self) -> list[Array]:
        """The indices of volumes that look alike: the b0s, if there are any, then the shells."""
        return [np.flatnonzero(self.is_b0), *self.shells()] if self.is_b0.any() else self.shells()

    @classmethod
    def concatenate(cls, tables: Sequence["Gradients"]) -> "Gradients":
        return cls(np.concatenate([t.bvals for t in tables]), np.concatenate([t.vectors for t in tables]))

    def __len__(self) -> int:
        return len(self.bvals)

    def __getitem__(self, volumes: Array | slice) -> "Gradients":
        return Gradients(self.bvals[volumes], self.vectors[volumes])


def check_gradients(gradients: Gradients) -> None:
    """Raise a `DataError` unless a tensor can be fitted with this table."""
    if gradients.is_b0.all():
        raise DataError(
            f"No volume is diffusion-weighted: every b-value is at most {B0_THRESHOLD:g}. "
            "Check that the .bval file belongs to this scan and is in s/mm², or leave the scan out."
        )
    if not gradients.is_b0.any():
        raise DataError(
            f"There is no b0 volume: the lowest b-value is {gradients.bvals.min():g}, above {B0_THRESHOLD:g}. "
            "Check the .bval file, or add the series' unweighted volumes as another run."
        )
    if (count := gradients.independent_directions) < 6:
        raise DataError(
            f"The b-vectors hold {count} independent directions and a tensor needs 6. "
            "Check that the .bvec file belongs to this scan, or leave the scan out."
        )
