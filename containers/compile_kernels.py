"""Compiles the kernels into an image, by running the product on scans that reach all of them."""

import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bids_wmclass.cli.caches import CACHE_FOLDER, SHIPPED_KERNELS, caches_in

PROGRAMS = Path(sys.executable).parent


def write_hard_scans(bids: Path) -> None:
    """One participant for each way to correct distortion, with two shells and a lost slice among them."""
    from bids_wmclass.bids.files import write_json
    from bids_wmclass.bids.images import write_image
    from bids_wmclass.bids.simulated import embedded_phantom, write_scan
    from bids_wmclass.simulate.head import Traits, make_head
    from bids_wmclass.simulate.scanner import Scan
    from bids_wmclass.simulate.settings import Protocol

    write_json(bids / "dataset_description.json", {"Name": "Kernels", "BIDSVersion": "1.10.0"})
    head = make_head(embedded_phantom(), Traits(), 0)
    protocol = Protocol((45, 54, 42), (4.0, 4.0, 4.0), 2, ((1000.0, 15), (2000.0, 15)))
    scan = Scan(head, protocol, dropout=((5, 20),), field_hz=head.susceptibility_field())
    write_scan(bids / "sub-pair/dwi/sub-pair_dir-PA_dwi", scan)
    write_scan(bids / "sub-pair/dwi/sub-pair_dir-AP_dwi", replace(scan, protocol=replace(protocol, phase_sign=-1)))
    write_scan(bids / "sub-t1w/dwi/sub-t1w_dwi", scan)
    write_image(bids / "sub-t1w/anat/sub-t1w_T1w.nii.gz", scan.t1w())


def write_features(path: Path, people: Path) -> None:
    import numpy as np
    import pandas as pd

    ids = pd.read_table(people).participant_id
    pd.DataFrame(np.random.default_rng(0).normal(size=(len(ids), 20)), ids).add_prefix("x").to_csv(path, sep="\t")


def compile_kernels(work: Path) -> None:
    def run(program: str, *arguments: object) -> None:
        subprocess.run([PROGRAMS / program, *map(str, arguments), f"--work-dir={work}"], check=True)

    run("wmclass", "demo", work / "demo", "--groups", "NC", "AD", "--per-group=5", "--permutations=1")
    people, features = work / "demo/bids/participants.tsv", work / "features.tsv"
    with caches_in(work, work / CACHE_FOLDER):
        write_hard_scans(work / "hard")
        write_features(features, people)
    run("bids-wmclass", work / "hard", work / "hard-out", "participant")
    quick = ("--repeats=1", "--permutations=0")
    measure = ("--analysis=network", "--graph-measure=betweenness")
    run("bids-wmclass", work / "demo/bids", work / "demo/derivatives", "group", *measure, *quick)
    run("wmclass", "classify", features, people, work / "table", "--covariates=age", "--tuning=auc", *quick)


if __name__ == "__main__":
    SHIPPED_KERNELS.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        compile_kernels(Path(folder))
        (archive,) = Path(folder, CACHE_FOLDER).glob("kernels-*.zip")
        shutil.copyfile(archive, SHIPPED_KERNELS / archive.name)
