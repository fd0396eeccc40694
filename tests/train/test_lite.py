"""The lite student on tiny encoders, and the pairings that it rates for a larger judge."""

import json
import math
import shutil
from dataclasses import replace

import openai
import pytest
import torch
from PIL import Image
from pytest import approx

from sics import InputError, load_judge, load_rubric, score_pairs
from sics.data_prep.sft.build import build_dataset
from sics.lite.config import load_lite_config, read_lite_info
from sics.recipe import load_recipe, parse_changes
from sics.runtime.ranks import Ranks
from sics.statistics import correlate
from sics.train.data.dataset import read_training_data
from sics.train.data.sampler import BatchPlan, GlobalBatchSampler
from sics.train.job import TrainingJob
from sics.train.lite.pseudo_labels import pseudo_labelled_pairs
from sics.train.lite.train import train_lite
from tests.eval.bench.runs import bench, custom_suite, outputs
from tests.helpers import (
    adapter_distance,
    blends,
    losses,
    picture,
    read_lines,
    served,
    sics,
)
from tests.serve.calls import inline, showing

pytestmark = pytest.mark.slow

SETTINGS = "directions=4", "folds=2", "edited_photos=6"


@pytest.fixture(scope="module")
def lite(siglip, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lite")
    build_dataset(blends(folder / "train", range(6)), folder / "data")
    blends(folder / "test", range(50, 53))
    result = sics("train", "lite", "data=data", "output_dir=mine", *SETTINGS, cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "only 6 subjects" in result.stderr
    return folder / "mine"


def test_it_learns_what_carries_over_to_new_subjects_and_its_card_says_from_what(lite):
    rows = score_pairs(load_judge(lite), lite.parent / "test/pairs.jsonl")
    assert correlate([row.score for row in rows], [*range(6)] * 3).kendall > 0.5
    for row in rows:
        assert sum(row.probabilities) == approx(1) and min(row.probabilities) >= 0
        assert row.score == approx(sum(n * p for n, p in enumerate(row.probabilities)))
    card = (lite / "README.md").read_text()
    assert "36 model-labelled pairs of 6 subjects" in card and "with people is unmeasured" in card


def test_a_folder_is_trained_again_only_when_that_is_asked_for(lite, tmp_path):
    shutil.copytree(lite, out := tmp_path / "copy")
    settings = {"data": lite.parent / "data", "output_dir": out}
    settings |= parse_changes(SETTINGS)
    written = (out / "head.safetensors").stat().st_mtime_ns
    train_lite(load_lite_config(settings))
    with pytest.raises(InputError, match="--overwrite"):
        train_lite(other := load_lite_config(settings | {"directions": 2}))
    assert (out / "head.safetensors").stat().st_mtime_ns == written
    train_lite(other, overwrite=True)
    assert load_judge(out).identity != load_judge(lite).identity


def test_with_no_judge_named_it_scores_and_explains_with_a_picture(lite, tmp_path):
    images = [lite.parent / "test" / name for name in ("50.png", "50-5.png", "50-0.png")]
    result = sics("score", *images, "--explain", cwd=tmp_path)
    same, other = map(json.loads, result.stdout.splitlines())
    assert same["judge"] == "lite@3" and "reference" in other["explanation"]
    assert same["score"] > other["score"]
    assert Image.open(tmp_path / same["picture"]).size == (976, 368)


@pytest.mark.parametrize("content", ['{"kind": "vlm"}', "not JSON"])
def test_another_judge_is_replaced_only_on_request(content, lite, tmp_path):
    theirs = {"judge.json": content, "adapter_model.safetensors": "weights", "notes.txt": "mine"}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    settings = parse_changes(SETTINGS) | {"data": lite.parent / "data", "output_dir": tmp_path}
    with pytest.raises(InputError, match=r"add --overwrite\.$"):
        train_lite(config := load_lite_config(settings))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == theirs
    train_lite(config, overwrite=True)
    assert read_lite_info(tmp_path).digest == read_lite_info(lite).digest
    assert (tmp_path / "notes.txt").exists()
    assert (tmp_path / "adapter_model.safetensors").exists() == (content == "not JSON")


@pytest.fixture(scope="module")
def lite_url(lite, warm_sics):
    with served(*warm_sics, "serve", lite) as url:
        yield url


def test_served_it_gives_the_same_verdict_and_picture(lite, lite_url):
    pair = picture(1), picture(2)
    local = load_judge(lite).score(*pair, explain=True)
    remote = load_judge(lite_url).score(*pair, explain=True)
    assert remote.probabilities == approx(local.probabilities, abs=1e-4)
    assert (remote.picture, remote.explanation) == (local.picture, local.explanation)
    assert remote.method == "ordinal"


def test_the_chat_route_gives_an_openai_client_its_score_and_digit_probabilities(lite, lite_url):
    pair = picture(1), picture(2)
    local = load_judge(lite).score(*pair)
    with openai.OpenAI(base_url=lite_url, api_key="none", max_retries=0) as client:
        (model,) = client.models.list().data
        (reply,) = client.chat.completions.create(
            model=model.id, messages=showing(*map(inline, pair)), logprobs=True, top_logprobs=6
        ).choices
    (digit,) = [token for token in reply.logprobs.content if token.token.isdigit()]
    probabilities = {top.token: math.exp(top.logprob) for top in digit.top_logprobs}
    assert probabilities == approx(dict(zip("012345", local.probabilities, strict=True)), abs=1e-4)
    assert digit.token == max(probabilities, key=probabilities.get)
    assert (
        json.loads(reply.message.content) == {"score": local.level} == {"score": int(digit.token)}
    )


def test_label_align_and_bench_take_it(lite, tmp_path):
    pairs = lite.parent / "test/pairs.jsonl"
    sics("data", "label", pairs, f"--judge={lite}", f"--out={tmp_path}/labelled.jsonl")
    assert read_lines(tmp_path / "labelled.jsonl")[0]["ratings"][1]["rater"] == "mine"
    seen = sics("align", lite.parent / "train/pairs.jsonl", f"--judge={lite}", f"--out={tmp_path}")
    assert seen.returncode == 0, seen.stderr
    assert "mine" in json.loads((tmp_path / "alignment.json").read_text())["overlap"]
    flags = [f"--outputs={outputs(tmp_path / 'm', [[1, 2]] * 4)}", f"--judge={lite}"]
    bench("custom", custom_suite(tmp_path / "suite"), tmp_path / "out", *flags)
    assert "Where the two subjects differ" in (tmp_path / "out/report.html").read_text()


def test_pairings_come_from_training_images_alone_with_soft_labels(lite):
    data = read_training_data(lite.parent / "data", Ranks())
    recipe = load_recipe("smolvlm-cpu", {"lite_pairs": 2, "epochs": 2})
    pairings = pseudo_labelled_pairs(TrainingJob(recipe, None, data, lite, Ranks(), None), data)
    assert len(pairings) == 4 * len(data.train) and data.validation
    trained = {image for item in data.train for image in item.images}
    assert {image for item in pairings for image in item.images} <= trained
    scores = {True: [], False: []}
    for item in pairings:
        same_subject = len({image.stem.partition("-")[0] for image in item.images}) == 1
        scores[same_subject].append(torch.tensor(item.probabilities) @ torch.arange(6.0))
    assert torch.stack(scores[True]).mean() > torch.stack(scores[False]).mean() + 1


def test_people_and_edited_copies_get_no_pseudo_labels(lite, monkeypatch, tmp_path):
    data = read_training_data(lite.parent / "data", Ranks())
    low = next(item for item in data.train if item.reply.score < 5)
    data.prints[copy := shutil.copy(low.images[-1], tmp_path / "copy.png")] = data.prints[
        low.images[-1]
    ]

    data.train.append(replace(low, images=(low.images[0], copy), constructed=True))
    job = TrainingJob(
        load_recipe("smolvlm-cpu", {"lite_pairs": 8}), None, data, lite, Ranks(), None
    )
    assert copy not in {path for item in pseudo_labelled_pairs(job, data) for path in item.images}
    monkeypatch.setattr("sics.train.lite.pseudo_labels.shows_person", lambda *_: True)
    assert pseudo_labelled_pairs(job, data) == data.train * 8


def test_an_epoch_has_each_example_its_own_pairings_and_references_side_by_side():
    settings = {"lite_pairs": 1, "epochs": 2, "global_batch_size": 8, "group_size": 4}
    recipe = load_recipe("smolvlm-cpu", settings)
    references = [index // 4 for index in range(48)]
    for epoch in range(2):
        batches = list(
            GlobalBatchSampler(BatchPlan(recipe, 16, 1), 0, lambda e=epoch: 4 * e, references)
        )
        pairings = range(16 + 16 * epoch, 32 + 16 * epoch)
        assert sorted(index for batch in batches for index in batch) == [*range(16), *pairings]
        assert {len({references[index] for index in batch}) for batch in batches} == {1}


def test_a_packed_training_with_pairings_learns_the_same_in_any_passes(train, siglip):
    settings = {"lite_pairs": 1, "group_size": 2, "digit_weight": 1}
    whole, parts = train(**settings), train(**settings, batch_size=2)
    assert losses(parts) == approx(losses(whole), abs=1e-4)
    assert adapter_distance(whole, train(**settings | {"lite_pairs": 0})) > 1e-3


def test_a_share_of_the_data_with_no_explanations(data):
    whole = read_training_data(data, Ranks())
    part = whole.as_used_by(load_recipe("smolvlm-cpu", {"data_share": 0.25, "explanations": False}))
    assert len(part.train) == 3 and part.validation == whole.validation
    assert {item.reply.explanation for item in part.train} == {None}


def test_another_rubric_gets_edited_copies_only_on_request(lite, tmp_path):
    rubric = tmp_path / "style.yaml"
    rubric.write_text(json.dumps(load_rubric().model_dump() | {"name": "style", "text": "Style?"}))
    build_dataset(blends(tmp_path / "pairs", range(2)), tmp_path / "data", rubric=rubric)

    def edited_photos(out, **settings):
        settings |= {"data": tmp_path / "data", "output_dir": tmp_path / out, "directions": 2}
        return read_lite_info(train_lite(load_lite_config(settings))).settings["edited_photos"]

    assert (edited_photos("default"), edited_photos("asked", edited_photos=400)) == (0, 400)


def test_a_version_2_judge_stays_finished_and_can_be_continued(lite, tmp_path):
    settings = parse_changes(SETTINGS) | {
        "data": lite.parent / "data",
        "output_dir": tmp_path / "a",
    }
    old = train_lite(load_lite_config(settings | {"version": 2}))
    written = (old / "head.safetensors").stat().st_mtime_ns
    train_lite(load_lite_config(settings))
    assert (old / "head.safetensors").stat().st_mtime_ns == written
    for start, version in (str(old), 2), ("lite", 3):
        more = settings | {"init_from": start, "output_dir": tmp_path / str(version)}
        info = read_lite_info(folder := train_lite(load_lite_config(more)))
        assert (info.version, info.checks_identity) == (version, version == 3)
        assert load_judge(folder).score(picture(1), picture(2)).score is not None
