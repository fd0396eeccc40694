import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import sics
from sics.chat.prompts import assistant, build_messages
from sics.chat.protocol import ChatRequest
from sics.images.loading import load_image
from sics.judge_folder import ADAPTER_FILE
from sics.rubric import load_rubric
from sics.runtime.devices import Runtime
from sics.vlm.engine import Engine
from sics.vlm.model_spec import resolve_model
from tests.helpers import picture

MIXED = [(picture(i), picture(i + 9, (56 * i, 84))) for i in range(1, 4)]


def stock(folder, images):
    """Plain transformers' model, tokenizer, and inputs up to the digit."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    messages = [*build_messages(load_rubric(), "score-first", 1), assistant('{"score": ')]
    text = processor.apply_chat_template(messages, continue_final_message=True)
    tile = {"do_image_splitting": False, "size": {"longest_edge": 64}}
    settings = tile if folder.name == "smolvlm" else {}
    inputs = processor(text=[text], images=[images], return_tensors="pt", **settings)
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    return model, processor.tokenizer, inputs


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_each_reply_of_a_batch_is_what_stock_generate_writes_alone(family, request):
    folder, first = request.getfixturevalue(family), picture(1, (112, 56))
    pairs = [[first, picture(2, (56, 84))], [picture(3, (56, 56)), first], [first, first]]
    messages = build_messages(load_rubric(), "score-first", 1)
    asks = [
        ChatRequest(messages, images, length, prefill='{"score": ')
        for images, length in zip(pairs, [3, 12, 8], strict=True)
    ]
    replies = Engine.load(resolve_model(str(folder)), Runtime()).complete(asks)
    for ask, reply in zip(asks, replies, strict=True):
        model, _, inputs = stock(folder, ask.images)
        logits = model.generate(
            **inputs,
            max_new_tokens=ask.max_tokens,
            repetition_penalty=1,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits
        expected = torch.cat(logits).log_softmax(-1).amax(-1).tolist()
        assert [token.logprob for token in reply.tokens] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_a_verdict_is_the_stock_models_odds_of_the_digits(family, request, any_digit_share):
    folder = request.getfixturevalue(family)
    images = [picture(1, (112, 56)), picture(2, (56, 84))]
    model, tokenizer, inputs = stock(folder, images)
    with torch.no_grad():
        logits = model(**inputs).logits
    odds = logits[0, -1, tokenizer.convert_tokens_to_ids(list("012345"))].softmax(-1)

    verdict = sics.load_judge(folder).score(*images)
    assert verdict.probabilities == pytest.approx(odds.tolist(), abs=1e-5)
    assert verdict.score == pytest.approx(float(odds @ torch.arange(6.0)), abs=1e-4)
    assert (verdict.level, verdict.method) == (int(odds.argmax()), "logprobs")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["judge", "explaining_judge", "smolvlm"])
def test_a_pair_scores_the_same_alone_and_among_other_sizes(name, request, any_digit_share):
    judge = sics.load_judge(request.getfixturevalue(name))
    together = [verdict.score for verdict in judge.score_batch(MIXED)]
    assert together == pytest.approx([judge.score(*pair).score for pair in MIXED], abs=1e-4)
    assert len(set(together)) == len(MIXED)


@pytest.mark.slow
def test_the_explanation_comes_on_request_or_when_it_is_first(judge, explaining_judge):
    scorer = sics.load_judge(judge)
    plain, explained = scorer.score(*MIXED[0]), scorer.score(*MIXED[0], explain=True)
    assert plain.explanation is None
    assert isinstance(explained.explanation, str)
    assert explained.score == plain.score
    assert sics.load_judge(explaining_judge).score(*MIXED[0]).explanation.startswith("Much alike")


@pytest.mark.slow
def test_a_bad_pair_is_an_error_on_its_row_alone(judge, tmp_path):
    good = picture(1)
    verdicts = sics.load_judge(judge).score_batch(
        [
            (good, tmp_path / "gone.png"),
            (good, picture(2, (332, 27))),
            (good, picture(2, (1093, 5))),
            (None, good),
            ([good, picture(3)], good),
        ]
    )
    assert [verdict.score is None for verdict in verdicts] == [True, False, True, True, False]
    assert [verdict.error is None for verdict in verdicts] == [False, True, False, False, True]


@pytest.mark.slow
def test_an_adapter_that_binds_to_nothing_is_refused(judge, tmp_path):
    copy = shutil.copytree(judge, tmp_path / "judge")
    weights = load_file(judge / ADAPTER_FILE)
    save_file({k.replace("layers", "blocks"): v for k, v in weights.items()}, copy / ADAPTER_FILE)
    with pytest.raises(sics.InputError, match="missing adapter keys"):
        sics.load_judge(copy)


@pytest.mark.slow
def test_a_folder_from_a_later_release_says_to_upgrade(judge, tmp_path):
    copy = shutil.copytree(judge, tmp_path / "judge")
    (copy / "judge.json").write_text('{"format_version": 99}')
    with pytest.raises(sics.InputError, match="Upgrade"):
        sics.load_judge(copy)


def test_dinov2_is_the_cosine_of_class_tokens(dinov2):
    images = [load_image(image, 10**6) for image in MIXED[0]]
    pixels = transformers.AutoImageProcessor.from_pretrained(dinov2)(images, return_tensors="pt")
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(dinov2)(**pixels).last_hidden_state[:, 0]
    expected = float(torch.cosine_similarity(*tokens, dim=0))
    assert sics.load_judge("dinov2").score(*images).score == pytest.approx(expected, abs=1e-5)
    assert expected < 0.9999


def test_an_unknown_judge_lists_the_kinds():
    with pytest.raises(sics.InputError, match="a baseline: dinov2"):
        sics.load_judge("dino2")
