"""`--processes` for the scoring commands: starts their ranks, or joins those of a launcher."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

import typer

from sics.errors import InputError, SicsError
from sics.runtime.logs import counted, log
from sics.runtime.processes import is_loopback, parent_has_variable
from sics.runtime.ranks import launched, local_count
from sics.runtime.threads import core_count
from sics.runtime.torchrun import (
    Nodes,
    SlurmStep,
    open_loopback_store,
    rank_environment,
    start_ranks,
)
from sics.scoring.distributed import dismiss_other_ranks, gather, leave_group, scoring_together

_TIME_TO_JOIN = timedelta(minutes=10)
# A rank may finish its share days before another. `failing_together` notices a lost one.
_TIME_TO_WAIT = timedelta(days=20)
# transformers and Accelerate would choose a GPU, or shard the model, by these.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")


@contextmanager
def on_ranks(processes: int | None, device: str | None) -> Iterator[None]:
    """Run the block alone or as one rank. A process that starts the ranks exits in its place."""
    step = None if launched() else SlurmStep.find()
    if _runs_alone(processes, device, step):
        yield
        return
    if processes and not launched() and not (step and step.tasks > step.nodes):
        raise typer.Exit(_launch(processes, step))
    os.environ.update(step.rank_variables() if step else {})
    with _joined(processes, device):
        yield


def _runs_alone(processes: int | None, device: str | None, step: SlurmStep | None) -> bool:
    if processes == 1 or not (processes or step or launched()):
        return True
    names_gpu = device and ":" in device
    if processes and names_gpu:
        raise InputError(
            f"each process takes its own GPU, so leave out --device {device}. "
            "Choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if not find_spec("torch"):
        log.warning("scoring in one process, because several need torch. Raise --concurrency.")
        return True
    # A training script may call this command on one rank, and the others would never join.
    if not processes and parent_has_variable("SLURM_STEP_NUM_TASKS" if step else "LOCAL_RANK"):
        log.info("A script of a parallel job started this command, so it scores in one process.")
        return True
    return bool(names_gpu)


def _launch(processes: int, step: SlurmStep | None) -> int:
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, core_count() // processes)))
    os.environ.update(rank_environment(""))  # torch reads these on import
    import torch

    gpus, cores = torch.cuda.device_count(), os.cpu_count() or 1
    if processes > max(gpus, cores):
        raise InputError(
            f"this node has {counted(gpus, 'GPU')} and {counted(cores, 'core')}. "
            f"Lower --processes to {max(gpus, cores)} or less."
        )
    nodes = Nodes(step.tasks, step.task, *step.address()) if step else Nodes()
    return start_ranks(sys.argv[1:], processes, nodes)


@contextmanager
def _joined(processes: int | None, device: str | None) -> Iterator[None]:
    if processes not in (None, local_count()):
        raise InputError(
            f"a launcher started {local_count()} of these on this node. Leave out --processes."
        )
    # Slurm may have bound each task to its own cores already.
    cores = min(core_count(), (os.cpu_count() or 1) // local_count())
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, cores)))
    os.environ.update(rank_environment(os.getenv("MASTER_ADDR", "")))
    if device != "cpu":
        _keep_own_gpu(int(os.environ["LOCAL_RANK"]))
    _connect()
    level = log.level
    with scoring_together() as ranks:
        for name in _RANK_VARIABLES:
            os.environ.pop(name, None)
        commands = gather([word for word in sys.argv[1:] if not word.startswith("--local_rank")])
        if commands.count(commands[0]) < ranks.count:
            leave_group()
            log.setLevel(level)
            log.info("The processes have different arguments, so each scores by itself.")
        else:
            log.info(f"Scoring in {ranks.count} process{'es' * (ranks.count > 1)}.")
        try:
            yield
        except typer.Exit:  # a command's exit status is not a failure of its rank
            dismiss_other_ranks()
            raise


def _connect() -> None:
    from torch import distributed

    # Under srun, the first rank opens the store. torchrun has opened its own.
    host, opens = os.getenv("MASTER_ADDR", ""), os.getenv("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if opens and os.getenv("RANK") == "0" and is_loopback(host) and os.getenv("MASTER_PORT"):
        _shared = open_loopback_store(host, int(os.environ["MASTER_PORT"]))
    try:
        store, rank, size = next(distributed.rendezvous("env://", timeout=_TIME_TO_JOIN))
        # When torchrun restarts its ranks, the store still has the previous attempt's addresses.
        store = distributed.PrefixStore(os.getenv("TORCHELASTIC_RESTART_COUNT", ""), store)
        store.set(f"joined/{rank}", "")
        store.wait([f"joined/{other}" for other in range(size)])
        # Only verdicts are exchanged, so the GPUs need no NCCL.
        distributed.init_process_group("gloo", None, _TIME_TO_WAIT, size, rank, store)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise SicsError(
            f"the processes cannot connect ({cause}). "
            "If this one should score by itself, add --processes 1."
        ) from error


def _keep_own_gpu(local_index: int) -> None:
    """Hide the other GPUs, so that `cuda` means this rank's GPU in every thread and library."""
    import torch

    # Unlike `gpu_count`, this does not start CUDA, after which the variable would be ignored.
    if count := torch.cuda.device_count():
        visible = os.getenv("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[local_index % count].strip()
