"""Whether a hosted endpoint's error is retried, fails one pair or stops the run."""

import random
import threading
import time
from email.utils import formatdate
from queue import SimpleQueue

import pytest

from sics import InputError, SicsError, load_judge
from tests.endpoint import fails, in_turn, says, token
from tests.helpers import picture

PAIR = (picture(1), picture(2))
GOOD = says('{"score": 4}')
PER_MINUTE = fails(429, "You exceeded your current quota, please check your plan and billing.")


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr("time.sleep", lambda wait: wait and seconds.append(wait))
    return seconds


def scores(mock, count, **options):
    verdicts = load_judge(mock.url, concurrency=1, **options).score_batch([PAIR] * count)
    return [verdict.score for verdict in verdicts]


@pytest.mark.parametrize(
    "refusal",
    [
        fails(403, "You are not allowed to request logprobs from this model"),
        fails(403, "Your API key is not authorized for log-probabilities"),
        (400, [{"error": {"code": 400, "message": "Logprobs is not enabled"}}]),
        fails(200, "Provider returned error", code=400, metadata={"raw": "no top_logprobs"}),
    ],
)
def test_refused_log_probabilities_are_omitted_and_nothing_else(mock, refusal):
    asked = in_turn(mock, refusal, refusal, GOOD)
    assert scores(mock, 2) == [4, 4]
    assert [body.get("top_logprobs") for body in asked] == [20, 5, None, None]
    assert all("response_format" in body for body in asked)


@pytest.mark.parametrize("message", ["Range of top_logprobs should be [0, 5]", "Bad request"])
def test_a_host_that_caps_the_log_probabilities_still_gives_continuous_scores(mock, message):
    tokens, asked = [token('{"score": '), token("4", _4=0.75, _3=0.25), token("}")], []

    def answer(body):
        asked.append(count := body.get("top_logprobs", 0))
        return fails(400, message) if count > 5 else says('{"score": 4}', tokens if count else None)

    mock.answer = answer
    assert scores(mock, 2) == pytest.approx([3.75, 3.75])
    assert asked == [20, 5, 5]


@pytest.mark.parametrize("message", [{}, {"message": None}, {"message": {"content": '{"sco'}}])
def test_a_content_filter_is_named_with_its_reason(mock, message):
    reason = "content_filter: PROHIBITED_CONTENT"
    in_turn(mock, (200, {"choices": [message | {"finish_reason": reason}]}))
    assert f"filter removed the reply ({reason})" in load_judge(mock.url).score(*PAIR).error


@pytest.mark.parametrize(
    "refusal",
    [
        fails(403, "The model requires moderation and your input was flagged."),
        fails(403, "This image is not allowed."),
        fails(400, "The prompt was filtered.", code="content_filter"),
        says(None, finish="content_filter"),
    ],
)
def test_flagged_images_fail_only_their_pairs_even_many_in_a_row(mock, refusal):
    asked = in_turn(mock, *[refusal] * 33, GOOD)
    assert scores(mock, 34) == [None] * 33 + [4]
    assert "logprobs" in asked[-1]


def test_many_rejected_images_in_a_row_do_not_stop_the_run(mock):
    in_turn(mock, GOOD, *[fails(400, "The image is too small.")] * 33, GOOD)
    assert scores(mock, 35) == [4] + [None] * 33 + [4]


@pytest.mark.parametrize(
    ("answer", "quote"),
    [
        (fails(200, "overloaded", code=502), "200 with an error: overloaded"),
        ((200, {"error": "overloaded"}), "overloaded"),
        ((200, says("")[1] | {"error": {"message": "overloaded"}}), "overloaded"),
        ((200, {"choices": [{"error": {"message": "overloaded"}}]}), "overloaded"),
        (says('{"score": 1}', finish="error"), "not a chat completion"),
        ((200, {}), "not a chat completion"),
        (fails(500, "bad key sk-mine"), "500: bad key [key]"),
    ],
)
def test_a_passing_error_is_retried_and_then_quoted(mock, answer, quote, waits):
    judge = load_judge(mock.url, api_key="sk-mine")
    in_turn(mock, answer, GOOD)
    assert (judge.score(*PAIR).score, len(waits)) == (4, 1)
    asked = in_turn(mock, answer)
    assert quote in judge.score(*PAIR).error
    assert len(asked) == 5


@pytest.mark.parametrize(
    ("answer", "quote"),
    [
        (fails(400, "Your credit balance is too low to access the API."), "credit balance"),
        (fails(400, "You have reached your specified API usage limits."), "usage limits"),
        (fails(403, "Enable billing on this project."), "billing"),
        (fails(402, "Pay first."), "Pay first"),
        (fails(200, "Pay first.", code=402), "Pay first"),
        (fails(429, "Check your plan.", code="insufficient_quota"), "Check your plan"),
        (fails(429, "Rate limit exceeded: free-models-per-day"), "daily limit"),
        (fails(429, "Slow down.", {"retry-after": "7200"}), "2.0 hours"),
        (fails(403, "Country not supported"), "Country not supported"),
        (fails(400, "theirs is not a multimodal model"), "Check --model"),
    ],
)
def test_a_lasting_error_stops_the_run_at_once(mock, answer, quote, waits):
    asked = in_turn(mock, answer)
    with pytest.raises(SicsError, match=quote):
        scores(mock, 5)
    assert (len(asked), waits) == (1, [])


def test_a_lasting_error_in_unknown_words_stops_the_run_too(mock):
    asked = in_turn(mock, GOOD, fails(400, "Le compte est fermé."))
    with pytest.raises(SicsError, match=r"32 requests in a row.*fermé"):
        scores(mock, 50)
    assert len(asked) == 33


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after": "7"}, 7),
        (503, {"retry-after": "7"}, 7),
        (429, {"retry-after": "600"}, 600),
        (429, {"retry-after-ms": "7000"}, 7),
        (429, {"retry-after": "soon"}, 1),
    ],
)
def test_a_retry_waits_for_as_long_as_the_server_asks(mock, status, headers, seconds, waits):
    in_turn(mock, fails(status, "Slow down.", headers), GOOD)
    assert (scores(mock, 1), waits) == ([4], [seconds])


def test_retry_after_may_be_a_date(mock, waits, caplog):
    date = formatdate(time.time() + 900, usegmt=True)
    in_turn(mock, fails(429, "Slow down.", {"retry-after": date}), GOOD)
    assert (scores(mock, 1), waits) == ([4], [pytest.approx(900, abs=60)])
    assert f"Waiting {waits[0]} seconds" in caplog.text


@pytest.mark.parametrize(
    "limit",
    [
        PER_MINUTE,
        fails(200, "Rate limited upstream.", code=429),
        fails(429, "Allocated quota exceeded.", code="insufficient_quota"),
    ],
)
def test_a_per_minute_limit_is_outlasted(mock, limit, waits):
    mock.answer = lambda body: limit if sum(waits) < 60 else GOOD
    assert scores(mock, 3) == [4] * 3


def test_a_rate_limit_that_never_lifts_stops_the_run(mock, waits):
    in_turn(mock, PER_MINUTE)
    with pytest.raises(SicsError, match="Waiting did not help"):
        scores(mock, 5)
    assert waits == [1, 2, 4, 8, 16, 32, 60]


def test_rate_limits_use_up_no_retries_and_no_wait_draws_from_the_callers_generator(mock):
    asked, before = in_turn(mock, *[fails(500, "Busy."), PER_MINUTE] * 4, GOOD), random.getstate()
    assert (scores(mock, 1), len(asked)) == ([4], 9)
    assert random.getstate() == before


def test_a_pair_keeps_waiting_while_others_are_answered(mock):
    judge, refused = load_judge(mock.url), []

    def answer(body):
        if len(refused) == 20:
            return GOOD
        mock.answer = lambda body: GOOD
        refused.append(judge.score(*PAIR).score)
        mock.answer = answer
        return PER_MINUTE

    mock.answer = answer
    assert (judge.score(*PAIR).score, refused) == (4, [4] * 20)


@pytest.mark.parametrize("limit", [PER_MINUTE, fails(503, "Busy.", {"retry-after": "90"})])
def test_no_worker_sends_a_request_while_another_waits(mock, limit, monkeypatch):
    in_turn(mock, limit, GOOD)
    judge, verdicts, events = load_judge(mock.url), [], SimpleQueue()
    other = threading.Thread(target=lambda: verdicts.append(judge.score(*PAIR)))
    lock, during_pause = threading.Lock(), []

    class WatchedGate:
        def __enter__(self):
            if not lock.acquire(blocking=False):
                events.put("held")
                lock.acquire()

        def __exit__(self, *_):
            lock.release()

    def sleep(seconds):
        mock.guard = lambda request: events.put("sent")
        other.start()
        during_pause.append(events.get(timeout=60))

    judge._endpoint.client._gate = WatchedGate()
    monkeypatch.setattr("time.sleep", lambda wait: wait and sleep(wait))
    verdicts.append(judge.score(*PAIR))
    other.join()
    assert (during_pause, [verdict.score for verdict in verdicts]) == (["held"], [4, 4])


@pytest.mark.parametrize(
    ("path", "model"),
    [("/openai/deployments/mine/chat/completions", "mine"), ("/openai/v1", "DEPLOYMENT")],
)
def test_an_azure_url_is_answered_with_the_form_that_works(mock, path, model):
    with pytest.raises(InputError, match=f"as {mock.url}/openai/v1,.*--model {model},") as caught:
        load_judge(f"{mock.url}{path}?api-version=2024-10-21&api-key=secret")
    assert "secret" not in str(caught.value)
