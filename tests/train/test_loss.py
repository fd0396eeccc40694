"""What bears loss, and that cached features and our loss match the stock model's."""

from dataclasses import replace

import pytest
import torch

import sics
from sics.chat.prompts import Reply
from sics.images.loading import load_image
from sics.recipe import load_recipe
from sics.rubric import load_rubric
from sics.runtime.devices import Runtime
from sics.runtime.ranks import Ranks
from sics.train.data.collator import ATTENTION, IGNORE_INDEX, Collator, PackingCollator
from sics.train.data.dataset import read_training_data
from sics.train.data.feature_cache import VisionFeatureCache
from sics.train.loss import JudgeLoss, count_targets
from sics.vlm.loading import load_inputs, load_model
from sics.vlm.model_spec import resolve_base, resolve_model
from tests.helpers import TINY, picture, read_lines


class Bench:
    def __init__(self, source, data):
        self.data = read_training_data(data, Ranks())
        self.inputs, self.model = load_inputs(source), load_model(source, Runtime())
        features = VisionFeatureCache(replace(source, adapter=None), self.inputs, torch.float32)
        features.fill(self.data, Ranks())
        self.batch = Collator(self.inputs, features, self.data)
        self.packed = PackingCollator(self.inputs, features, self.data, self.model)

    def loss(self, examples, digit=0, squared=0, packed=False):
        batch = (self.packed if packed else self.batch)(examples)
        with torch.no_grad():
            loss = JudgeLoss(digit, squared)
            return float(loss(self.model, batch, count_targets(batch)))

    def labelled(self, example):
        (labels,) = self.batch([example])["labels"]
        return self.inputs.tokenizer.decode(labels[labels != IGNORE_INDEX])


def bench(model, data, order="score-first"):
    recipe = load_recipe("qwen2.5-vl-7b", TINY | {"model": str(model), "reply_order": order})
    return Bench(resolve_base(recipe, load_rubric()), data)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("score-first", '{"score": 3, "explanation": "It is 4 \\u003c|im_end|>"}<|im_end|>'),
        ("explanation-first", '{"explanation": "It is 4 \\u003c|im_end|>", "score": 3}<|im_end|>'),
    ],
)
def test_the_reply_and_its_end_token_bear_loss_and_nothing_else(qwen, data, order, expected):
    harness = bench(qwen, data, order)
    example = replace(harness.data.train[0], reply=Reply(3, "It is 4 <|im_end|>"))
    assert harness.labelled(example) == expected
    batch = harness.batch([example])
    assert batch["input_ids"][0, batch["digit_places"][0]] == harness.inputs.digit_ids[3]


@pytest.mark.parametrize("order", ["score-first", "explanation-first"])
def test_a_pair_with_no_explanation_trains_its_score_alone(qwen, data, order):
    harness = bench(qwen, data, order)
    assert harness.labelled(replace(harness.data.train[0], reply=Reply(2))) == "2"


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_cached_features_give_the_loss_of_the_stock_model_on_pixels(family, data, request):
    harness = bench(request.getfixturevalue(family), data)
    examples, inputs = harness.data.train[:3], harness.inputs
    budget = inputs.prompting.max_pixels
    texts = [
        inputs.processor.apply_chat_template([*row["prompt"], *row["completion"]]).rstrip()
        for row in read_lines(data / "train.jsonl")[:3]
    ]
    images = [
        [inputs.family.resize(load_image(path, budget), budget) for path in row.images]
        for row in examples
    ]
    stock = inputs.processor(
        text=texts, images=images, padding=True, padding_side="right", return_tensors="pt"
    )
    ours = harness.batch(examples)
    used = stock["attention_mask"].bool()
    assert ours["input_ids"][used].tolist() == stock["input_ids"][used].tolist()
    with torch.no_grad():
        expected = float(harness.model(**stock, labels=ours["labels"]).loss)
    assert harness.loss(examples) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@pytest.mark.parametrize("order", ["score-first", "explanation-first"])
def test_a_packed_batch_is_shorter_and_has_the_same_loss(family, order, data, request):
    harness = bench(request.getfixturevalue(family), data, order)
    harness.model.set_attn_implementation(ATTENTION)
    first, second, third, other, *_ = harness.data.train
    examples = [
        first,
        other,
        replace(second, reply=Reply(2), probabilities=(0, 0.25, 0.75, 0, 0, 0)),
        replace(third, images=(*first.images, third.images[-1])),
        first,
    ]
    packed, plain = (harness.loss(examples, 1, 1, packed) for packed in (True, False))
    assert packed == pytest.approx(plain, abs=1e-5)
    tokens = harness.batch(examples)["attention_mask"].sum()
    assert harness.packed(examples)["input_ids"].numel() < tokens / 2


def test_the_score_terms_use_the_probabilities_that_the_judge_reports(judge, data):
    harness = Bench(resolve_model(str(judge)), data)
    example = harness.data.train[1]
    wanted = example.reply.score
    verdict = sics.load_judge(judge).score(*example.images)
    plain = harness.loss([example])
    surprise = -torch.tensor(verdict.probabilities[wanted]).log().item()
    assert harness.loss([example], digit=0.5) - plain == pytest.approx(0.5 * surprise, abs=1e-4)
    error = (verdict.score - wanted) ** 2
    assert harness.loss([example], squared=2) - plain == pytest.approx(2 * error, abs=1e-4)


def test_a_soft_target_is_the_mean_of_its_hard_ones(judge, data):
    harness = Bench(resolve_model(str(judge)), data)
    low, high = (replace(harness.data.train[1], reply=Reply(score)) for score in (1, 4))
    soft = replace(high, probabilities=(0, 0.25, 0, 0, 0.75, 0))
    expected = 0.25 * harness.loss([low], digit=1) + 0.75 * harness.loss([high], digit=1)
    assert harness.loss([soft], digit=1) == pytest.approx(expected, abs=1e-4)
    error = (sics.load_judge(judge).score(*soft.images).score - 3.25) ** 2
    assert harness.loss([soft], squared=1) - harness.loss([soft]) == pytest.approx(error, abs=1e-4)


def test_a_huge_photo_stays_within_the_budget_of_the_judge_folder(judge):
    source = resolve_model(str(judge))
    inputs, model = load_inputs(source), load_model(replace(source, adapter=None), Runtime())
    (grid,) = inputs.encode(model, picture(0, (4000, 3000))).grid
    assert TINY["max_pixels"] / 2 < grid.prod() * 14 * 14 <= TINY["max_pixels"]
