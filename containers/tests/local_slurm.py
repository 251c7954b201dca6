"""A Slurm of one node that listens on loopback alone, with a configuration and key of its own."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from containers.tests.bench import run

CORES = 2
MEGABYTES = 16_000
MAX_ARRAY_SIZE = 8
_PATIENCE_SECONDS = 1800

_CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MaxArraySize={max_array_size}
MinJobAge=3600
NodeName={host} NodeAddr=127.0.0.1 CPUs={cores} RealMemory={megabytes}
PartitionName=normal Nodes=ALL Default=YES State=UP
"""


def wait_for(condition, what, seconds=_PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.5)


@dataclass(frozen=True)
class Cluster:
    folder: Path

    def jobs(self, *options):
        """The name and state of each job and array task."""
        lines = run("squeue", "--noheader", "--array", "--sort=i", "--format=%j %T", *options).splitlines()
        return [tuple(line.split()) for line in lines]

    def drain(self):
        wait_for(lambda: not self.jobs(), "the queue to empty")


def _free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


@contextmanager
def _daemon(folder, *command):
    with (folder / f"{command[0]}.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield
        finally:
            process.terminate()


@contextmanager
def local_slurm(folder):
    for name in ("state", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    settings = {"cores": CORES, "megabytes": MEGABYTES, "max_array_size": MAX_ARRAY_SIZE, "ports": _free_ports()}
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(host=host, folder=folder, **settings))
    munge_files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
    cluster = Cluster(folder)
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", str(folder / "slurm.conf"))
        stack.enter_context(_daemon(folder, "munged", "--foreground", f"--socket={folder}/munge.socket", *munge_files))
        wait_for((folder / "munge.socket").exists, "munged", 60)
        stack.enter_context(_daemon(folder, "slurmctld", "-D"))
        stack.enter_context(_daemon(folder, "slurmd", "-D"))
        wait_for(lambda: "idle" in subprocess.getoutput("sinfo --noheader --format=%T"), "the node", 120)
        stack.callback(cluster.drain)
        stack.callback(run, "scancel", "--partition=normal")
        yield cluster
