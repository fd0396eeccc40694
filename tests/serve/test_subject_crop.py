"""A judge that crops sees the same images in training, in process and behind a server."""

import os
import shutil

import pytest

import sics
from sics.judge_folder import read_judge_info
from sics.train.data.dataset import read_training_data
from sics.train.distributed.ranks import Ranks
from tests.conftest import built_once
from tests.helpers import SICS, served, textured
from tests.serve.calls import needs_vllm, score

WIDE = [textured(seed, (168, 84)) for seed in range(3)]


@pytest.fixture
def cropping(train, siglip):
    return built_once("cropping", lambda folder: train(output_dir=folder / "j", subject_crop=True))


def test_scoring_crops_as_training_did(cropping, data, tmp_path):
    info, items = read_judge_info(cropping), read_training_data(data, Ranks()).validation

    def error(judge):
        verdicts = sics.load_judge(judge).score_batch(item.images for item in items)
        return sum(abs(v.score - i.reply.score) for v, i in zip(verdicts, items, strict=True)) / 3

    assert error(cropping) == pytest.approx(info.training.validation.mae, abs=1e-4)
    whole = shutil.copytree(cropping, tmp_path / "whole")
    (whole / "judge.json").write_text(info.model_dump_json(exclude={"subject_crop"}))
    assert error(whole) != pytest.approx(info.training.validation.mae, abs=1e-3)


@pytest.mark.parametrize("engine", ["embedded", pytest.param("vllm", marks=needs_vllm)])
def test_a_server_crops_once_on_each_route(engine, cropping, warm_sics):
    local, marked = sics.load_judge(cropping), sics.Reference(WIDE[2], box=(0, 0, 84, 84))
    pairs, command = [(WIDE[0], WIDE[1]), (marked, WIDE[1])], [*warm_sics, "serve"]
    expected = [verdict.score for verdict in local.score_batch(pairs)]
    if engine == "vllm":
        command = [os.environ["SICS_VLLM_PYTHON"], *SICS[1:], "serve", "--engine=vllm"]
    flags = ["--precision=fp32", "--enforce-eager"] if engine == "vllm" else []
    with served(*command, f"judge={cropping}", *flags) as url:
        remote = [verdict.score for verdict in sics.load_judge(url).score_batch(pairs)]
        assert remote == pytest.approx(expected, abs=1e-3)
        assert score(url, *pairs[0])["score"] == pytest.approx(expected[0], abs=1e-3)
