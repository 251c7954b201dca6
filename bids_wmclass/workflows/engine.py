"""Chains of tasks as a Nipype graph.

What is already done is decided from the derivatives (see `records`), so Nipype's own cache is never reused.
"""

import gc
import logging
import resource
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from nipype import Node, Workflow
from nipype.interfaces.base import SimpleInterface, TraitedSpec, traits

from bids_wmclass.compute import thread_limit
from bids_wmclass.progress import Advance
from bids_wmclass.workflows.local_plugin import LocalPlugin
from bids_wmclass.workflows.resources import Resources, granted_cpus
from bids_wmclass.workflows.task import KILLED, Failure, Task, attempt

logger = logging.getLogger(__name__)
# Nipype prints to the terminal, and reports each failure that `run_chains` returns anyway.
logging.getLogger("nipype").handlers.clear()
logging.getLogger("nipype.workflow").setLevel(logging.CRITICAL)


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
            self._results["failure"] = self.inputs.failure or attempt(self.inputs.task)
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


def run_graph(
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
            failures.setdefault(chain, result.outputs.failure if result else Failure(task, KILLED))
        advance(1)

    base_dir = tempfile.mkdtemp(dir=resources.work_dir)
    workflow = init_chains_wf(chains, base_dir)
    local = LocalPlugin(workers, resources, note) if resources.plugin == "MultiProc" else None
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
