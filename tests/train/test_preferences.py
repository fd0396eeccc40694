"""The VLM and the lite judge learn from preferences."""

import math

import numpy as np
import pytest
import torch

from sics import load_judge, score_pairs
from sics.data_prep.sft.build import build_dataset
from sics.judge_folder import read_judge_info
from sics.lite.config import load_lite_config, read_lite_info
from sics.pairs import read_pairs
from sics.preferences import choices_in
from sics.statistics import correlate, preference_accuracy
from sics.train.lite.head_fit import PreferenceData
from sics.train.lite.train import train_lite
from sics.train.loss import _bradley_terry
from tests.helpers import (
    TINY,
    as_preferences,
    blends,
    losses,
    pair_rows,
    read_lines,
    sics_process,
    write_rows,
)

LITE = {"directions": 4, "edited_photos": 0}


def test_the_loss_is_bradley_terry_on_the_expected_scores():
    shares = torch.tensor([0.8, 0.5])
    expected = 0.75 * math.log1p(math.exp(-3)) + 0.25 * math.log1p(math.exp(3))
    assert float(_bradley_terry(shares, torch.tensor([0.75]))) == pytest.approx(expected)
    data, scores = PreferenceData(np.array([[0, 1]]), np.array([0.75])), np.array([0.8, 0.5])
    loss, gradient = data.loss(scores)
    assert loss == pytest.approx(expected)
    assert (data.loss(scores + np.array([1e-6, 0]))[0] - loss) / 1e-6 == pytest.approx(
        gradient[0], 1e-3
    )


def test_the_tiny_qwen_learns_preferences_alone_and_says_so(train, tmp_path, caplog):
    rows = as_preferences(pair_rows(tmp_path, subjects=4))
    info = build_dataset(pairs := write_rows(tmp_path / "pairs.jsonl", rows), tmp_path / "data")
    judge = train(data=tmp_path / "data", max_steps=30, eval_steps=30, save_steps=30, group_size=3)
    learned = [pair for pair in read_pairs(pairs) if pair.subject in info.splits["train"].subjects]
    scores = {row.id: row.score for row in score_pairs(load_judge(judge), learned)}
    choices = choices_in(learned)
    leads = [scores[choice.first.id] - scores[choice.second.id] for choice in choices]
    assert preference_accuracy(leads, [choice.share for choice in choices]) == 1
    assert read_judge_info(judge).training.validation.preference_accuracy is not None
    assert "scale is arbitrary" in caplog.text
    assert "scale is arbitrary" in (judge / "README.md").read_text()


def test_mixed_labels_give_the_same_losses_on_two_processes(train, qwen, warm_sics, tmp_path):
    rows = pair_rows(tmp_path)
    build_dataset(
        write_rows(tmp_path / "p.jsonl", rows[:6] + as_preferences(rows[6:])), tmp_path / "d"
    )
    settings = {"data": tmp_path / "d", "digit_weight": 0.25, "squared_error_weight": 0.1}
    words = [f"{key}={value}" for key, value in (TINY | settings | {"model": qwen}).items()]
    words += [f"output_dir={tmp_path / 'two'}", "batch_size=1", "--processes=2"]
    result = sics_process("train", "qwen2.5-vl-7b", *words, command=warm_sics)
    assert result.returncode == 0, result.stderr
    assert losses(tmp_path / "two") == pytest.approx(losses(train(**settings)), abs=1e-4)
    assert not read_judge_info(tmp_path / "two").arbitrary_scale


# Version 3 searches with the tiny localiser, whose random crops add noise.
@pytest.mark.parametrize(("version", "least"), [(2, 0.6), (3, 0.5)])
def test_a_lite_judge_learns_the_order_from_preferences(version, least, siglip, tmp_path):
    pairs = blends(tmp_path / "train", range(10))
    build_dataset(write_rows(pairs, as_preferences(read_lines(pairs))), tmp_path / "data")
    folders = {"data": tmp_path / "data", "output_dir": tmp_path / "judge", "version": version}
    info = read_lite_info(judge := train_lite(load_lite_config(LITE | folders)))
    assert info.arbitrary_scale and info.cross_validation.preference_accuracy > 0.85
    test = read_pairs(blends(tmp_path / "test", range(10, 20)))
    scores = [row.score for row in score_pairs(load_judge(judge), test)]
    assert correlate(scores, [pair.mean_rating for pair in test]).kendall > least
