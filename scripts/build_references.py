"""Rebuild the files in bids_wmclass/atlases/data from nilearn and Debian's mricron-data.

python scripts/build_references.py [MRICRON_TEMPLATES_FOLDER]
"""

import re
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nilearn import datasets
from scipy import ndimage

from bids_wmclass.atlases.embedded import TISSUES, reference_file
from bids_wmclass.bids.files import write_table
from bids_wmclass.bids.images import read_image
from bids_wmclass.spatial import Grid, Image, resample, smooth

MRICRON = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/mricron/templates")
# Debian's JHU header says RAS, but the voxels are on FSL's LAS grid.
FSL_GRID = np.array([[-1.0, 0, 0, 90], [0, 1, 0, -126], [0, 0, 1, -72], [0, 0, 0, 1]])


def save(ending: str, image: Image, step: float = 1.0) -> None:
    """As bytes that count multiples of `step`."""
    nifti = nib.Nifti1Image(np.rint(image.data / step).clip(0, 255).astype(np.uint8), image.affine)
    nifti.header.set_slope_inter(step, 0)
    nifti.header.set_xyzt_units("mm")
    nifti.set_qform(image.affine, "mni")
    nifti.set_sform(image.affine, "mni")
    reference_file("").parent.mkdir(parents=True, exist_ok=True)
    nifti.to_filename(reference_file(f"{ending}.nii.gz"))


def icbm(load) -> Image:
    nifti = load(resolution=1)
    return Image(nifti.get_fdata(dtype=np.float32), nifti.affine)


def halve(image: Image) -> Image:
    grid = Grid(tuple((length + 1) // 2 for length in image.grid.shape), image.affine @ np.diag([2, 2, 2, 1]))
    return resample(smooth(image, 0.7), grid)


def region_names(source: str, count: int) -> list[str]:
    rows = [line.split() for line in (MRICRON / f"{source}.nii.txt").read_text().splitlines() if line.strip()]
    names = [row[1] for row in rows if 1 <= int(row[0]) <= count]
    spelled = {"Fornix_(column_and_body_of_fornix)": "Fornix_column_and_body"}
    names = [spelled.get(name, name).replace("(cres)_/_Stria", "crus_and_stria") for name in names]
    return [re.sub(r"[()]", "", re.sub(r"_\((a_part|include|can_not|could_be).*\)", "", name)) for name in names]


def main() -> None:
    t1, grey, white = map(
        icbm, (datasets.load_mni152_template, datasets.load_mni152_gm_template, datasets.load_mni152_wm_template)
    )
    brain = ndimage.binary_fill_holes(t1.data > 0.2)
    tissues = np.stack([grey.data, white.data, (1 - grey.data - white.data).clip(0)], axis=-1) * brain[..., None]
    aal = read_image(MRICRON / "aal.nii.gz", np.uint8)
    aal = resample(aal.with_data(aal.data * (aal.data <= 90)), t1.grid, nearest=True)
    jhu = Image(read_image(MRICRON / "JHU-WhiteMatter-labels-1mm.nii.gz", np.uint8).data, FSL_GRID)
    jhu = resample(jhu, t1.grid, nearest=True)
    fa = tissues @ [0.12, 0.33, 0.05] + 0.22 * smooth(jhu.with_data(jhu.data > 0), 1.5).data
    save("res-02_model-tensor_param-fa_dwimap", halve(t1.with_data(fa)), 1 / 255)
    save("res-02_model-tensor_param-md_dwimap", halve(t1.with_data(tissues @ [0.85e-3, 0.72e-3, 3e-3])), 1.25e-5)
    save("res-02_desc-brain_mask", halve(t1.with_data(brain)))
    for index, tissue in enumerate(TISSUES):
        save(f"res-02_label-{tissue}_probseg", halve(t1.with_data(tissues[..., index])), 1 / 255)
    for name, labels, source, count in (("AAL", aal, "aal", 90), ("JHU", jhu, "JHU-WhiteMatter-labels-1mm", 48)):
        save(f"res-01_atlas-{name}_dseg", labels)
        table = pd.DataFrame({"index": range(1, count + 1), "name": region_names(source, count)})
        write_table(reference_file(f"atlas-{name}_dseg.tsv"), table)


if __name__ == "__main__":
    main()
