"""The submit script and Nipype's plugin on a real Slurm."""

import re
import shutil

from containers.tests.bench import QUICK, as_user, assert_same_numbers, run
from containers.tests.local_slurm import MAX_ARRAY_SIZE, wait_for

SMALL = ("--nprocs=1", "--group-mem-gb=4", f"--max-tasks={MAX_ARRAY_SIZE}", *QUICK)


def write_script(bench, bids, out, *options, **checks):
    """As someone who has nothing but the image."""
    command = ["apptainer", "exec", f"--bind={bench.folder}", bench.sandbox, "wmclass", "slurm"]
    return as_user(*command, bids, out, *options, **checks)


def submit(out, *options, **checks):
    """The squeue options that show these jobs."""
    jobs = re.findall(r"job (\d+)$", as_user("bash", out / "logs/slurm/submit.sh", *options, **checks), re.MULTILINE)
    return "--states=all", f"--jobs={','.join(jobs)}"


def test_an_array_with_shared_out_permutations_equals_a_serial_run(built, slurm, out, record_property):
    out = out / """it's a "study", 100%j: $HOME `id`"""
    summary = write_script(built, built.bids, out, *SMALL, "--shards=2")
    assert "10 to do, 0 already done" in summary
    jobs = submit(out)
    slurm.drain()
    steps = {"participants": MAX_ARRAY_SIZE, "prepare": 1, "permutations": 2, "group": 1}
    expected = [(f"wmclass-{step}", "COMPLETED") for step, count in steps.items() for _ in range(count)]
    assert sorted(slurm.jobs(*jobs)) == sorted(expected)
    same = sum(assert_same_numbers(out, built.expected, pattern) for pattern in ("sub-*/**/*", "group/**/*"))
    record_property("Slurm array of Apptainer tasks against a plain run", f"{same} tables and images identical")
    assert not list(out.glob(".wmclass-*"))
    assert "0 to do, 10 already done" in write_script(built, built.bids, out, *SMALL)
    assert "10 to do" in write_script(built, built.bids, out, *SMALL, "--angle=30")


def test_a_failed_participant_stops_the_group_level(built, slurm, out):
    bids, derivatives = out / "bids", out / "derivatives"
    as_user("cp", "-rp", built.bids, bids)
    as_user("cp", "-r", built.expected, derivatives)
    shutil.rmtree(derivatives / "group")
    (bids / "sub-03/dwi/sub-03_dwi.bval").write_text("0 1000\n")
    summary = write_script(built, bids, derivatives, *SMALL, "--shards=2", expect=65)
    assert "1 to do, 9 already done" in summary
    jobs = submit(derivatives)
    slurm.drain()
    states = {f"wmclass-{step}": "FAILED" for step in ("participants", "prepare", "group")}
    assert dict(slurm.jobs(*jobs)) == states | {"wmclass-permutations": "CANCELLED"}
    (log,) = derivatives.glob("logs/slurm/group-*.out")
    assert "Not finished: sub-03" in log.read_text()
    assert not (derivatives / "group").exists()


def test_a_killed_task_is_finished_by_the_next(built, slurm, out):
    options = (*SMALL, "--participant-label=02", "--no-group")
    write_script(built, built.bids, out, *options)
    submit(out)
    wait_for(lambda: list(out.glob("sub-02/log/*stage-register.json")), "the registration to start")
    run("scancel", "--signal=KILL", "--full", "--name=wmclass-participants")
    slurm.drain()
    assert "1 to do" in write_script(built, built.bids, out, *options)
    submit(out)
    slurm.drain()
    assert_same_numbers(out, built.expected, "sub-02/**/*")
    assert not list(out.glob(".wmclass-*"))


def test_a_refused_job_leaves_nothing_queued(built, slurm, out):
    write_script(built, built.bids, out, *SMALL, "--group-mem-gb=1000")
    assert "nothing is queued" in as_user("bash", out / "logs/slurm/submit.sh", expect=1)
    wait_for(lambda: not slurm.jobs(), "the cancelled array to go", 60)
    assert not list(out.glob("logs/slurm/*.done"))


def test_too_small_a_grant_is_named(built, slurm, out):
    write_script(built, built.bids, out, *SMALL, "--participant-label=01", "--no-group")
    submit(out, "--mem=500M")
    slurm.drain()
    (log,) = out.glob("logs/slurm/participants-*.out")
    assert "this run has 0.5 GB" in log.read_text()


def test_an_array_without_an_image(built, slurm, out, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(built.source))
    built.plain("wmclass", "slurm", built.bids, out, *SMALL, "--participant-label=04", "--no-group")
    run("bash", out / "logs/slurm/submit.sh")
    slurm.drain()
    assert_same_numbers(out, built.expected, "sub-04/**/*")


def test_nipype_s_plugin_submits_each_stage(built, slurm, out, monkeypatch):
    monkeypatch.delenv("LOGNAME", raising=False)
    plugin = ["--plugin=SLURM", "--plugin-arg=sbatch_args=--time=30 --mem=4G", "--nprocs=1", *QUICK]
    before = len(slurm.jobs("--states=all"))
    built.plain("bids-wmclass", built.bids, out, "participant", "--participant-label=05", *plugin)
    assert len(slurm.jobs("--states=all")) - before >= len(list(out.glob("sub-05/log/*")))
    assert_same_numbers(out, built.expected, "sub-05/**/*")
