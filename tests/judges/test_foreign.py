"""Judges that were trained elsewhere are read rightly, or not at all."""

import json
import math
import shutil

import pytest
from safetensors.torch import load_file, save_file

import sics
from sics.chat.protocol import Completion, Token
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE
from sics.judges import conversation
from sics.rubric import Prompting
from sics.vlm.engine import Engine
from tests.endpoint import in_turn, says
from tests.helpers import picture, served
from tests.helpers import sics as command
from tests.tiny import old_name

PAIR = picture(1), picture(2)
PROJECTIONS = "q_proj|k_proj|v_proj|o_proj|gate_proj|up_proj|down_proj"
VERBATIM = """name: theirs
verbatim: true
text: "<image><image>Is it <prompt>? Answer with one number."
scale: [0, 5]
"""


def rewritten(judge, folder, rename=str, **config):
    shutil.copytree(judge, folder)
    save_file(
        {rename(k): v for k, v in load_file(judge / ADAPTER_FILE).items()}, folder / ADAPTER_FILE
    )
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "targets",
    [
        f"^(?!.*visual).*(?:{PROJECTIONS}).*",
        rf"model\.layers\.\d+\.\w+\.({PROJECTIONS})",
        [f"model.layers.{n}.mlp.up_proj" for n in (0, 1)],
    ],
)
def test_an_adapter_with_the_old_key_names_gives_the_same_scores(judge, tmp_path, targets):
    old = rewritten(judge, tmp_path / "old", old_name, target_modules=targets)
    assert not any("language_model" in key for key in load_file(old / ADAPTER_FILE))
    expected = sics.load_judge(judge).score(*PAIR).probabilities
    assert sics.load_judge(old).score(*PAIR).probabilities == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
def test_adapter_weights_that_have_no_layer_are_an_error(judge, tmp_path):
    copy = rewritten(judge, tmp_path / "copy", target_modules=["q_proj"])
    with pytest.raises(sics.InputError, match="unexpected adapter keys"):
        sics.load_judge(copy)


def answers(share, reply):
    """The requests and the verdict, for a model whose digits hold this share of the probability."""
    prompting = Prompting(rubric=sics.load_rubric(), verify_format=True)
    odds = [(digit, math.log(share / 6)) for digit in "012345"] + [("The", math.log(1 - share))]
    talk = conversation.converse(prompting, sics.JudgeInput(PAIR), explain=False)
    step = next(talk)
    while not isinstance(step, sics.Verdict):
        tokens = [Token("The", 0, odds)] if step.prefill else []
        step = conversation.advance(talk, Completion(text=reply, tokens=tokens))
    return step


@pytest.mark.parametrize("reply", ["4", "**Score: 4**", 'It is close. {"score": 4}'])
def test_where_the_digits_hold_under_half_the_reply_is_generated_and_parsed(reply):
    assert (answers(0.49, reply).score, answers(0.49, reply).method) == (4, "parsed")
    assert answers(0.51, reply).score == pytest.approx(2.5)


@pytest.mark.slow
def test_a_model_that_writes_no_score_gets_none_locally_and_served(qwen, warm_sics, monkeypatch):
    monkeypatch.setattr(conversation, "MAX_REPLY_TOKENS", 8)
    (local,) = sics.load_judge(qwen).score_batch([PAIR])
    assert local.score is None and "no JSON object with a score" in local.error
    with served(*warm_sics, "serve", qwen) as url:
        (remote,) = sics.load_judge(url, max_tokens=8).score_batch([PAIR])
    assert remote.score is None and "cut off" in remote.error


@pytest.mark.slow
def test_an_adapter_needs_no_judge_json(judge, tmp_path, any_digit_share):
    (rewritten(judge, tmp_path / "copy") / JUDGE_FILE).unlink()
    small = [image.resize((56, 56)) for image in PAIR]
    expected, found = (sics.load_judge(each).score(*small) for each in (judge, tmp_path / "copy"))
    assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)


def test_a_verbatim_rubric_is_sent_as_it_is_written(mock, tmp_path):
    (rubric := tmp_path / "theirs.yaml").write_text(VERBATIM)
    asked = in_turn(mock, says("3"))
    judge = sics.load_judge(mock.url, rubric=rubric)
    assert judge.score(*PAIR, prompt="a <image> dog").score == 3
    ((message,),) = [body["messages"] for body in asked]
    assert [part["type"] for part in message["content"]] == ["image_url", "image_url", "text"]
    assert message["content"][2]["text"] == "Is it a \\u003cimage> dog? Answer with one number."
    assert "response_format" not in asked[0]
    rubric.write_text(VERBATIM.replace("<image>", ""))
    with pytest.raises(sics.InputError, match="needs <image>"):
        sics.load_rubric(rubric)


@pytest.mark.slow
def test_a_batch_that_runs_out_of_memory_is_halved(judge, monkeypatch, tmp_path):
    pairs = [(PAIR[0], picture(n)) for n in range(2, 8)]
    expected = [verdict.score for verdict in sics.load_judge(judge).score_batch(pairs)]
    complete, room = Engine.complete, 2

    def within_room(engine, requests, *others):
        if len(requests) > room:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return complete(engine, requests, *others)

    monkeypatch.setattr(Engine, "complete", within_room)
    scorer = sics.load_judge(judge)
    assert [verdict.score for verdict in scorer.score_batch(pairs)] == pytest.approx(
        expected, abs=1e-4
    )
    assert scorer.batch_size == 2
    room = 0
    PAIR[0].save(image := tmp_path / "a.png")
    result = command("score", image, image, f"--judge={judge}", "--no-cache")
    assert result.returncode == 1 and "even one pair does not fit" in result.stderr
