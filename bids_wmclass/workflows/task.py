"""A piece of work for the graph, and how it can fail."""

import errno
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from bids_wmclass.errors import DataError, InputOutputError, WmclassError

_OUT_OF_MEMORY = "Lower --nprocs or --mem-gb so that fewer scans run at once, or give the job more memory."
KILLED = f"The process was killed, most likely for lack of memory. {_OUT_OF_MEMORY}"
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


def attempt(task: Task) -> Failure | None:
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
