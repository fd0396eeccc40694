import json
import shutil

import pytest
import torch
from peft import PeftModel
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModelForImageTextToText

import sics
from sics.data_prep.sft.build import build_dataset
from sics.images.fingerprints import FINGERPRINT_PIXELS
from sics.images.loading import load_image
from sics.judge_folder import ADAPTER_FILE, read_judge_info
from sics.subjects import subject_fingerprint
from sics.train.data.dataset import DecodedImages
from sics.vlm.processing import InputBuilder
from tests.helpers import losses, pair_rows, picture, rating, read_lines, write_rows


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_the_adapter_is_whole_has_moved_and_leaves_the_vision_tower(family, train, request):
    weights = load_file(train(model=str(request.getfixturevalue(family))) / ADAPTER_FILE)
    assert len(weights) == 2 * 7 * 2  # layers, projections, A and B
    assert all("language_model.layers" in key or "text_model.layers" in key for key in weights)
    assert all(value.abs().sum() > 0 for value in weights.values())


def test_the_folder_describes_itself_and_loads_in_plain_peft(judge, qwen, data):
    info = read_judge_info(judge)
    subjects = {row["subject"] for row in read_lines(data / "train.jsonl")}
    assert (info.base_model, info.label_sources) == (str(qwen), ["human"])
    assert set(info.fingerprints.subjects) == set(map(subject_fingerprint, subjects))
    assert len(info.fingerprints.images) == 4 * len(subjects)
    assert "explanations are unreliable" in (judge / "README.md").read_text()
    assert not [path for path in judge.iterdir() if path.suffix in (".bin", ".pt") or path.is_dir()]
    model = PeftModel.from_pretrained(AutoModelForImageTextToText.from_pretrained(qwen), judge)
    assert all(value.any() for name, value in model.named_parameters() if "lora_B" in name)


def test_it_learns_scores_that_only_the_images_tell_apart(train, tmp_path):
    rows = pair_rows(tmp_path, subjects=4, each=1)
    for row, score in zip(rows, [0, 5, 1, 4], strict=True):
        row["ratings"] = [rating(score)]
    pairs = write_rows(tmp_path / "pairs.jsonl", rows)
    build_dataset(pairs, tmp_path / "data", validation_share=0)
    judge = sics.load_judge(train(data=tmp_path / "data", max_steps=60, digit_weight=1))
    assert [row.level for row in sics.score_pairs(judge, sics.read_pairs(pairs))] == [0, 5, 1, 4]


def test_the_losses_do_not_depend_on_how_a_step_is_split(train):
    settings = {"digit_weight": 0.25, "squared_error_weight": 0.1, "max_grad_norm": 0}
    whole, split = (losses(train(batch_size=size, **settings)) for size in (4, 1))
    assert whole == pytest.approx(split, abs=1e-4)
    assert whole[-1] < whole[0]


def test_bf16_trains_close_to_fp32(train, judge):
    bf16_losses = losses(train(precision="bf16"))
    assert bf16_losses != losses(judge)
    assert bf16_losses == pytest.approx(losses(judge), rel=0.05)


def test_each_distinct_image_is_encoded_once(train, tmp_path, monkeypatch):
    monkeypatch.setenv("SICS_CACHE", str(tmp_path))
    seen, encode = [], InputBuilder.encode_prepared
    monkeypatch.setattr(
        InputBuilder, "encode_prepared", lambda *a: seen.extend(a[-1]) or encode(*a)
    )
    train(max_steps=7)
    assert len(seen) == 20
    train(seed=1)
    assert len(seen) == 20
    train(max_pixels=84 * 84)
    assert len(seen) == 40


def test_a_trained_folder_is_kept_unless_told_otherwise(train, judge, tmp_path):
    out = shutil.copytree(judge, tmp_path / "judge")
    before = (out / ADAPTER_FILE).stat().st_mtime_ns
    train(output_dir=out)
    with pytest.raises(sics.InputError, match=r"seed=0.*--overwrite"):
        train(output_dir=out, seed=1)
    assert (out / ADAPTER_FILE).stat().st_mtime_ns == before
    train(output_dir=out, seed=1, overwrite=True)
    assert read_judge_info(out).settings["seed"] == 1


@pytest.mark.parametrize("name", ["README.md", "checkpoints/last.pt", "checkpoints/step-1/a.pt"])
def test_a_folder_of_other_files_is_refused_and_left_alone(name, train, tmp_path):
    files = [tmp_path / name, tmp_path / "checkpoints/metrics.jsonl"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    with pytest.raises(sics.InputError, match="Choose another output folder"):
        train(output_dir=tmp_path)
    assert [file.read_text() for file in files] == ["mine", "mine"]


def test_a_failed_run_leaves_the_old_judge_whole(train, judge, tmp_path, monkeypatch):
    out = shutil.copytree(judge, tmp_path / "judge")
    monkeypatch.setattr("sics.train.loss.JudgeLoss.__call__", lambda *_: torch.tensor(torch.nan))
    with pytest.raises(sics.SicsError, match="the loss is nan at step 1"):
        train(output_dir=out, seed=1, overwrite=True)
    assert {p.name: p.read_bytes() for p in out.iterdir() if p.is_file()} == {
        p.name: p.read_bytes() for p in judge.iterdir()
    }


def test_an_over_long_example_is_refused_by_its_id(train):
    with pytest.raises(sics.InputError, match=r"train.jsonl:1: example 's\d-1' takes up to"):
        train(max_length=100)


def test_an_image_that_the_model_cannot_take_is_refused_by_its_row(train, tmp_path):
    rows = pair_rows(tmp_path)
    picture(0, (1093, 5)).save(tmp_path / rows[1]["generated"])
    build_dataset(write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data", validation_share=0)
    with pytest.raises(sics.InputError, match=r"train.jsonl:2: .*too thin"):
        train(data=tmp_path / "data")


def test_bad_examples_are_reported_together(train, data, tmp_path):
    rows = read_lines(data / "train.jsonl")
    for row in rows:
        row["images"] = [str(data / image) for image in row["images"]]
    rows[0]["prompt"][0]["content"][0]["text"] = "Are they alike?"
    rows[1]["completion"][0]["content"] = json.dumps({"score": 9})
    rows[2]["images"][1] = "gone.png"
    write_rows(tmp_path / "train.jsonl", rows)
    with pytest.raises(
        sics.InputError, match=r"(?s):1: the prompt.*:2: .*off the scale.*:3: .*gone"
    ):
        train(data=tmp_path)


def test_a_model_that_cannot_be_fetched_is_refused(train):
    with pytest.raises(sics.InputError, match=r"'nobody/nothing'.*cannot be fetched"):
        train(model="nobody/nothing")


def test_an_image_is_decoded_once_and_an_example_is_tokenised_once(
    train, siglip, tmp_path, monkeypatch
):
    monkeypatch.setenv("SICS_CACHE", str(tmp_path))
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda f, **k: opened.append(f) or open_image(f, **k))
    replies, tokenise = [], InputBuilder.whole_ids
    monkeypatch.setattr(InputBuilder, "whole_ids", lambda *a: replies.append(a[2]) or tokenise(*a))
    train(max_steps=12, lite_pairs=1)
    assert len(opened) == len(set(opened)) == 20
    explained = [reply for reply in replies if "explanation" in reply]
    assert len(explained) == len(set(explained)) > 10


@pytest.mark.parametrize("room", [0, 50_000, 2**30])
@pytest.mark.parametrize("name", ["small.jpg", "large.jpg", "large.png"])
def test_a_kept_image_has_the_pixels_that_scoring_loads(name, room, tmp_path, monkeypatch):
    monkeypatch.setattr("sics.train.data.dataset.MAX_BYTES", room)
    picture(1, (150, 120) if "small" in name else (900, 700)).save(path := tmp_path / name)
    decoded = DecodedImages([112 * 112, 512 * 512])
    assert decoded.decode(path) == load_image(path, FINGERPRINT_PIXELS)
    for budget in (112 * 112, 512 * 512):
        assert decoded.get(path, budget) == load_image(path, budget)
