"""Linear and deformable alignment, on arrays."""
