"""The Nipype plugin that runs a graph on this machine."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from nipype import Node
from nipype.pipeline.plugins import MultiProcPlugin

from bids_wmclass.workflows.resources import Resources

logger = logging.getLogger(__name__)


def _start_worker() -> None:
    """Workers leave Ctrl-C to the parent, and end when it does."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


class LocalPlugin(MultiProcPlugin):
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
