"""What the benchmarks share: timing a command as a user runs it, and printing a table."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    """Of the largest single process."""

    def __add__(self, other):
        return Cost(
            self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds, max(self.peak_gb, other.peak_gb)
        )

    def cells(self):
        return [f"{self.seconds:.1f}", f"{self.cpu_seconds:.1f}", f"{self.peak_gb:.2f}"]


COST_COLUMNS = ["wall, s", "CPU, s", "peak, GB"]


def timed(*command, **options):
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20)


def ours(program, *arguments, **options):
    return timed(Path(sys.executable).with_name(program), *arguments, **options)


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
