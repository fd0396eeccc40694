import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics.chat.prompts import (
    Reply,
    before_explanation,
    before_score,
    build_messages,
    parse_reply,
    read_explanation,
)
from sics.errors import PairError
from sics.rubric import load_rubric

RUBRIC = load_rubric()
ORDERS = st.sampled_from(["score-first", "explanation-first"])


def test_the_prompt_runs_rubric_references_generated():
    (message,) = build_messages(RUBRIC, "score-first", 2)
    opening, *rest = (part.get("text", "image") for part in message["content"])
    assert opening.startswith(RUBRIC.text) and opening.endswith("\nReference:")
    assert rest == ["image", "\nReference:", "image", "\nGenerated:", "image"]


@given(st.integers(0, 5), st.text() | st.just('<image> "score": 1}'), ORDERS)
def test_a_training_reply_starts_with_the_prefills_that_scoring_uses(score, explanation, order):
    text = Reply(score, explanation).text(order)
    assert json.loads(text) == {"score": score, "explanation": explanation}
    assert "<" not in text
    assert text.startswith(f"{before_score(order, explanation)}{score}")
    opening = before_explanation([("score", score)] if order == "score-first" else ())
    assert text.startswith(opening)
    assert read_explanation(text.removeprefix(opening)) == explanation.strip()


@pytest.mark.parametrize("written", ["Alike", "Alike\\", "Alike\\u00", "Alike\\ud83d", 'Alike"}'])
def test_an_explanation_that_was_cut_short_is_kept(written):
    assert read_explanation(written) == "Alike"


@pytest.mark.parametrize(
    "text",
    ['```json\n{"score": 4}\n```', 'Of {both}: {"explanation": "a\nb", "score": "4"}. Done.'],
)
def test_a_reply_is_found_inside_a_fence_or_prose(text):
    assert parse_reply(text, RUBRIC).score == 4


@pytest.mark.parametrize("text", ["I cannot help.", "4", '{"score": 9}', '{"score": null}'])
def test_a_reply_with_no_usable_score_gets_no_guess(text):
    with pytest.raises(PairError):
        parse_reply(text, RUBRIC)
