import json

import pytest
from scipy import stats

import sics
from sics.data_prep.sft.build import build_dataset
from sics.judge_folder import Validation, read_judge_info
from sics.runtime.ranks import Ranks
from sics.train.checkpoint import CheckpointManager
from sics.train.data.dataset import read_training_data
from sics.train.validation import Validator
from tests.helpers import adapter_distance, losses, validations


def scripted(monkeypatch, *taus):
    def measure(self, step):
        return Validation(step=step, n=3, kendall=taus[step - 1], spearman=None, mae=1)

    monkeypatch.setattr(Validator, "measure", measure)


@pytest.mark.parametrize("fixture", ["judge", "explaining_judge"])
def test_the_figures_are_those_of_scoring_with_the_saved_judge(fixture, data, request):
    folder = request.getfixturevalue(fixture)
    items = read_training_data(data, Ranks()).validation
    verdicts = sics.load_judge(folder).score_batch([item.images for item in items])
    scores, targets = [v.score for v in verdicts], [item.reply.score for item in items]
    best = read_judge_info(folder).training.validation
    assert best.kendall == max(row["eval_kendall"] for row in validations(folder))
    assert best.kendall == pytest.approx(stats.kendalltau(scores, targets).statistic)
    assert best.spearman == pytest.approx(stats.spearmanr(scores, targets).statistic)
    errors = [abs(score - target) for score, target in zip(scores, targets, strict=True)]
    assert best.mae == pytest.approx(sum(errors) / best.n, abs=1e-4)


def test_validating_does_not_change_the_training(train):
    often, once = (train(eval_steps=steps, lora_dropout=0.2) for steps in (1, 100))
    assert [len(validations(folder)) for folder in (often, once)] == [4, 1]
    assert losses(often) == losses(once)


def test_the_best_checkpoint_becomes_the_judge(train, monkeypatch):
    steady = {"schedule": "constant", "warmup_steps": 0}
    scripted(monkeypatch, 0.1, 0.7, None, 0.3)
    chosen = train(eval_steps=1, **steady)
    assert (read_judge_info(chosen).training.step, len(losses(chosen))) == (2, 4)
    assert adapter_distance(chosen, train(max_steps=2, **steady)) == 0


def test_with_no_tau_the_last_step_is_the_judge(train, monkeypatch):
    scripted(monkeypatch, None, None, None, None)
    assert read_judge_info(train(eval_steps=1, early_stopping=1)).training.step == 4


def test_early_stopping_waits_for_so_many_validations(train, monkeypatch):
    scripted(monkeypatch, 0.1, 0.0, 0.5, 0.4, 0.5, 0.9)
    folder = train(max_steps=6, eval_steps=1, early_stopping=2)
    assert (read_judge_info(folder).training.step, len(losses(folder))) == (3, 5)


def test_early_stopping_without_validation_examples_is_refused(train, pairs_file, tmp_path):
    build_dataset(pairs_file, tmp_path, validation_share=0)
    with pytest.raises(sics.InputError, match="--validation-share"):
        train(data=tmp_path, early_stopping=1)


def test_wandb_gets_the_metrics_and_sample_verdicts_in_one_run(train, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    settings = {"report_to": "wandb", "output_dir": tmp_path / "judge", "max_steps": 6}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(CheckpointManager, "prune", lambda self, keep: self.steps() and 1 / 0)
        train(**settings)
    train(**settings)
    wandb.teardown()
    logs = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len({log.name for log in logs}) == 1
    recorded = b"".join(log.read_bytes() for log in logs)
    assert b"eval_kendall" in recorded
    assert str(losses(tmp_path / "judge")[-1]).encode()[:8] in recorded
    table = json.loads(next(tmp_path.glob("wandb/offline-*/**/verdicts*.table.json")).read_text())
    rows = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    assert len(rows) == 3
    assert all(0 < row["score"] < 5 and row["explanation"] is not None for row in rows)
