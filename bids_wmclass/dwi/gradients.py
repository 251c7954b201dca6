"""Diffusion gradients. They are world (RAS+) vectors everywhere but in FSL's files."""

from dataclasses import dataclass

import numpy as np

from bids_wmclass.compute import Array

B0_THRESHOLD = 50.0
"""Volumes at or below this b-value, in s/mm², count as unweighted."""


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

    def __len__(self) -> int:
        return len(self.bvals)

    def __getitem__(self, volumes: Array | slice) -> "Gradients":
        return Gradients(self.bvals[volumes], self.vectors[volumes])
