"""A judge that crops sees the same images in training, in process and behind a server."""

import os
import shutil

import pytest
from PIL import Image

import sics
from sics.judge_folder import read_judge_info
from sics.rubric import SubjectCrop
from sics.runtime.ranks import Ranks
from sics.train.data.dataset import read_training_data
from sics.vlm.subject_crop import Frame
from tests.conftest import built_once
from tests.helpers import SICS, pair_rows, picture, served, write_rows
from tests.serve.calls import needs_vllm, score

pytestmark = pytest.mark.slow


def on_white(seed):
    """Even the tiny random localiser takes the coloured part for the subject."""
    (image := Image.new("RGB", (252, 168), "white")).paste(picture(seed, (63, 56)), (84, 56))
    return image


WIDE = list(map(on_white, range(3)))


@pytest.fixture
def cropping(train, siglip):
    def build(folder):
        pairs = write_rows(folder / "pairs.jsonl", pair_rows(folder))
        for seed, path in enumerate(sorted(folder.glob("*.png"))):
            on_white(seed).save(path)
        sics.build_dataset(pairs, folder / "data")
        return train(data=folder / "data", output_dir=folder / "judge", subject_crop=True)

    return built_once("cropping", build)


def test_scoring_crops_as_training_did(cropping, tmp_path):
    data = cropping.parent / "data"
    info, items = read_judge_info(cropping), read_training_data(data, Ranks()).validation

    def error(judge):
        verdicts = sics.load_judge(judge).score_batch(item.images for item in items)
        return sum(abs(v.score - i.reply.score) for v, i in zip(verdicts, items, strict=True)) / 3

    assert error(cropping) == pytest.approx(info.training.validation.mae, abs=1e-4)
    whole = shutil.copytree(cropping, tmp_path / "whole")
    (whole / "judge.json").write_text(info.model_dump_json(exclude={"subject_crop"}))
    assert error(whole) != pytest.approx(info.training.validation.mae, abs=1e-3)


def test_a_judge_with_the_earlier_crop_keeps_it_in_further_training(cropping, train, tmp_path):
    info, old = read_judge_info(cropping), shutil.copytree(cropping, tmp_path / "old")
    stored = info.model_dump_json(exclude={"subject_crop": {"version"}})
    (old / "judge.json").write_text(stored)
    crop = SubjectCrop(finder=info.subject_crop.finder, revision=info.subject_crop.revision)
    assert (info.subject_crop.version, crop.version) == (
        3,
        2,
    ) and "version" not in crop.model_dump()
    scores = [sics.load_judge(judge).score(*WIDE[:2]).score for judge in (old, cropping)]
    assert scores[0] != pytest.approx(scores[1], abs=1e-6)
    assert read_judge_info(train(init_from=str(old), max_steps=1)).subject_crop == crop


@pytest.mark.parametrize("engine", ["embedded", pytest.param("vllm", marks=needs_vllm)])
def test_a_server_crops_once_on_each_route(engine, cropping, warm_sics):
    local, marked = sics.load_judge(cropping), sics.Reference(WIDE[2], box=(60, 40, 170, 130))
    pairs, command = [(WIDE[0], WIDE[1]), (marked, WIDE[1])], [*warm_sics, "serve"]
    expected = [verdict.score for verdict in local.score_batch(pairs)]
    if engine == "vllm":
        command = [os.environ["SICS_VLLM_PYTHON"], *SICS[1:], "serve", "--engine=vllm"]
    flags = ["--precision=fp32", "--enforce-eager"] if engine == "vllm" else []
    with served(*command, f"judge={cropping}", *flags) as url:
        remote = [verdict.score for verdict in sics.load_judge(url).score_batch(pairs)]
        assert remote == pytest.approx(expected, abs=1e-3)
        assert score(url, *pairs[0])["score"] == pytest.approx(expected[0], abs=1e-3)


def test_the_square_around_a_thin_image_is_small_and_grey_outside_it():
    crop = Frame(0, -24990, 50000, 25010).cut(Image.new("RGB", (50000, 20), "red"))
    assert max(crop.size) <= 4096 and crop.getpixel((0, 0)) == (128, 128, 128)
    assert (255, 0, 0) in {colour for _, colour in crop.getcolors()}
