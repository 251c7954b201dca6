import shutil
from itertools import count
from pathlib import Path

import pytest

from bids_wmclass.bids.files import write_text
from bids_wmclass.bids.group_names import GroupFiles
from bids_wmclass.errors import OutputError
from bids_wmclass.group.publishing import claimed, publishing, write_record
from bids_wmclass.group.settings import GroupSettings


def publish(files, text, extra):
    with claimed(files, GroupSettings()), publishing(files) as staged:
        write_record(staged, GroupSettings(label_column=text))
        for path in (staged.table("results"), staged.table(extra), staged.report, staged.figure(extra, ".svg")):
            write_text(path, text)


def claim(files):
    with claimed(files, GroupSettings()):
        pass


def contents(root):
    return {path.relative_to(root): path.read_text() for path in root.rglob("*") if path.is_file()}


def test_a_new_run_replaces_all_of_the_last_and_nothing_else(tmp_path):
    files = GroupFiles(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    publish(files, "old", "biased")
    publish(files, "new", "sites")
    expected = {"notes.txt", "wmclass_run.json", "results.tsv", "sites.tsv", "report.html", "figures/sites.svg"}
    assert set(map(str, contents(tmp_path))) == expected


def test_a_failure_or_a_kill_at_any_moment_leaves_the_previous_results(tmp_path, monkeypatch):
    files, rename = GroupFiles.of_derivatives(tmp_path / "out"), Path.rename
    publish(files, "old", "biased")
    before = contents(files.root)
    for moment in count():
        calls, killed = count(), GroupFiles.of_derivatives(tmp_path / f"killed{moment}")

        def failing(source, target, moment=moment, calls=calls, killed=killed):
            if next(calls) == moment:
                shutil.copytree(files.root, killed.root)
                raise OSError("No space left on device")
            return rename(source, target)

        monkeypatch.setattr(Path, "rename", failing)
        try:
            publish(files, "new", "sites")
        except OSError:
            assert contents(files.root) == before
            claim(killed)
            assert contents(killed.root) == before
        else:
            break
    assert moment == 10


def test_the_group_folder_can_be_moved_away(tmp_path):
    files = GroupFiles.of_derivatives(tmp_path)
    publish(files, "old", "biased")
    (tmp_path / "group").rename(tmp_path / "kept")
    publish(files, "new", "sites")
    assert files.report.read_text() == "new"


def test_only_array_tasks_may_run_beside_a_run(tmp_path):
    files = GroupFiles(tmp_path)
    with (
        claimed(files, GroupSettings()),
        claimed(files, GroupSettings(permutation_shard=(1, 2))),
        pytest.raises(OutputError, match="Another run"),
    ):
        claim(files)


def test_files_of_others_are_not_replaced(tmp_path):
    (tmp_path / "figures").mkdir()
    with pytest.raises(OutputError, match="holds figures"):
        claim(GroupFiles(tmp_path))
    publish(GroupFiles(tmp_path / "trained"), "old", "predictions")
    with pytest.raises(OutputError, match="predictions.tsv"):
        claim(GroupFiles(tmp_path / "trained", kind="prediction"))
