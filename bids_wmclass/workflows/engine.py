"""Runs chains of tasks as a Nipype graph.

A task is a picklable call that reads and writes derivatives. The tasks of a chain run in order, and
stop at the first that fails; other chains go on. What is already done is decided from the
derivatives (see `records`), so Nipype's own cache is never reused.
"""

import errno
import gc
import getpass
import logging
import multiprocessing
import os
import resource
import shlex
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

# Nipype asks a server for its latest version unless these are set before the import.
os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")

from nipype import Node, Workflow
from nipype.interfaces.base import SimpleInterface, TraitedSpec, traits
from nipype.pipeline.plugins import MultiProcPlugin

from bids_wmclass.compute import chunks, thread_limit
from bids_wmclass.errors import DataError, InputOutputError, UsageError, WmclassError
from bids_wmclass.progress import Advance, Progress
from bids_wmclass.workflows.resources import Resources, granted_cpus

logger = logging.getLogger(__name__)
# Nipype prints to the terminal, and reports each failure that `run_chains` returns anyway.
logging.getLogger("nipype").handlers.clear()
logging.getLogger("nipype.workflow").setLevel(logging.CRITICAL)

# Nipype's scheduling time grows with the square of a graph's size.
_CHAINS_PER_CORE = 32
_OUT_OF_MEMORY = "Lower --nprocs or --mem-gb so that fewer scans run at once, or give the job more memory."
_KILLED = f"The process was killed, most likely for lack of memory. {_OUT_OF_MEMORY}"
_STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


@dataclass(frozen=True)
class Task:
    name: str
    run: Callable[[], object]
    """A `functools.partial` of a module-level function. Keep its arguments small: paths, not arrays."""
    mem_gb: float = 1.0


@dataclass(frozen=True)
class Failure:
    task: str
    message: str
    exit_code: int = DataError.exit_code
    traceback: str = ""


def _attempt(task: Task) -> Failure | None:
    try:
        task.run()
    except Exception as error:
        message, code = f"Unexpected {type(error).__name__}: {error}. The log has the traceback.", DataError.exit_code
        if isinstance(error, WmclassError):
            message, code = str(error), error.exit_code
        elif isinstance(error, MemoryError):
            message = f"Out of memory. {_OUT_OF_MEMORY}"
        elif isinstance(error, OSError) and error.errno in _STORAGE_FAULTS:
            message = f"Cannot write: {error}. Free some space in the output folder and run again."
            code = InputOutputError.exit_code
        return Failure(task.name, message, code, traceback.format_exc())
    return None


class _TaskInputs(TraitedSpec):
    task = traits.Any(nohash=True)
    chain = traits.Str()
    threads = traits.Int(nohash=True, desc="0 in a cluster job, which takes what it was granted")
    failure = traits.Any(None, usedefault=True, nohash=True)


class _TaskOutputs(TraitedSpec):
    failure = traits.Any()
    peak_gb = traits.Float()


class RunTask(SimpleInterface):
    input_spec = _TaskInputs
    output_spec = _TaskOutputs

    def _run_interface(self, runtime: Any) -> Any:
        with thread_limit(self.inputs.threads or granted_cpus()):
            self._results["failure"] = self.inputs.failure or _attempt(self.inputs.task)
        # The worker's most so far: kilobytes on Linux, bytes on macOS.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self._results["peak_gb"] = peak / (2**30 if sys.platform == "darwin" else 2**20)
        return runtime


def init_chains_wf(chains: Mapping[str, Sequence[Task]], base_dir: str) -> Workflow:
    """A node per task. Each hands the next its failure, or None."""
    workflow = Workflow("wmclass_wf", base_dir=base_dir)
    workflow.config["execution"] = {
        "crashdump_dir": base_dir,
        "crashfile_format": "txt",
        "create_report": False,
        "local_hash_check": False,
        "remove_unnecessary_outputs": False,
    }
    for number, (chain, tasks) in enumerate(chains.items()):
        nodes = [
            Node(RunTask(task=task, chain=chain, threads=0), f"n{number:06d}_{task.name}", mem_gb=task.mem_gb)
            for task in tasks
        ]
        workflow.add_nodes(nodes)
        for earlier, later in zip(nodes, nodes[1:], strict=False):
            workflow.connect(earlier, "failure", later, "failure")
    return workflow


def _start_worker() -> None:
    """Workers leave Ctrl-C to the parent, and end when it does."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


class _LocalPlugin(MultiProcPlugin):
    """MultiProc that waits rather than polls, outlives a killed worker and gives idle cores to threads."""

    def __init__(self, workers: int, resources: Resources, callback: Callable[[Node, str], None]) -> None:
        super().__init__(
            {
                "n_procs": workers,
                "memory_gb": resources.mem_gb,
                "raise_insufficient": False,
                "status_callback": callback,
            }
        )
        self._cores = resources.nprocs
        self._replace_pool()

    def _replace_pool(self) -> None:
        # A fork shares the imports and references that the parent has loaded.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.pool: ProcessPoolExecutor = ProcessPoolExecutor(self.processors, context, _start_worker)

    def stop(self) -> None:
        for process in (self.pool._processes or {}).values():
            process.kill()
        self.pool.shutdown(cancel_futures=True)

    def _sort_jobs(self, jobids: Sequence[int], scheduler: str | None = None) -> list[int]:
        return sorted(jobids, key=lambda job: self.procs[job].name)

    def _submit_job(self, node: Node, updatehash: bool = False) -> int:
        unfinished = {self.procs[job].inputs.chain for job in (~self.proc_done | self.proc_pending).nonzero()[0]}
        node.inputs.threads = self._cores // min(self.processors, len(unfinished))
        try:
            return super()._submit_job(node, updatehash)
        except BrokenProcessPool:
            self._replace_pool()
            return super()._submit_job(node, updatehash)

    def _async_callback(self, future: Any) -> None:
        """Results are read from the futures."""

    def _get_result(self, taskid: int) -> dict[str, Any] | None:
        future = self._task_obj[taskid]
        if not future.done():
            return None
        return {"result": None, "traceback": [repr(future.exception())]} if future.exception() else future.result()

    def _report_crash(self, node: Node, result: Any = None) -> None:
        logger.debug("%s crashed:\n%s", node.inputs.chain, "".join(result["traceback"]))

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        super()._send_procs_to_workers(updatehash, graph)
        wait(self._task_obj.values(), return_when=FIRST_COMPLETED)


def _run_graph(
    chains: Mapping[str, Sequence[Task]], resources: Resources, workers: int, advance: Advance
) -> dict[str, Failure]:
    failures: dict[str, Failure] = {}

    def note(node: Node, status: str) -> None:
        if status == "start":
            return
        chain, task, result = node.inputs.chain, node.inputs.task.name, node.result if status == "end" else None
        if result and not result.outputs.failure:
            logger.debug(
                "%s: %s done in %.2f s, peak %.2f GB", chain, task, result.runtime.duration, result.outputs.peak_gb
            )
        else:
            failures.setdefault(chain, result.outputs.failure if result else Failure(task, _KILLED))
        advance(1)

    base_dir = tempfile.mkdtemp(dir=resources.work_dir)
    workflow = init_chains_wf(chains, base_dir)
    local = _LocalPlugin(workers, resources, note) if resources.plugin == "MultiProc" else None
    workflow.config["execution"]["poll_sleep_duration"] = 0 if local else 2
    # Nipype collects garbage before each submission, which would walk every imported module.
    gc.freeze()
    try:
        workflow.run(local or resources.plugin, {**dict(resources.plugin_args), "status_callback": note})
    except RuntimeError:
        if not failures:
            raise
    finally:
        gc.unfreeze()
        if local:
            local.stop()
        shutil.rmtree(base_dir, ignore_errors=True)
    return failures


def _prepare_cluster(resources: Resources) -> None:
    # Nipype's job scripts name their files without quotes, and its SLURM plugin needs LOGNAME.
    if shlex.quote(str(resources.work_dir)) != str(resources.work_dir):
        raise UsageError(
            f"--plugin {resources.plugin} cannot work in {resources.work_dir.parent}. "
            "Give a --work-dir without spaces or special characters."
        )
    os.environ.setdefault("LOGNAME", getpass.getuser())


def run_chains(
    chains: Mapping[str, Sequence[Task]], resources: Resources, progress: Progress, description: str
) -> dict[str, Failure]:
    """Run every chain, and return the failures by chain name. Many chains share the cores; one gets threads."""
    names = [name for name, tasks in chains.items() if tasks]
    if not names:
        return {}
    if resources.plugin != "MultiProc":
        _prepare_cluster(resources)
    typical_gb = statistics.median(max(task.mem_gb for task in chains[name]) for name in names)
    workers = max(1, min(resources.nprocs, len(names), int(resources.mem_gb / typical_gb)))
    batch = _CHAINS_PER_CORE * resources.nprocs if resources.plugin == "MultiProc" else len(names)
    failures: dict[str, Failure] = {}
    with progress(description, sum(len(tasks) for tasks in chains.values())) as advance:
        for part in chunks(len(names), batch):
            failures |= _run_graph({name: chains[name] for name in names[part]}, resources, workers, advance)
        # One killed worker takes its neighbours with it, so they get a second try, one at a time.
        killed = {name: chains[name] for name, failure in failures.items() if failure.message == _KILLED}
        if killed and workers > 1:
            failures = {name: failure for name, failure in failures.items() if name not in killed}
            failures |= _run_graph(killed, resources, 1, lambda steps: None)
    for name, failure in failures.items():
        logger.debug("%s failed in %s:\n%s", name, failure.task, failure.traceback or failure.message)
    return failures
