"""Tiny BIDS datasets for tests that read headers and metadata."""

import json

import nibabel as nib
import numpy as np

AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
BVALS = np.array([0] + [1000] * 7)
BVECS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1], [1, -1, 1]], float)
BVECS[1:] /= np.linalg.norm(BVECS[1:], axis=1, keepdims=True)


def new_dataset(root, **description):
    root.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text(json.dumps({"Name": "test", "BIDSVersion": "1.10.0", **description}))
    return root


def add_image(root, name, data=None, affine=AFFINE, extension=".nii.gz", **metadata):
    """`name` is the path below the root, without its extension."""
    path = root / f"{name}{extension}"
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.ones((10, 10, 10), np.float32) if data is None else data, affine), path)
    if metadata:
        (root / f"{name}.json").write_text(json.dumps(metadata))
    return path


def add_dwi(root, name="sub-01/dwi/sub-01_dwi", bvals=BVALS, bvecs=BVECS, **options):
    data = np.ones((10, 10, 10, 1), np.float32) * (1000 * np.exp(-np.asarray(bvals) / 1000)).astype(np.float32)
    path = add_image(root, name, **{"data": data, **options})
    np.savetxt(root / f"{name}.bval", np.atleast_2d(bvals), fmt="%g")
    np.savetxt(root / f"{name}.bvec", np.transpose(bvecs))
    return path


def restored(nifti, bvecs, order, flips):
    """The same scan stored another way: new axis i is old axis order[i], reversed where flips[i] is -1."""
    moved = nifti.as_reoriented(np.column_stack([np.argsort(order), np.array(flips)[np.argsort(order)]]))
    # FSL's vectors are in voxel axes, with the first negated where the determinant is positive.
    old, new = ([-np.sign(np.linalg.det(image.affine)), 1, 1] for image in (nifti, moved))
    return moved, (bvecs * old)[:, list(order)] * flips * new
