"""Every table of docs/benchmarks.md.

python benchmarks/run.py                      all of them: about two hours on two cores
python benchmarks/run.py participant group    some scripts
python benchmarks/run.py participant:peer     one part of one
"""

import subprocess
import sys
from pathlib import Path

PARTS = {
    "participant": ("peer", "scans", "cohort", "dataset", "hcp", "demo"),
    "preprocessing": ("speed", "accuracy"),
    "distortion": ("speed", "accuracy"),
    "registration": ("speed", "accuracy"),
    "learning": ("speed", "default", "scale"),
    "honesty": ("accuracy",),
    "group": ("speed", "default", "large", "accuracy"),
}

if __name__ == "__main__":
    for script, _, chosen in (name.partition(":") for name in sys.argv[1:] or PARTS):
        if script not in PARTS:
            raise SystemExit(__doc__)
        for part in [chosen] if chosen else PARTS[script]:
            print(f"\n## {script}: {part}\n", flush=True)
            subprocess.run([sys.executable, Path(__file__).with_name(f"{script}.py"), part], check=True)
