"""Judges that read the prompt, give several dimensions, score to 10, or know several rubrics."""

import json
import shlex
from dataclasses import replace

import pytest
import torch

import sics
from sics.chat.prompts import Reply, build_messages
from sics.judge_folder import read_judge_info
from sics.train.data.collator import ATTENTION
from sics.vlm.model_spec import resolve_model
from tests.helpers import losses, picture, read_lines, validations, write_rows
from tests.helpers import sics as command
from tests.rubrics import PROMPT, write_suite_pairs
from tests.stock import Stock
from tests.train.test_loss import Bench

IMAGES = [picture(1, (112, 56)), picture(2, (56, 84))]


def with_levels(example, identity, prompt, explanation="So."):
    return replace(
        example, reply=Reply(5, explanation, (("identity", identity), ("prompt", prompt)))
    )


def test_the_judge_records_its_rubrics_and_validates_each_dimension(suite_judge):
    info = read_judge_info(suite_judge)
    assert [rubric.name for rubric in info.learned] == ["both", "alone"]
    assert len(info.training.validations[-1].kendalls) == 3
    assert losses(suite_judge)[-1] < 0.8 * losses(suite_judge)[0] and validations(suite_judge)
    verdict = sics.load_judge(suite_judge, rubric="alone").score(None, IMAGES[0], prompt="a dog")
    assert (len(verdict.probabilities), verdict.dimensions) == (5, None)
    with pytest.raises(sics.InputError, match="both, alone"):
        sics.load_judge(suite_judge, rubric="sics")


def test_the_cards_command_gives_the_judge_the_prompt(suite_judge, tmp_path):
    for image, name in zip(IMAGES, ("REFERENCE", "GENERATED"), strict=True):
        image.save(tmp_path / name, "PNG")
    (tmp_path / "THIS_FOLDER").symlink_to(suite_judge)
    card = (suite_judge / "README.md").read_text().splitlines()
    _, *words = shlex.split(next(line for line in card if line.startswith("sics score")))
    row = json.loads(command(*words, cwd=tmp_path).stdout)
    expected = sics.load_judge(suite_judge).score(*IMAGES, prompt="TEXT")
    assert row["dimensions"] == pytest.approx(expected.dimensions, abs=1e-3)
    assert "of its row" in command("score", "--pairs=p.jsonl", "--prompt=a").stderr


def test_each_dimension_has_the_stock_models_odds_of_1_to_10(suite_judge):
    judge, stock = sics.load_judge(suite_judge), Stock(suite_judge)
    verdict = judge.score(*IMAGES, prompt=PROMPT)
    messages, opening = build_messages(judge.rubric, "score-first", 1, PROMPT), "{"
    for name in ("identity", "prompt"):
        opening += f'"{name}": '
        one, *middle = stock.odds(messages, IMAGES, opening, "123456789")
        ends, goes_on = stock.odds(messages, IMAGES, f"{opening}1", ",0")
        expected = [one * ends, *middle, one * goes_on]
        assert verdict.dimension_probabilities[name] == pytest.approx(expected, abs=1e-4)
        score = sum(level * p for level, p in enumerate(expected, start=1))
        assert verdict.dimensions[name] == pytest.approx(score, abs=1e-3)
        opening += f"{1 + expected.index(max(expected))}, "
    assert verdict.score == pytest.approx(sum(verdict.dimensions.values()) / 2)
    assert judge.score(*IMAGES, prompt="a cat").score != pytest.approx(verdict.score, abs=1e-4)


def test_a_prompt_that_spells_special_tokens_stays_text(suite_judge, suite_data):
    harness = Bench(resolve_model(str(suite_judge)), suite_data)
    example, tokenizer = harness.data.train[0], harness.inputs.tokenizer

    def special(prompt):
        ids = harness.batch([replace(example, prompt=prompt)])["input_ids"][0].tolist()
        return [token for token in ids if token in tokenizer.all_special_ids]

    assert PROMPT in example.prompt and special(example.prompt) == special("a dog")


@pytest.mark.parametrize("second", [1, 10, 4])
def test_the_score_terms_use_the_probabilities_of_each_dimension(suite_judge, suite_data, second):
    harness = Bench(resolve_model(str(suite_judge)), suite_data)
    example = next(item for item in harness.data.train if item.reply.dimensions)
    verdict = sics.load_judge(suite_judge).score(*example.images, prompt=example.prompt)
    odds, scores = verdict.dimension_probabilities, verdict.dimensions
    first = 1 + odds["identity"].index(max(odds["identity"]))
    example = with_levels(example, first, second)
    plain = harness.loss([example])
    wanted = torch.tensor([odds["identity"][first - 1], odds["prompt"][second - 1]])
    assert harness.loss([example], digit=1) - plain == pytest.approx(
        -float(wanted.log().mean()), abs=1e-4
    )
    error = ((scores["identity"] - first) ** 2 + (scores["prompt"] - second) ** 2) / 2
    assert harness.loss([example], squared=1) - plain == pytest.approx(error, abs=1e-3)


def test_a_soft_target_between_1_and_10_is_the_mean_of_its_hard_ones(suite_judge, suite_data):
    harness = Bench(resolve_model(str(suite_judge)), suite_data)
    example = next(item for item in harness.data.train if item.reply.dimensions)
    low, high = (with_levels(example, 7, level, None) for level in (1, 10))
    seven, between = torch.eye(10)[6].tolist(), [0.25, *[0] * 8, 0.75]
    soft = replace(high, dimension_probabilities=(tuple(seven), tuple(between)))

    def term(item):
        return harness.loss([item], digit=1) - harness.loss([item])

    assert term(soft) == pytest.approx(0.25 * term(low) + 0.75 * term(high), abs=1e-4)


@pytest.mark.parametrize("order", ["score-first", "explanation-first"])
def test_a_packed_batch_of_mixed_rubrics_has_the_same_loss(suite_judge, suite_data, order):
    source = resolve_model(str(suite_judge))
    prompting = source.prompting.model_copy(update={"reply_order": order})
    harness = Bench(replace(source, prompting=prompting), suite_data)
    harness.model.set_attn_implementation(ATTENTION)
    examples = harness.data.train[:7]
    examples.append(with_levels(next(e for e in examples if e.reply.dimensions), 10, 1, None))
    assert {item.rubric.name for item in examples} == {"both", "alone"}
    packed, plain = (harness.loss(examples, 1, 1, packed) for packed in (True, False))
    assert packed == pytest.approx(plain, abs=1e-4)


def test_the_plain_path_learns_dimensions_too(train, gemma3, suite_data):
    settings = {"reply_order": "explanation-first", "digit_weight": 0.5, "max_steps": 8}
    folder = train(model=str(gemma3), data=suite_data, **settings)
    assert losses(folder)[-1] < 0.9 * losses(folder)[0]
    verdict = sics.load_judge(folder).score(*IMAGES, prompt=PROMPT)
    assert [len(odds) for odds in verdict.dimension_probabilities.values()] == [10, 10]


def test_votes_on_each_dimension_become_soft_targets(tmp_path):
    pairs, rubrics = write_suite_pairs(tmp_path)
    rows = read_lines(pairs)
    for rating in (row["ratings"] for row in rows if row["reference"]):
        rating[0] |= {"score": 5.5, "dimensions": {"identity": 10, "prompt": 1}}
        rating.append(rating[0] | {"rater": "b", "dimensions": {"identity": 8, "prompt": 3}})
    flags = [*(f"--rubric={rubric}" for rubric in rubrics), f"--out={tmp_path}/out"]
    assert command("data", "check", write_rows(pairs, rows), *flags).returncode == 0
    assert command("data", "build", pairs, *flags, "--soft-targets").returncode == 0
    example = next(e for e in read_lines(tmp_path / "out/train.jsonl") if e["rubric"] == "both")
    assert example["dimension_probabilities"] == {
        "identity": [0, 0, 0, 0, 0, 0, 0, 0.5, 0, 0.5],
        "prompt": [0.5, 0, 0.5, 0, 0, 0, 0, 0, 0, 0],
    }


def test_another_trainers_predictions_of_the_sharegpt_test_split_are_aligned(suite_data, tmp_path):
    replies = [
        r["conversations"][-1]["value"] for r in read_lines(suite_data / "test.sharegpt.jsonl")
    ]
    predictions = write_rows(tmp_path / "p.jsonl", [{"predict": r, "label": r} for r in replies])
    rubrics = list(suite_data.parent.glob("*.yaml"))
    report = sics.align(
        suite_data / "test.jsonl", tmp_path / "out", scores={"p": predictions}, rubric=rubrics
    )
    assert report.rubrics["alone"].judges["p"].kendall == pytest.approx(1)
    dimensions = report.rubrics["both"].judges["p"].dimensions
    assert [each.kendall for each in dimensions.values()] == pytest.approx([1, 1])
