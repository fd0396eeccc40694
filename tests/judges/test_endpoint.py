"""Other people's servers, mocked. `tests/serve` covers our own."""

import json
import threading

import pytest

from sics import InputError, SicsError, load_judge
from sics.runtime.processes import free_port
from tests.endpoint import says, token
from tests.helpers import picture, read_lines, sics, write_rows

PAIR = (picture(1), picture(2))


def test_the_score_is_weighed_at_the_digit_and_not_at_one_in_the_explanation(mock):
    tokens = [
        token('{"explanation": "'),
        token("4", _4=1),
        token(' legs", "score": '),
        token("4", _4=0.6, _3=0.2, _x=0.2),
        token("}"),
    ]
    mock.answer = lambda body: says("".join(t["token"] for t in tokens), tokens)
    verdict = load_judge(mock.url).score(*PAIR)
    assert verdict.score == pytest.approx(3.75)
    assert (verdict.level, verdict.explanation, verdict.method) == (4, "4 legs", "logprobs")


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("logprobs", "logprobs are not supported"),
        ("response_format", "response_format is not supported"),
        ("response_format", "bad request"),
        ("temperature", "temperature does not support 0"),
        ("max_tokens", "use max_completion_tokens"),
    ],
)
def test_what_a_server_rejects_is_left_out_from_then_on(mock, field, message):
    asked, refusal = [], (400, {"error": {"message": message}})
    mock.answer = lambda b: asked.append(b) or (refusal if field in b else says('{"score": 2}'))
    for verdict in load_judge(mock.url, concurrency=1).score_batch([PAIR] * 3):
        assert (verdict.score, verdict.method, verdict.judge) == (2, "parsed", "theirs")
    refused = 2 if field == "logprobs" else 1  # it asks for fewer before it asks for none
    assert [field in body for body in asked] == [True] * refused + [False] * 3
    assert {body["messages"][-1]["role"] for body in asked} == {"user"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (says("I cannot compare people."), "cannot compare"),
        ((400, {"error": {"message": "flagged"}}), "400: flagged"),
    ],
)
def test_a_refusal_gets_no_score(mock, answer, cause):
    mock.answer = lambda body: answer
    verdict = load_judge(mock.url).score(*PAIR)
    assert verdict.score is None
    assert cause in verdict.error


def test_one_of_several_models_must_be_named(mock):
    mock.models, mock.answer = ["1", "5"], lambda body: says(f'{{"score": {body["model"]}}}')
    with pytest.raises(InputError, match=r"lists 1, 5.*--model"):
        load_judge(mock.url)
    assert load_judge(mock.url, model="5").score(*PAIR).score == 5


def test_a_server_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(SicsError, match=r"cannot reach http://127\.0\.0\.1"):
        load_judge(f"http://127.0.0.1:{free_port()}/v1")


def test_the_command_keeps_input_order_and_marks_a_missing_image(mock, tmp_path):
    mock.answer = lambda body: says('{"score": 2}')
    for name in "az":
        picture(1).save(tmp_path / f"{name}.png")
    rows = [{"id": name, "reference": f"{name}.png", "generated": "a.png"} for name in "zma"]
    pairs, out = write_rows(tmp_path / "pairs.jsonl", rows), tmp_path / "scores.jsonl"
    result = sics("score", "--pairs", pairs, "--judge", mock.url, "--out", out)
    assert result.returncode == 3
    assert "pairs.jsonl:2" in result.stderr
    assert [(r["id"], r["score"]) for r in read_lines(out)] == [("z", 2), ("m", None), ("a", 2)]

    result = sics("score", "z.png", "a.png", "--judge", mock.url, cwd=tmp_path)
    assert (result.returncode, json.loads(result.stdout)["score"]) == (0, 2)
    assert sics("score", "--pairs", pairs, "--judge", mock.url, "--out", pairs).returncode == 2
    assert read_lines(pairs) == rows


def test_a_server_that_never_answers_fails_its_row(mock, monkeypatch):
    monkeypatch.setattr("sics.chat.openai_client.RETRIES", 0)
    over = threading.Event()
    mock.answer = lambda body: over.wait() and says("")
    try:
        assert "within --timeout" in load_judge(mock.url, timeout=1).score(*PAIR).error
    finally:
        over.set()


def test_no_more_than_the_concurrency_is_under_way_and_tokens_are_counted(mock):
    places, together = threading.Semaphore(3), threading.Barrier(3, timeout=60)

    def answer(body):
        if not places.acquire(blocking=False):
            return says("too many")
        together.wait()
        places.release()
        usage = {"prompt_tokens": 10, "completion_tokens": 2}
        return 200, says('{"score": 2}')[1] | {"usage": usage}

    mock.answer = answer
    judge = load_judge(mock.url, concurrency=3)
    assert [verdict.score for verdict in judge.score_batch([PAIR] * 12)] == [2] * 12
    assert (judge.usage.prompt_tokens, judge.usage.completion_tokens) == (120, 24)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, {"error": {"message": "bad key sk-mine"}}), "SICS_API_KEY"),
        ((404, {"error": {"message": "no such model for sk-mine"}}), "Check --model"),
        ((400, {"error": {"message": "Invalid model name"}}), "Check --model"),
    ],
)
def test_a_wrong_key_or_model_stops_the_run_and_the_key_is_not_shown(mock, answer, cause):
    asked = []
    mock.answer = lambda body: asked.append(body) or answer
    with pytest.raises(InputError, match=cause) as caught:
        load_judge(mock.url, api_key="sk-mine", concurrency=2).score_batch([PAIR] * 50)
    assert len(asked) <= 2
    assert "sk-mine" not in str(caught.value) and caught.value.__cause__ is None
