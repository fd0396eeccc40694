"""The Slurm script, with stand-ins for Slurm's commands."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/train.slurm"
JOB = {"JOB_NODELIST": "n[1-2]", "JOB_NUM_NODES": "2", "GPUS_ON_NODE": "8", "JOB_ID": "12345"}


def submit(folder, sics, *words, restarts=0):
    """`sics` is the body of that command's stand-in."""
    stand_ins = {
        "scontrol": f'echo "$@" >> {folder}/asked; echo first; echo second',
        "srun": 'shift; SLURM_NODEID=1 exec "$@"',
        "sics": sics,
    }
    for name, body in stand_ins.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    job = JOB | {"RESTART_COUNT": str(restarts)}
    environment = os.environ | {f"SLURM_{name}": value for name, value in job.items()}
    environment["PATH"] = f"{folder}:{environment['PATH']}"
    return subprocess.run([SCRIPT, *words], env=environment, text=True, capture_output=True)


def test_each_node_gets_its_rank_and_arguments_stay_whole(warm_sics, tmp_path):
    words = ["qwen2.5-vl-7b", "output_dir=a $b", "--deepspeed=zero2", "--dry-run"]
    result = submit(tmp_path, f'exec {shlex.join(warm_sics)} "$@"', *words)
    assert result.returncode == 0, result.stderr
    launch = set(shlex.split(result.stdout.splitlines()[0]))
    assert {"--nproc-per-node=8", "--nnodes=2", "--node-rank=1", "output_dir=a $b"} <= launch
    assert {"--master-addr=first", "--master-port=22345"} <= launch


@pytest.mark.parametrize(
    ("training", "restarts", "requeued"),
    [
        ("exit 143", 0, True),
        ("exit 143", 20, False),
        ("exit 0", 0, False),
        ("exit 1", 0, False),
        ("kill $PPID; exit 143", 0, False),  # scancel signals the script too
    ],
)
def test_only_a_job_that_stopped_at_its_time_limit_is_requeued(
    training, restarts, requeued, tmp_path
):
    result = submit(tmp_path, training, "recipe", restarts=restarts)
    assert result.returncode == int(training.split()[-1])
    assert ("requeue 12345" in (tmp_path / "asked").read_text()) == requeued


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_requeued_job_does_not_overwrite_its_checkpoint(restarts, tmp_path):
    result = submit(tmp_path, 'echo "$@"', "recipe", "--overwrite", restarts=restarts)
    assert ("--overwrite" in result.stdout) == (restarts == 0)
