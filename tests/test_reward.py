"""`sics.Reward`, and the copy flag that it depends on."""

import math
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import ImageOps

import sics
from tests import helpers
from tests.helpers import manual_code, textured

REFERENCE, OTHER = textured(0), textured(1)


class Corner(sics.Judge):
    """Reads the score from the generated image's first pixel, and records what it was shown."""

    identity = "corner"
    trained_for = sics.load_rubric().model_copy(update={"scale": (1, 5)})

    def __init__(self):
        self.pairs = []

    def judge_pair(self, pair, explain):
        self.pairs.append(pair)
        return pair.generated.getpixel((0, 0))[0]


def scoring(score, image):
    (image := image.copy()).putpixel((0, 0), (score, 0, 0))
    return image


def tensors(*images):
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255


IMAGES = [scoring(2, OTHER), scoring(5, ImageOps.mirror(REFERENCE)), scoring(4, OTHER)]


@pytest.mark.parametrize(
    ("options", "expected", "best"),
    [
        ({}, [0.25, 0, 0.75], 2),
        ({"copy_penalty": 0.125}, [0.25, 0.875, 0.75], 1),
        ({"copy_penalty": 0}, [0.25, 1, 0.75], 1),
    ],
)
def test_the_reward_is_the_share_of_the_scale_less_the_penalty(options, expected, best):
    reward = sics.Reward(Corner(), **options)
    rewards = reward(REFERENCE, IMAGES)
    assert (rewards.tolist(), rewards.dtype) == (expected, np.float32)
    assert reward.best([textured(2), REFERENCE], IMAGES) is IMAGES[best]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_give_a_float32_tensor_without_a_gradient(dtype):
    reward, images = sics.Reward(Corner()), tensors(*IMAGES).to(dtype).requires_grad_()
    for batch, expected in [(images, [0.25, 0, 0.75]), (images[0], [0.25]), (images[:0], [])]:
        rewards = reward(tensors(REFERENCE), batch)
        assert (rewards.tolist(), rewards.dtype) == (expected, torch.float32)
        assert not rewards.requires_grad
    assert torch.equal(reward.best(REFERENCE, images), images[2])


def test_references_and_prompts_are_shared_or_one_per_image():
    class Reading(Corner):
        reads_prompt = True

    reward = sics.Reward(judge := Reading())
    rewards = reward(tensors(OTHER, OTHER, REFERENCE), IMAGES, prompts=["a", "b", "c"])
    assert rewards.tolist() == [-0.75, 1, 0.75]
    assert reward([[OTHER, REFERENCE]], IMAGES, prompts="dog").tolist() == [-0.75, 0, -0.25]
    seen = [(len(pair.references), pair.prompt) for pair in judge.pairs]
    assert seen == [(1, "a"), (1, "b"), (1, "c"), *[(2, "dog")] * 3]
    with pytest.raises(sics.InputError, match="2 references for 3 images"):
        reward([OTHER, REFERENCE], IMAGES)


def test_prompts_that_the_judge_would_ignore_are_refused():
    reward = sics.Reward(Corner())
    with pytest.raises(sics.InputError, match="Corner does not read prompts"):
        reward(REFERENCE, IMAGES, prompts="dog")
    with pytest.raises(sics.InputError, match="does not read prompts"):
        reward.best(REFERENCE, IMAGES, prompt="dog")


def test_the_penalty_follows_the_copy_score_or_the_flag_of_a_stored_row_without_one():
    rows = [{"copy_score": 0.25}, {"is_copy": True}, {}, {"copy_score": "another tool's"}]
    verdicts = [sics.Verdict(score=5, **row) for row in rows]
    assert list(map(sics.Reward(Corner()).of, verdicts)) == [0.75, 0, 1, 1]


def test_an_image_without_a_score_raises_unless_it_has_a_stated_reward():
    images = tensors(*IMAGES)
    images[2] = math.nan
    with pytest.raises(sics.PairError, match="contains NaN"):
        sics.Reward(Corner())(REFERENCE, images)
    assert sics.Reward(Corner(), unscored=-2)(REFERENCE, images).tolist() == [0.25, 0, -2]
    skipping = sics.Reward(Corner(), unscored=math.nan)
    assert torch.equal(skipping.best(REFERENCE, images), images[0])
    with pytest.raises(sics.InputError, match="no image"):
        skipping.best(REFERENCE, images[2:])


@pytest.mark.parametrize("penalty", [-1, math.nan, math.inf])
def test_a_penalty_that_is_negative_or_not_finite_is_refused(penalty):
    with pytest.raises(sics.InputError, match="copy_penalty"):
        sics.Reward(Corner(), copy_penalty=penalty)


def test_a_score_without_a_scale_is_limited_to_0_to_1():
    (judge := Corner()).trained_for = None
    verdicts = [sics.Verdict(score=score) for score in (-0.2, 0.5, 1.001)]
    assert list(map(sics.Reward(judge).of, verdicts)) == [0, 0.5, 1]


def test_new_and_cached_verdicts_flag_copies_and_write_the_flag_only_if_true(tmp_path, monkeypatch):
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    REFERENCE.save(reference := tmp_path / "ref.png")
    pairs = []
    for index, image in enumerate(IMAGES):
        image.save(path := tmp_path / f"{index}.png")
        pairs.append(sics.Pair(id=index, reference=reference, generated=path))
    for calls in (3, 0):
        rows = sics.score_pairs(judge := Corner(), pairs)
        assert [row.model_dump().get("is_copy") for row in rows] == [None, True, None]
        assert [row.model_dump()["copy_score"] for row in rows] == [0, 1, 0]
        assert (len(judge.pairs), rows[1].score) == (calls, 5)


def test_a_marked_reference_is_compared_both_whole_and_cut():
    left, right = (0, 0, 64, 96), (64, 0, 128, 96)
    subjects = [sics.Reference(REFERENCE, box, name=str(box)) for box in (left, right)]
    images = [REFERENCE, REFERENCE.crop(right), OTHER]
    verdicts = Corner().score_batch((subjects, image) for image in images)
    assert [verdict.is_copy for verdict in verdicts] == [True, True, False]


def test_the_manuals_examples_run_on_lite(siglip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    REFERENCE.save("ref.png")
    names = {"images": (images := tensors(REFERENCE, OTHER))}
    exec(manual_code("python-api.md", "reward.best"), names)
    first = names["rewards"].tolist()
    assert first[0] <= 0 <= first[1] and torch.equal(names["image"], images[1])
    exec(manual_code("python-api.md", "reward.of"), names)
    assert (names["rewards"], names["copies"]) == (pytest.approx(first, abs=1e-5), 1)
    assert '"is_copy": true' in helpers.sics("score", "ref.png", "ref.png").stdout


def test_the_manuals_training_loops_run_on_lite(siglip):
    exec(manual_code("python-api.md", "def sics_score"), names := {})
    score = names["sics_score"](torch.device("cpu"))
    batch = tensors(REFERENCE, OTHER).bfloat16(), ["a dog"] * 2, [{"reference": REFERENCE}] * 2
    with ThreadPoolExecutor(2) as threads:  # as Flow-GRPO calls it
        (first, details), (second, _) = threads.map(lambda _: score(*batch), range(2))
    assert first[0] <= 0 <= first[1] and torch.equal(first, second) and details == {}

    exec(manual_code("python-api.md", "def log_identity"), names)
    names["log_identity"](accelerator := Mock(), [textured(2), REFERENCE], [REFERENCE, OTHER], 7)
    figures = {"validation/identity": pytest.approx(2.5, abs=2.5), "validation/copy_score": 0.5}
    accelerator.log.assert_called_once_with(figures, step=7)


def test_scores_past_the_assumed_scale_are_refused_and_not_clipped():
    class Five(sics.Judge):
        def judge_batch(self, pairs, explain):
            return [3.5] * len(pairs)

    assert Five().score(REFERENCE, OTHER).score == 3.5
    with pytest.raises(sics.InputError, match="trained_for"):
        sics.Reward(Five())(REFERENCE, [OTHER])


def test_every_named_subject_is_checked_for_copying_and_a_flat_list_is_refused():
    duck, dog = sics.Reference(REFERENCE, name="duck"), sics.Reference(OTHER, name="dog")
    reward, images = sics.Reward(Corner()), [scoring(5, OTHER), scoring(5, REFERENCE)]
    assert reward([[duck, dog]], images).tolist() == [0, 0]
    assert reward([[duck], [dog]], images).tolist() == [1, 1]
    with pytest.raises(sics.InputError, match=r"nest them as \[\[a, b\]\]"):
        reward([duck, dog], images)
