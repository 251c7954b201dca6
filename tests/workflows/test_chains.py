import errno
import os
import signal
from functools import partial

import pytest

from bids_wmclass.compute import thread_count
from bids_wmclass.errors import DataError
from bids_wmclass.progress import silent
from bids_wmclass.workflows.chains import run_chains
from bids_wmclass.workflows.resources import Resources
from bids_wmclass.workflows.task import Task

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def note(path):
    path.write_text(f"{thread_count()} {os.getpid()}")


def fail(error):
    raise error


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def run(tmp_path):
    def run(chains, nprocs=2, mem_gb=8):
        tasks = {name: [Task(f"step{n}", call) for n, call in enumerate(calls)] for name, calls in chains.items()}
        return run_chains(tasks, Resources(nprocs, mem_gb, tmp_path), silent, "")

    return run


def test_a_failure_or_a_killed_worker_stops_only_its_own_chain(run, tmp_path):
    faults = {
        "data": partial(fail, DataError("Mend the file.")),
        "bug": partial(fail, KeyError("x")),
        "disk": partial(fail, OSError(errno.ENOSPC, "No space left on device")),
        "killed": die,
    }
    chains = {name: [fault, partial(note, tmp_path / name)] for name, fault in faults.items()}
    failures = run({"first": [partial(note, tmp_path / "first")], **chains, "last": [partial(note, tmp_path / "last")]})
    codes = {name: failure.exit_code for name, failure in failures.items()}
    assert codes == {
        "data": 65,
        "bug": 65,
        "disk": 74,
        "killed": 65,
    }
    assert failures["data"].message == "Mend the file."
    assert "KeyError" in failures["bug"].traceback
    assert "memory" in failures["killed"].message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "last"]


def test_one_chain_gets_the_threads_and_many_get_the_processes(run, tmp_path):
    def usage(names, **budget):
        assert not run({name: [partial(note, tmp_path / name)] for name in names}, **budget)
        return [(tmp_path / name).read_text().split() for name in names]

    assert usage("a", nprocs=3)[0][0] == "3"
    assert [threads for threads, _ in usage("abcd", nprocs=2)][:2] == ["1", "1"]
    short_of_memory = usage("abc", nprocs=2, mem_gb=1.5)
    assert short_of_memory == [short_of_memory[0]] * 3
    assert short_of_memory[0][0] == "2"
