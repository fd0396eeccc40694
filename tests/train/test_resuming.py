import os
import signal
import subprocess

import pytest
import torch

import sics
from sics.data_prep.sft.build import build_dataset
from sics.io.outputs import claim
from sics.judge_folder import read_judge_info
from sics.train.checkpoint import CheckpointManager
from sics.train.loss import JudgeLoss
from tests.helpers import SICS, TINY, adapter_distance, losses, wait_for

# Dropout makes the random state part of what must be restored.
SETTINGS = {"max_steps": 8, "save_steps": 2, "lora_dropout": 0.2}


class Crash(BaseException):
    pass


def at_call(monkeypatch, owner, name, number, act):
    """Run `act` in place of the method's call of that number."""
    method, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        return act(lambda: method(*arguments)) if len(calls) == number else method(*arguments)

    monkeypatch.setattr(owner, name, counted)


def crash(call):
    raise Crash


@pytest.fixture(scope="module")
def unbroken(train):
    return train(**SETTINGS)


@pytest.fixture
def broken(train, tmp_path, monkeypatch):
    """A folder whose training ended in step 5, after the checkpoint of step 4."""
    at_call(monkeypatch, JudgeLoss, "__call__", 5, crash)
    with pytest.raises(Crash):
        train(**SETTINGS, output_dir=tmp_path / "judge")
    return tmp_path / "judge"


def test_a_killed_run_goes_on_to_the_adapter_of_an_unbroken_one(train, qwen, data, tmp_path):
    settings = SETTINGS | {"max_steps": 20, "output_dir": tmp_path / "judge"}
    words = [f"{k}={v}" for k, v in (TINY | settings | {"model": qwen, "data": data}).items()]
    with subprocess.Popen([*SICS, "train", "qwen2.5-vl-7b", *words]) as process:
        wait_for(
            lambda: max(CheckpointManager(tmp_path / "judge").steps(), default=0) >= 4, process
        )
        process.kill()
    assert not (tmp_path / "judge/judge.json").exists()
    resumed, whole = train(**settings), train(**SETTINGS | {"max_steps": 20})
    assert adapter_distance(resumed, whole) == 0
    assert (resumed / "metrics.jsonl").read_text() == (whole / "metrics.jsonl").read_text()


def test_a_signal_saves_the_step_in_hand_and_then_takes_its_course(
    train, unbroken, tmp_path, monkeypatch
):
    def signalled(call):
        os.kill(os.getpid(), signal.SIGINT)
        return call()

    at_call(monkeypatch, JudgeLoss, "__call__", 5, signalled)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        train(**SETTINGS, output_dir=tmp_path)
    signal.signal(signal.SIGINT, handler)
    assert CheckpointManager(tmp_path).steps()[-1] == 5
    assert losses(train(**SETTINGS, output_dir=tmp_path)) == losses(unbroken)


def test_a_checkpoint_cut_off_halfway_is_not_used(train, unbroken, tmp_path, monkeypatch):
    at_call(monkeypatch, CheckpointManager, "commit", 3, crash)
    with pytest.raises(Crash):
        train(**SETTINGS, output_dir=tmp_path)
    assert CheckpointManager(tmp_path).steps() == [3]
    with (tmp_path / "checkpoints/metrics.jsonl").open("a") as file:
        file.write('{"step": 5, "lo')
    assert losses(train(**SETTINGS, output_dir=tmp_path)) == losses(unbroken)
    assert adapter_distance(tmp_path, unbroken) == 0


def test_a_run_that_ended_after_its_last_checkpoint_takes_no_further_step(
    train, unbroken, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("sics.train.train.write_vlm_card", lambda *_: crash(None))
        train(**SETTINGS, output_dir=tmp_path)
    at_call(monkeypatch, JudgeLoss, "__call__", 1, crash)
    assert adapter_distance(train(**SETTINGS, output_dir=tmp_path), unbroken) == 0


def test_other_settings_or_data_are_refused_by_name(train, broken, pairs_file, tmp_path):
    build_dataset(pairs_file, tmp_path / "other", seed=3)
    before = CheckpointManager(broken).steps()
    with pytest.raises(sics.InputError, match=r"checkpoint with learning_rate=0.01 \(now 0.5\)"):
        train(**SETTINGS, output_dir=broken, learning_rate=0.5)
    with pytest.raises(sics.InputError, match="other training data, other validation data"):
        train(**SETTINGS, output_dir=broken, data=tmp_path / "other")
    assert CheckpointManager(broken).steps() == before != []
    train(**SETTINGS, output_dir=broken, learning_rate=0.02, overwrite=True)
    assert read_judge_info(broken).settings["learning_rate"] == 0.02


def test_the_settings_that_save_memory_may_change(train, broken, unbroken):
    train(**SETTINGS, output_dir=broken, batch_size=1, activation_checkpointing=False)
    assert len(losses(broken)) == 8
    assert losses(broken)[:4] == losses(unbroken)[:4]


def test_a_second_training_is_kept_out_of_the_folder(train, tmp_path):
    with (
        claim(tmp_path / "judge.json", overwrite=False),
        pytest.raises(sics.InputError, match="another command is writing"),
    ):
        train(output_dir=tmp_path)


@pytest.mark.parametrize("broken_part", ["loss", "gradient"])
def test_what_is_not_finite_stops_the_run_and_keeps_a_checkpoint_that_scores(
    broken_part, train, pairs_file, tmp_path, monkeypatch
):
    def spoil(call):
        loss = call()
        loss.register_hook(lambda gradient: gradient * torch.nan)
        return loss * torch.inf if broken_part == "loss" else loss

    at_call(monkeypatch, JudgeLoss, "__call__", 6, spoil)
    with pytest.raises(sics.SicsError, match=rf"the {broken_part} is .* step 6\. .*step-4\."):
        train(**SETTINGS, output_dir=tmp_path)
    judge = sics.load_judge(CheckpointManager(tmp_path).last())
    assert 0 < judge.score(*sics.read_pairs(pairs_file)[0].images).score < 5
