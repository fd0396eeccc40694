"""What both engines answer."""

import math
import os
import re
import subprocess
import sys

import numpy as np
import openai
import pytest
from PIL import Image

from sics import load_judge
from tests.helpers import TINY, manual_code, picture, saved
from tests.serve.calls import HELLO, KEY, PAIRS, call, inline, pair_body, score, showing

pytestmark = pytest.mark.slow

PREFILL = {"continue_final_message": True, "add_generation_prompt": False}


def test_the_manuals_openai_client_gets_a_verdict_with_nothing_of_ours(url, tmp_path):
    code = manual_code("serving.md", "OpenAI(").replace("http://127.0.0.1:8000/v1", url)
    code = "import sys; sys.modules['sics'] = None\n" + code.replace("data[0]", "data[1]")
    for name, image in zip(["reference.png", "generated.png"], PAIRS[0], strict=True):
        image.save(tmp_path / name)
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | {"SICS_API_KEY": KEY}
    )
    # The tiny model's punctuation is unreliable.
    assert re.fullmatch(rb'{"explanation": "Much alike.*"score": [0-5]}\n', printed)


@pytest.mark.parametrize(
    ("model", "folder"), [("judge", "judge"), ("explaining", "explaining_judge")]
)
def test_the_client_and_the_score_route_give_the_local_verdict(url, model, folder, request):
    pairs = [*PAIRS, ([picture(1), picture(2)], picture(3, (332, 27)))]
    local = load_judge(request.getfixturevalue(folder)).score_batch(pairs)
    remote = load_judge(url, model=model, api_key=KEY)
    routed = [score(url, *pair, model=model) for pair in PAIRS]
    for verdicts in (list(map(vars, remote.score_batch(pairs))), routed):
        for verdict, expected in zip(verdicts, local, strict=False):
            assert verdict["probabilities"] == pytest.approx(expected.probabilities, abs=1e-3)
            assert (verdict["explanation"], verdict["judge"]) == (expected.explanation, model)
    assert remote.usage.prompt_tokens > remote.usage.completion_tokens >= len(pairs)


def test_a_model_is_retrieved_by_its_name(url):
    model = openai.OpenAI(base_url=url, api_key=KEY).models.retrieve("explaining")
    assert model.sics["reply_order"] == "explanation-first"
    assert call(url, "/v1/models/other")[0] == 404


def test_the_base_leaves_the_adapters_out(url, qwen, any_digit_share):
    pair = picture(1), picture(2)
    models = ["judge-base", "judge", "explaining", "judge-base"]
    judges = (load_judge(url, model=name, api_key=KEY) for name in models)
    base, first, second, again = (judge.score(*pair).score for judge in judges)
    assert [base, again] == pytest.approx([load_judge(qwen).score(*pair).score] * 2, abs=1e-3)
    assert min(abs(base - first), abs(base - second), abs(first - second)) > 1e-2


def test_a_served_model_that_writes_no_digit_gets_no_score(url):
    status, answer = call(url, "/v1/score", pair_body(*PAIRS[0], model="judge-base"))
    assert status == 400 and "no JSON object with a score" in answer["error"]["message"]


def test_a_photo_scores_as_its_clean_twin(url, judge):
    clean = picture(1)
    grey, exif = clean.convert("L"), Image.Exif()
    exif[0x0112] = 6
    cut_out, on_white = clean.convert("RGBA"), clean.copy()
    cut_out.paste((9, 9, 9, 0), (0, 0, 30, 30))
    on_white.paste("white", (0, 0, 30, 30))
    twins = [
        (saved(clean.transpose(Image.Transpose.ROTATE_90), exif=exif), clean),
        (saved(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)), grey),
        (saved(clean.convert("CMYK"), "TIFF"), clean),
        (saved(cut_out), on_white),
        (saved(clean, "WEBP", lossless=True), clean),  # sent as image/png
    ]
    local = load_judge(judge)
    for file, twin in twins:
        expected = local.score(clean, twin).score
        assert local.score(clean, file).score == expected
        assert score(url, clean, file)["score"] == pytest.approx(expected, abs=1e-3)


def test_a_large_photo_is_held_to_the_judges_pixel_budget(chat):
    def tokens(size):
        return chat(messages=showing(inline(saved(picture(1, size), "JPEG")))).usage.prompt_tokens

    text = tokens((56, 56)) - 4
    assert 10 < tokens((4000, 3000)) - text <= TINY["max_pixels"] // 28**2


def test_a_prefill_is_continued_and_a_choice_is_renormalised(chat):
    whole = chat(max_tokens=6).choices[0].message.content
    begun = [*HELLO, {"role": "assistant", "content": whole[:2]}]
    assert (
        chat(messages=begun, max_tokens=4, extra_body=PREFILL).choices[0].message.content
        == whole[2:]
    )
    choice = {"structured_outputs": {"choice": list("012345")}}
    reply = chat(max_tokens=1, logprobs=True, top_logprobs=6, extra_body=choice)
    top = reply.choices[0].logprobs.content[0].top_logprobs
    assert sorted(other.token for other in top) == list("012345")
    assert sum(math.exp(other.logprob) for other in top) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("stop", [None, "ati"])
def test_a_stream_adds_up_to_the_whole_reply(chat, stop):
    opening = [*HELLO, {"role": "assistant", "content": '{"ex'}]
    ask = {"messages": opening, "max_tokens": 12, "logprobs": True, "stop": stop}
    whole = chat(**ask, extra_body=PREFILL)
    *chunks, last = chat(
        **ask, extra_body=PREFILL, stream=True, stream_options={"include_usage": True}
    )
    parts = [chunk.choices[0] for chunk in chunks]
    assert len(parts) > 1
    assert "".join(part.delta.content or "" for part in parts) == whole.choices[0].message.content
    assert parts[-1].finish_reason == whole.choices[0].finish_reason
    assert last.usage.total_tokens == whole.usage.total_tokens


def test_a_stop_string_ends_the_reply(chat):
    whole = chat().choices[0]
    stopped = chat(stop=whole.message.content[3:5]).choices[0]
    assert (whole.finish_reason, stopped.finish_reason) == ("length", "stop")
    assert stopped.message.content == whole.message.content.partition(whole.message.content[3:5])[0]


def test_a_seed_repeats_a_sampled_reply(chat):
    first, again, other = (chat(temperature=2, seed=s).choices[0].message for s in (1, 1, 2))
    assert first == again != other


def test_a_reused_uuid_does_not_bring_back_the_old_image(chat):
    first, second = (
        chat(messages=showing(inline(picture(i)), uuid="same"), logprobs=True).choices[0].logprobs
        for i in (1, 2)
    )
    assert first.content[0].logprob != pytest.approx(second.content[0].logprob, abs=1e-5)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"model": "other"}, 404, "This server has: judge"),
        ({"messages": "Hello"}, 400, "messages"),
        ({"temperature": -1}, 400, "temperature"),
        ({"extra_body": {"guided_choice": ["1"]}}, 400, "Use structured_outputs"),
        ({"messages": showing(inline(b"<html>"))}, 400, "not a readable image"),
        ({"messages": showing(inline(picture(1, (1093, 5))))}, 400, "too thin"),
        ({"messages": showing(*[inline(picture(1))] * 9), "stream": True}, 400, "at most 8"),
        ({"messages": [{"role": "user", "content": [{"type": "video_url"}]}]}, 400, "image_url"),
        ({"messages": [{"role": "user", "content": "x" * 5000}]}, 400, "context"),
    ],
)
def test_a_bad_request_gets_its_cause_and_the_server_goes_on(chat, body, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as caught:
        chat(**body)
    assert caught.value.status_code == status
    assert {"message", "type", "param", "code"} <= caught.value.body.keys()
    assert chat(max_tokens=2).usage.completion_tokens == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model": None}, "name one of judge, explaining"),
        ({"reference": None}, "1 to 7 reference images"),
        ({"caption": "a dog"}, "caption: Extra"),
        ({"generated": inline(saved(picture(1, (300, 300)), "JPEG")[:900])}, "cannot be read"),
    ],
)
def test_the_score_route_names_what_is_wrong(url, change, cause):
    status, answer = call(url, "/v1/score", pair_body(*PAIRS[0]) | change)
    assert status == 400
    assert cause in answer["error"]["message"]
