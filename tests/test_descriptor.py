import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bids_wmclass import __version__
from bids_wmclass.cli.app_options import build_parser
from scripts.write_descriptor import DESCRIPTOR, descriptor


def bosh(*arguments):
    command = [Path(sys.executable).with_name("bosh"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_descriptor_is_current():
    assert json.loads(DESCRIPTOR.read_text()) == descriptor(), "Run `make docs`."


@pytest.mark.slow
def test_boutiques_accepts_it_and_builds_a_command_that_we_accept(tmp_path):
    assert bosh("validate", DESCRIPTOR).strip() == "OK"
    given = {"bids_dir": "/bids", "output_dir": "/out", "analysis_level": "group", "participant_label": ["01", "02"]}
    given |= {"label_column": "final diagnosis", "permutations": 9, "step": 0.75, "no_multiclass": True}
    (tmp_path / "invocation.json").write_text(json.dumps(given))
    line = bosh("exec", "simulate", DESCRIPTOR, "-i", tmp_path / "invocation.json").strip().splitlines()[-1]
    by_hand = "/bids /out group --participant-label 01 02 --label-column 'final diagnosis' --permutations 9 --step .75"
    parse = build_parser().parse_args
    assert parse(shlex.split(line)[1:]) == parse([*shlex.split(by_hand), "--no-multiclass"])


@pytest.mark.parametrize("recipe", ["Dockerfile", "singularity.def"])
def test_images_carry_the_package_s_version(recipe):
    assert re.findall(r"(?:VERSION=|image\.version )(\S+)", DESCRIPTOR.with_name(recipe).read_text()) == [__version__]
