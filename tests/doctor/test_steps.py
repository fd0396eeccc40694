import json
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForImageTextToText

from sics.doctor import random_model, self_test, workspace
from sics.doctor.self_test import PlannedStep, plan, run_steps
from sics.doctor.steps import REFERENCE, _compare_losses
from sics.recipe import load_recipe
from sics.runtime.processes import last_error
from tests.helpers import TINY, sics, write_rows


def test_a_crash_and_a_hang_fail_their_steps_and_the_others_go_on(tmp_path, monkeypatch):
    (tmp_path / "crash.py").write_text("print('loading')\nraise OSError('no libnccl')")
    (tmp_path / "hang.py").write_text("import time\ntime.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def hang(work, _):
        monkeypatch.setattr(workspace, "_SECONDS_PER_COMMAND", 0.2)
        work.run(module="hang")

    crash, after, hung, last = run_steps(
        [
            PlannedStep("crash", lambda work, _: work.run(module="crash")),
            PlannedStep("after", lambda *_: None, needs="crash"),
            PlannedStep("hang", hang),
            PlannedStep("last", lambda _, figures: figures.update(n=1)),
        ]
    )
    assert (crash.status, crash.reason) == ("failed", "OSError: no libnccl")
    assert "loading" in crash.log
    assert after.status == "skipped" and "crash" in after.reason
    assert hung.status == "failed" and "hangs" in hung.reason
    assert (last.status, last.figures) == ("passed", {"n": 1})


@pytest.mark.parametrize(("loss", "cause"), [(2.01, "differ by 0.50%"), (float("nan"), "differ")])
def test_other_losses_fail_a_training_step(loss, cause):
    def check(work, figures):
        (reference := work.folder / REFERENCE).mkdir()
        write_rows(reference / "metrics.jsonl", [{"loss": 3}, {"eval_n": 1}, {"loss": 2}])
        figures["losses"] = [3, loss]
        _compare_losses(work, figures, REFERENCE, "fp32")

    (step,) = run_steps([PlannedStep("zero2", check)])
    assert step.status == "failed" and cause in step.reason


def test_a_problem_of_the_plain_doctor_fails_the_first_step(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('libcudart.so is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(self_test, "STEPS", self_test.STEPS[:1])
    result = sics("doctor", "--full", "--out", tmp_path / "self_test.json")
    (step,) = json.loads((tmp_path / "self_test.json").read_text())["steps"]
    assert (result.returncode, step["name"], step["status"]) == (1, "installation", "failed")
    assert "libcudart.so is missing" in step["reason"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--out=self_test.json"], "Add --full"),
        (["--full", "--recipe=qwen"], "no recipe 'qwen'"),
        (["--full", "--out=."], "is a folder"),
        (["--full", "--recipe=mine.yaml", "--out=mine.yaml"], "also an input"),
    ],
)
def test_bad_flags_are_refused_before_the_first_step(words, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text("model: a/b")
    result = sics("doctor", *words, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr


def test_a_7b_recipe_is_skipped_on_a_cpu_with_its_real_size(warm_python, monkeypatch):
    monkeypatch.setattr("sys.executable", warm_python)
    steps = list(run_steps(plan(load_recipe("qwen2.5-vl-7b-1gpu"))[-3:]))
    assert [step.status for step in steps] == ["skipped"] * 3
    assert steps[0].reason == "8.3 billion parameters need a GPU"


def test_random_weights_in_shards_load_whole(qwen, data, tmp_path, monkeypatch):
    monkeypatch.setattr(random_model, "_SHARD_SIZE", "100KB")
    random_model.save_random_weights(random_model.describe_model(qwen, tmp_path, data), tmp_path)
    model, found = AutoModelForImageTextToText.from_pretrained(tmp_path, output_loading_info=True)
    assert len(list(tmp_path.glob("*.safetensors"))) > 2 and not any(found.values())
    assert model.dtype == torch.bfloat16


@pytest.mark.slow
def test_the_stock_trainer_does_the_same_training(qwen, pairs_file, warm_python):
    settings = [f"{key}={value}" for key, value in (TINY | {"batch_size": 2}).items()]
    flags = "--recipe=qwen2.5-vl-7b", f"--model={qwen}", "--subjects=s0,s1,s2,s3"
    command = warm_python, "-m", "scripts.bench_training", pairs_file, *flags, *settings
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout.split("losses within ")[1]) < 1e-4


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        ("Training: 3/9\nerror: rank 1: out of memory.\n", 1, "rank 1: out of memory."),
        (
            "KeyError: 1\n\ntorch.OutOfMemoryError: no room\nWarning: leak",
            1,
            "OutOfMemoryError: no room",
        ),
        ("first\nlast\n", 1, "last"),
        ("", 7, "status 7"),
        ("ValueError: old", -signal.SIGSEGV, "the process was ended by signal 11"),
    ],
)
def test_the_cause_is_found_in_a_log(output, status, cause):
    assert last_error(output, status) == cause
