"""Runs chains of tasks.

The tasks of a chain run in order, and stop at the first that fails; other chains go on.
"""

import getpass
import logging
import os
import shlex
import statistics
from collections.abc import Mapping, Sequence

from bids_wmclass.compute import chunks
from bids_wmclass.errors import UsageError
from bids_wmclass.progress import Progress
from bids_wmclass.workflows.resources import Resources
from bids_wmclass.workflows.task import KILLED, Failure, Task

logger = logging.getLogger(__name__)

# Nipype's scheduling time grows with the square of a graph's size.
_CHAINS_PER_CORE = 32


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
    # Nipype is slow to import, and many runs have nothing for it to do.
    from bids_wmclass.workflows.engine import run_graph

    if resources.plugin != "MultiProc":
        _prepare_cluster(resources)
    typical_gb = statistics.median(max(task.mem_gb for task in chains[name]) for name in names)
    workers = max(1, min(resources.nprocs, len(names), int(resources.mem_gb / typical_gb)))
    batch = _CHAINS_PER_CORE * resources.nprocs if resources.plugin == "MultiProc" else len(names)
    failures: dict[str, Failure] = {}
    with progress(description, sum(len(tasks) for tasks in chains.values())) as advance:
        for part in chunks(len(names), batch):
            failures |= run_graph({name: chains[name] for name in names[part]}, resources, workers, advance)
        # One killed worker takes its neighbours with it, so they get a second try, one at a time.
        killed = {name: chains[name] for name, failure in failures.items() if failure.message == KILLED}
        if killed and workers > 1:
            failures = {name: failure for name, failure in failures.items() if name not in killed}
            failures |= run_graph(killed, resources, 1, lambda steps: None)
    for name, failure in failures.items():
        logger.debug("%s failed in %s:\n%s", name, failure.task, failure.traceback or failure.message)
    return failures
