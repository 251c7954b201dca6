import io
from pathlib import Path

import pandas as pd
import pytest

from bids_wmclass.cli.tools import main


def wmclass(*arguments):
    return main([*map(str, arguments), "--nprocs", "1"])


@pytest.mark.slow
def test_als_is_classified_and_the_model_applied(real_data, tmp_path, capsys):
    features, people = (real_data / "cohorts" / "als" / name for name in ("fa_profiles.tsv", "participants.tsv"))
    options = ["--contrast", "als:ctrl", "--method", "auto", "--repeats", "2", "--permutations", "19"]
    assert wmclass("classify", features, people, tmp_path / "trained", *options) == 0
    assert str(tmp_path / "trained" / "report.html") in capsys.readouterr().out
    result = pd.read_csv(tmp_path / "trained" / "results.tsv", sep="\t").iloc[0]
    assert (result.contrast, result.analysis, result.n_case, result.n_control) == ("ALS:CTRL", "auto", 24, 24)
    assert result.auc > 0.75
    assert result.p_value <= 0.1

    assert wmclass("predict", tmp_path / "trained", features, tmp_path / "predicted") == 0
    predictions = pd.read_csv(tmp_path / "predicted" / "predictions.tsv", sep="\t")
    assert predictions.in_training.tolist() == ["yes"] * 48
    assert not (tmp_path / "predicted" / "performance.tsv").exists()


@pytest.mark.parametrize(
    ("command", "code", "message"), [("classify", 66, "is missing"), ("predict", 66, "no saved model")]
)
def test_missing_inputs(tmp_path, capsys, command, code, message):
    assert wmclass(command, tmp_path / "first", tmp_path / "second", tmp_path / "out") == code
    assert message in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["logs"]


def test_a_name_that_the_terminal_cannot_show_fails_nothing(tmp_path, monkeypatch):
    stored, screen = Path(__file__).parents[1] / "group" / "model_format_2", io.TextIOWrapper(io.BytesIO(), "ascii")
    (tmp_path / "new.tsv").write_bytes((stored / "features.tsv").read_bytes().replace(b"sub-01", "sub-Zoë".encode()))
    monkeypatch.setattr("sys.stdout", screen)
    assert wmclass("predict", stored, tmp_path / "new.tsv", tmp_path / "out") == 0
    assert b"sub-Zo\\xeb" in screen.buffer.getvalue()
