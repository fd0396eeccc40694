"""Real torchrun and DeepSpeed, on two CPU processes."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from safetensors.torch import load_file

from sics.data_prep.sft.build import build_dataset
from sics.judge_folder import ADAPTER_FILE, read_judge_info
from sics.runtime.processes import free_port
from tests.helpers import (
    SICS,
    TINY,
    adapter_distance,
    losses,
    pair_rows,
    patched_at_start,
    sics_process,
    validations,
    wait_for,
    write_rows,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is installed on Linux")

TWO = ["--processes=2"]
SHOW_SUMS = """
import sys, transformers

def show(trainer, *arguments, step=transformers.Trainer.training_step):
    zero = trainer.model_wrapped.optimizer
    sums = zero.gradient_accumulation_dtype, zero.communication_data_type
    sys.stderr.write("sums: %s %s %s\\n" % (zero.dtype, *sums))
    return step(trainer, *arguments)

transformers.Trainer.training_step = show
"""


@pytest.fixture(scope="module")
def settings(qwen, tmp_path_factory):
    """18 examples leave one rank nothing in an epoch's last step, and 3 validate unevenly."""
    folder = tmp_path_factory.mktemp("uneven")
    build_dataset(
        write_rows(folder / "pairs.jsonl", pair_rows(folder, subjects=7)), folder / "data"
    )
    return TINY | {
        "model": str(qwen),
        "data": folder / "data",
        "global_batch_size": 8,
        "batch_size": 2,
        "max_steps": 8,
        "save_steps": 1,
        "digit_weight": 0.25,
        "squared_error_weight": 0.1,
    }


@pytest.fixture(scope="module")
def alone(train, settings):
    return train(**settings | {"batch_size": 8})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my judge"


@pytest.fixture
def words(settings, out):
    changes = [f"{key}={value}" for key, value in settings.items()]
    return ["train", "qwen2.5-vl-7b", *changes, f"output_dir={out}"]


@contextmanager
def started(*command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_checkpoint(out, process, step=1):
    def reached():
        return any(int(path.name[5:]) >= step for path in out.glob("checkpoints/step-*"))

    wait_for(reached, process)


def listening_addresses(pid):
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    sockets = [found for process in processes for found in process.net_connections()]
    return {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN}


def assert_same_training(out, alone, processes, stage):
    assert losses(out) == pytest.approx(losses(alone), abs=1e-4)
    assert [row["eval_n"] for row in validations(out)] == [3, 3, 3]
    for ours, expected in zip(validations(out), validations(alone), strict=True):
        assert ours == pytest.approx(expected, abs=1e-4)
    assert adapter_distance(out, alone) < 1e-3
    assert all(value.any() for value in load_file(out / ADAPTER_FILE).values())
    training = read_judge_info(out).training
    assert (training.processes, training.zero_stage) == (processes, stage)
    assert not (out / "checkpoints").exists()


@pytest.fixture
def warm_ranks(warm_python):
    """An environment in which a real launcher forks its ranks from a warm process."""
    return os.environ | {"PYTHON_EXEC": warm_python}


@pytest.mark.parametrize(("stage", "number"), [(2, signal.SIGTERM), (3, signal.SIGKILL)])
def test_zero_stopped_and_resumed_gives_the_training_of_one_process(
    stage, number, words, out, alone, warm_ranks, warm_sics
):
    words += [*TWO, f"--deepspeed=zero{stage}"]
    # The user's own module must stay off the import path.
    (out.parent / "deepspeed.py").write_text("raise SystemExit('the working folder was imported')")
    (out.parent / "sics.py").write_text("raise SystemExit('the working folder was imported')")
    with started(*SICS, *words, env=warm_ranks, cwd=out.parent) as first:
        wait_for_checkpoint(out, first, step=2)
        assert listening_addresses(first.pid) == {"127.0.0.1"}
        first.send_signal(number)
        # The ranks share the pipes, so this returns only when they have ended too.
        _, shown = first.communicate(timeout=120)
    assert not (out / "judge.json").exists()
    if number == signal.SIGTERM:
        assert first.returncode == 143
        assert "Run the same command to resume" in shown and "Traceback" not in shown
    # New interpreters, once, show that what the libraries print on import stays off stdout.
    second = sics_process(*words, command=SICS if stage == 2 else warm_sics)
    assert (second.returncode, second.stdout) == (0, f"{out}\n"), second.stderr
    assert "Resuming after step" in second.stderr
    assert_same_training(out, alone, 2, stage)


def test_two_nodes_with_their_own_caches_and_offload_meet_on_loopback(
    words, out, alone, warm_sics, tmp_path
):
    words += ["--nodes=2", f"--main-address=127.0.0.1:{free_port()}", "--deepspeed=zero3-offload"]
    words.append("report_to=wandb")
    # A random model never ends an explanation, and ZeRO-3 gathers the weights for each token.
    shorter = patched_at_start(tmp_path, "sics.judges.conversation.MAX_EXPLANATION_TOKENS", "4")

    def node(rank):
        folders = {name: str(tmp_path / f"node{rank}") for name in ("SICS_CACHE", "WANDB_DIR")}
        return started(*warm_sics, *words, f"--node-rank={rank}", env=shorter | folders)

    with node(0) as first, node(1) as second:
        printed = [process.communicate(timeout=300) for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), printed
    assert_same_training(out, alone, 2, 3)
    assert [path.parts[-3] for path in tmp_path.glob("node*/wandb/offline-run-*")] == ["node0"]
    # The patch took effect: a token of this model is one byte.
    table = json.loads(next(tmp_path.glob("node0/**/verdicts*.table.json")).read_text())
    column = table["columns"].index("explanation")
    assert max(len(row[column] or "") for row in table["data"]) <= 4


def test_a_patch_of_a_name_that_has_gone_ends_the_process(tmp_path):
    result = sics_process("--version", env=patched_at_start(tmp_path, "sics.errors.GONE", "4"))
    assert result.returncode == os.EX_SOFTWARE and "GONE" in result.stderr


def test_a_users_own_torchrun_trains_without_deepspeed(words, out, alone, warm_python):
    torchrun = [warm_python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, f"--master-port={free_port()}", "--module", "sics", *words]
    with started(*command, cwd=out.parent) as process:
        _, shown = process.communicate(timeout=300)
    assert process.returncode == 0, shown
    assert_same_training(out, alone, 2, None)


def test_one_failing_rank_ends_them_all_and_its_error_is_the_one_shown(words, out, tmp_path):
    fail = "mock.Mock(side_effect=__import__('torch').OutOfMemoryError('CUDA out of memory'))"
    failing = patched_at_start(tmp_path, "torch.Tensor.backward", fail, "os.getenv('RANK') == '1'")
    # The ranks are new interpreters, because all that they print is under test.
    result = sics_process(*words, *TWO, env=failing)
    assert result.returncode == 1
    assert result.stderr.count("error") == 1 and "Traceback" not in result.stderr
    assert "rank 1: out of memory. In order, try: a batch_size below 2" in result.stderr


def test_a_rank_that_exits_with_a_text_shows_it(words, tmp_path, warm_sics):
    leave = "mock.Mock(side_effect=SystemExit('no room'))"
    failing = patched_at_start(tmp_path, "torch.Tensor.backward", leave, "os.getenv('RANK') == '1'")
    result = sics_process(*words, *TWO, command=warm_sics, env=failing)
    assert result.returncode == 1
    assert "rank 1: no room" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("stage", ["zero2", "zero3-offload"])
def test_deepspeed_sums_the_gradients_of_a_bf16_model_in_fp32(
    stage, words, out, alone, tmp_path, warm_sics
):
    (tmp_path / "sitecustomize.py").write_text(SHOW_SUMS)
    words += ["precision=bf16", "max_steps=2", f"--deepspeed={stage}", *TWO]
    result = sics_process(*words, command=warm_sics, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert "sums: torch.bfloat16 torch.float32 torch.float32" in result.stderr
    assert losses(out) == pytest.approx(losses(alone)[:2], rel=0.02)


def test_a_rank_that_is_killed_is_named(words, out, warm_ranks):
    with started(*SICS, *words, "max_steps=1000", *TWO, env=warm_ranks) as process:
        wait_for_checkpoint(out, process)
        ranks = psutil.Process(process.pid).children()
        next(rank for rank in ranks if rank.environ().get("RANK") == "1").kill()
        _, shown = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "rank 1 was ended by signal 9" in shown.splitlines()[-1]


@pytest.mark.parametrize("family", ["qwen3", "gemma3"])
def test_other_families_and_rubrics_train_under_zero_3(
    family, train, suite_data, words, settings, out, warm_ranks, warm_sics, request
):
    changes = {"model": str(request.getfixturevalue(family)), "data": suite_data, "max_steps": 3}
    words += [*(f"{key}={value}" for key, value in changes.items()), *TWO, "--deepspeed=zero3"]
    result = sics_process(*words, command=warm_sics, env=warm_ranks)
    assert result.returncode == 0, result.stderr
    alone = train(**settings | changes)
    assert losses(out) == pytest.approx(losses(alone), abs=1e-4)
    ours, expected = validations(out)[-1], validations(alone)[-1]
    assert ours.pop("eval_kendalls") == pytest.approx(expected.pop("eval_kendalls"))
    assert ours == pytest.approx(expected, abs=1e-3)
    assert adapter_distance(out, alone) < 1e-3
