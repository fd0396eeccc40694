"""Gets a verdict from a chat model, local or remote.

A conversation is a generator that yields requests and receives their completions. This lets the
local judge batch many conversations, the client run each in a thread, and the server in a task.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean

from sics.chat import prompts
from sics.chat.protocol import ChatRequest, Completion, Token
from sics.errors import NoScoreError, PairError
from sics.records import Verdict
from sics.rubric import Prompting, Rubric
from sics.runtime.logs import warn_once
from sics.scoring.runner import JudgeInput
from sics.statistics import nearest_whole

MAX_EXPLANATION_TOKENS = 256
MAX_REPLY_TOKENS = 1024
_TOP_LOGPROBS = 20
_MIN_DIGIT_SHARE = 0.5

Conversation = Generator[ChatRequest, Completion, Verdict]


def converse(
    prompting: Prompting, pair: JudgeInput, explain: bool, can_prefill: bool = True
) -> Conversation:
    """Judge a pair. Raises `PairError` if it cannot."""
    rubric, order = prompting.rubric, prompting.reply_order
    prompt = prompts.build_messages(rubric, order, len(pair.references), pair.prompt)
    request = ChatRequest(prompt, pair.images, max_tokens=MAX_REPLY_TOKENS)
    if can_prefill and _reads_digits(prompting):
        if verdict := (yield from _read_scores(request, prompting, explain)):
            return verdict
        warn_once(
            "this model does not reply in the expected format: the digits have under half of its "
            "probability. Such replies are generated and parsed, which is slower."
        )
    if rubric.dimensions:
        return (yield from _ask_for_dimensions(request, rubric))
    reply = yield replace(request, top_logprobs=_TOP_LOGPROBS)
    return _parse_full_reply(reply, rubric, prompting.verify_format or rubric.verbatim)


def _reads_digits(prompting: Prompting) -> bool:
    """Whether the reply can be prefilled up to each score. Otherwise it is generated and parsed."""
    rubric = prompting.rubric
    if rubric in prompting.learned:
        return rubric.has_probabilities
    return bool(rubric.digits) and not rubric.verbatim


def explained_fields(prompting: Prompting, can_prefill: bool = True) -> tuple[str, ...]:
    """The fields that `converse` fills in only with `explain`. Other replies always explain."""
    optional = can_prefill and prompting.reply_order == "score-first" and _reads_digits(prompting)
    return ("explanation",) if optional else ()


def _read_scores(
    request: ChatRequest, prompting: Prompting, explain: bool
) -> Generator[ChatRequest, Completion, Verdict | None]:
    """Read each score after the likeliest levels of those before it.

    The result is None if a model from elsewhere would not write a score there.
    """
    rubric, order = prompting.rubric, prompting.reply_order
    explanation = None
    if order == "explanation-first":
        explanation = prompts.read_explanation((yield _explanation_request(request, rubric)).text)
    levels: list[tuple[str, int]] = []
    scores: dict[str, Verdict] = {}
    for key in rubric.fields:
        opening = prompts.before_score(order, explanation, levels, key)
        at_score = replace(request, prefill=opening, max_tokens=1)
        digits = [str(level) for level in rubric.levels if level < 10]
        weights = []
        if prompting.verify_format:
            reply = yield replace(at_score, top_logprobs=_TOP_LOGPROBS)
            weights = _weights(reply.tokens[0], digits) if reply.tokens else []
            if sum(weights) < _MIN_DIGIT_SHARE:
                return None
        if not (weights and all(weights)):
            weights = yield from _choose(at_score, digits)
        if 10 in rubric.levels:
            after_one = replace(at_score, prefill=f"{opening}1")
            ten, one = yield from _choose(after_one, ["0", prompts.after_score(rubric, order, key)])
            weights.append(weights[digits.index("1")] * ten / (ten + one))
            weights[digits.index("1")] *= one / (ten + one)
        scores[key] = _from_weights(weights, rubric)
        levels.append((key, rubric.levels[weights.index(max(weights))]))
    if explain and explanation is None:
        reply = yield _explanation_request(request, rubric, levels)
        explanation = prompts.read_explanation(reply.text)
    verdict = _join_dimensions(scores) if rubric.dimensions else scores["score"]
    return verdict.model_copy(update={"explanation": explanation})


def _choose(
    request: ChatRequest, choices: Sequence[str]
) -> Generator[ChatRequest, Completion, list[float]]:
    """The probability of each choice as the next token."""
    reply = yield replace(request, choices=tuple(choices), top_logprobs=len(choices))
    if not (reply.tokens and sum(weights := _weights(reply.tokens[0], choices)) > 0):
        raise PairError("the model gave no probability for any score")
    return weights


def _weights(token: Token, choices: Sequence[str]) -> list[float]:
    return [
        sum(math.exp(logprob) for text, logprob in token.alternatives if text.strip() == choice)
        for choice in choices
    ]


def _from_weights(weights: Sequence[float], rubric: Rubric) -> Verdict:
    probabilities = [weight / sum(weights) for weight in weights]
    return Verdict(
        score=sum(level * p for level, p in zip(rubric.levels, probabilities, strict=True)),
        level=rubric.levels[probabilities.index(max(probabilities))],
        probabilities=probabilities,
        method="logprobs",
    )


def _join_dimensions(verdicts: dict[str, Verdict]) -> Verdict:
    scores = {name: verdict.score or 0 for name, verdict in verdicts.items()}
    return Verdict(
        score=(score := fmean(scores.values())),
        level=nearest_whole(score),
        dimensions=scores,
        dimension_probabilities={name: each.probabilities or [] for name, each in verdicts.items()},
        method="logprobs",
    )


def _ask_for_dimensions(request: ChatRequest, rubric: Rubric) -> Conversation:
    """Ask for all dimension scores, with one follow-up request if any is missing."""
    reply = yield request
    scores, explanation = prompts.find_dimensions(reply.text, rubric)
    if missing := [name for name in rubric.dimensions if name not in scores]:
        turns = [*request.messages, *prompts.follow_up(reply.text, missing)]
        reply = yield replace(request, messages=turns)
        scores = prompts.find_dimensions(reply.text, rubric)[0] | scores
    if absent := ", ".join(name for name in missing if name not in scores):
        raise NoScoreError(f"asked twice, it gave no {absent}: {reply.text[:200]!r}", explanation)
    score = fmean(scores.values())
    return Verdict(
        score=score,
        level=nearest_whole(score),
        dimensions={name: scores[name] for name in rubric.dimensions},
        explanation=explanation,
        method="parsed",
        followup_fields=missing or None,
    )


def advance(conversation: Conversation, reply: Completion) -> ChatRequest | Verdict:
    try:
        return conversation.send(reply)
    except StopIteration as end:
        return end.value


def _explanation_request(
    request: ChatRequest, rubric: Rubric, levels: prompts.Levels = ()
) -> ChatRequest:
    prefill, stop = prompts.before_explanation(levels), prompts.explanation_ends(rubric)
    return replace(request, prefill=prefill, max_tokens=MAX_EXPLANATION_TOKENS, stop=stop)


def _parse_full_reply(reply: Completion, rubric: Rubric, free_form: bool) -> Verdict:
    parsed = prompts.parse_reply(reply.text, rubric, free_form)
    token = _score_token(reply, parsed.score) if rubric.digits else None
    if token and sum(weights := _weights(token, rubric.digits)) > 0:
        return _from_weights(weights, rubric).model_copy(update={"explanation": parsed.explanation})
    return Verdict(**vars(parsed), level=nearest_whole(parsed.score), method="parsed")


def _score_token(reply: Completion, score: float) -> Token | None:
    """The token of the answer's score, if the score is a token by itself.

    It is counted from the end: the tokens may include reasoning that the text omits.
    """
    digit = f"{score:g}"
    field = re.compile(rf'"score"\s*:\s*"?{re.escape(digit)}')
    count = len(field.findall(prompts.after_reasoning(reply.text)))
    ends = [found.end() for found in field.finditer("".join(t.text for t in reply.tokens))]
    if not 0 < count <= len(ends):
        return None
    token_ends = list(accumulate(len(token.text) for token in reply.tokens))
    token = reply.tokens[bisect_left(token_ends, ends[-count])]
    return token if token.text.strip() == digit else None
