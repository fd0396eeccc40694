"""Starts a command's ranks with torchrun or under Slurm, and gives their exit status."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from sics.errors import InputError, SicsError
from sics.runtime.processes import LOOPBACK, is_loopback
from sics.runtime.ranks import RESUME
from sics.runtime.threads import core_count


@dataclass(frozen=True)
class Nodes:
    """The nodes of a command, and where they meet. The default is this one, on a free port."""

    count: int = 1
    rank: int = 0
    host: str = LOOPBACK
    port: int = 0


def rank_environment(host: str) -> dict[str, str]:
    """The variables for ranks that meet at `host`. The user's own values are kept."""
    defaults = {
        # Keeps a user's own sics.py or datasets.py, in the working folder, off the import path.
        "PYTHONSAFEPATH": "1",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
    }
    if sys.platform == "linux" and is_loopback(host):
        defaults |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    return {name: os.getenv(name, value) for name, value in defaults.items()}


def torchrun_flags(processes: int, nodes: Nodes) -> list[str]:
    flags = {"nproc-per-node": processes, "nnodes": nodes.count, "node-rank": nodes.rank}
    address = [f"--master-addr={nodes.host}", f"--master-port={nodes.port}"]
    return [*(f"--{name}={value}" for name, value in flags.items()), *address, "--module", "sics"]


def open_loopback_store(host: str, port: int) -> Any:
    """A store that torch's rendezvous shares while it lives. Its own listens on every interface."""
    from torch.distributed import TCPStore

    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(f"{host}:{port} is in use. Choose another port.") from error
    port = listener.getsockname()[1]
    return TCPStore(
        host, port, is_master=True, multi_tenant=True, master_listen_fd=listener.detach()
    )


def start_ranks(words: Sequence[str], processes: int, nodes: Nodes) -> int:
    """Run `sics WORDS` in that many processes on this node, and return their exit status."""
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // processes)))
    os.environ.update(rank_environment(nodes.host))
    from torch.distributed import run

    if nodes.rank == 0 and is_loopback(nodes.host):
        store = open_loopback_store(nodes.host, nodes.port)
        nodes = replace(nodes, port=store.port)
    # The words bypass torchrun's parser, which takes some for abbreviations of its own flags.
    arguments = run.parse_args(torchrun_flags(processes, nodes))
    arguments.training_script_args = list(words)
    return _wait_for_ranks(partial(run.run, arguments), f"{nodes.host}:{nodes.port}")


def _wait_for_ranks(launch: Callable[[], object], address: str) -> int:
    from torch.distributed import DistError
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    # The failing rank prints its error. The launcher's own long report would hide it.
    logging.disable(logging.ERROR)
    try:
        launch()
    except ChildFailedError as error:
        return _exit_status({rank: failure.exitcode for rank, failure in error.failures.items()})
    except SignalException as error:
        return 128 + error.sigval
    except ConnectionError as error:
        raise InputError(f"{address} is in use. Choose another port.") from error
    except DistError as error:
        cause = str(error).partition("\n")[0]
        raise SicsError(f"the nodes cannot connect to {address}: {cause}") from error
    finally:
        logging.disable(logging.NOTSET)
    return 0


def _exit_status(codes: dict[int, int]) -> int:
    for rank, code in codes.items():
        # The launcher itself sends SIGTERM to the remaining ranks.
        if code < 0 and code != -signal.SIGTERM:
            memory = ", which often means that memory ran out" if code == -signal.SIGKILL else ""
            raise SicsError(f"rank {rank} was ended by signal {-code}{memory}. {RESUME}")
    return min((code for code in codes.values() if code > 0), default=128 + signal.SIGTERM)


@dataclass(frozen=True)
class SlurmStep:
    """The Slurm job step that `srun` started this process in."""

    task: int
    tasks: int
    local_task: int
    nodes: int

    @classmethod
    def find(cls) -> Self | None:
        """The step, if it has several tasks. A batch script and `srun --pty` run only one."""
        tasks = int(os.getenv("SLURM_STEP_NUM_TASKS") or 1)
        if tasks == 1 or "SLURM_PTY_PORT" in os.environ:
            return None
        task, local_task = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_LOCALID"])
        return cls(task, tasks, local_task, int(os.environ["SLURM_STEP_NUM_NODES"]))

    def address(self) -> tuple[str, int]:
        """Where the tasks meet: MASTER_ADDR and MASTER_PORT, or else on the step's first node."""
        job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
        # The tasks of a job array have consecutive ids, and may share a node.
        port = int(os.getenv("MASTER_PORT") or 20000 + (job + 1009 * step) % 10000)
        return os.getenv("MASTER_ADDR") or self._first_node(), port

    def rank_variables(self) -> dict[str, str]:
        """What torchrun would set for this task."""
        host, port = self.address()
        ranks = {"RANK": self.task, "WORLD_SIZE": self.tasks, "LOCAL_RANK": self.local_task}
        ranks |= {"LOCAL_WORLD_SIZE": -(-self.tasks // self.nodes), "MASTER_PORT": port}
        return {"MASTER_ADDR": host} | {name: str(value) for name, value in ranks.items()}

    def _first_node(self) -> str:
        if self.nodes == 1:
            return LOOPBACK
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        return subprocess.check_output(command, text=True).split()[0]
