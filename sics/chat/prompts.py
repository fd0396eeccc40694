"""Builds the chat messages for a rubric and a pair, and writes and parses replies."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sics.errors import NoScoreError, PairError
from sics.io.spreadsheets import as_number
from sics.records import Message, Number, Record, Text
from sics.rubric import IMAGE_MARK, PROMPT_MARK, ReplyOrder, Rubric

MAX_REFERENCES = 7

_STRING_BODY = re.compile(r'(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*')
_REASONING_TAG = re.compile(r"</?(?:think|thinking|thought)>|◁/?think▷|\[/?THINK\]")
_BRACKETED_TOKEN = re.compile(r"\[(?=/?[A-Z_]{3,}\])")
_NUMBER = r"(-?\d+(?:\.\d+)?)"
_BARE_SCORE = re.compile(rf"[\s*]*{_NUMBER}[\s*.]*")
_NAMED_SCORE = re.compile(rf"(?i)\bscore(?: is|[\s*\"']*[:=])[\s*\"']*{_NUMBER}")

Levels = Sequence[tuple[str, int]]
"""The keys and the scores of a reply, in order."""


def build_messages(
    rubric: Rubric, order: ReplyOrder, references: int, prompt: str | None = None
) -> list[Message]:
    """The prompt for a pair, with a placeholder for each reference and for the generated image.

    The generated image comes last, so pairs with the same reference share a prefix.
    """
    check_references(rubric, references)
    if rubric.roles.prompt is not None and not prompt:
        raise PairError(f'the {rubric.name} rubric needs the pair\'s "prompt"')
    if rubric.verbatim:
        return [{"role": "user", "content": _verbatim_content(rubric.text, prompt or "")}]
    keys = [_integer_fields(rubric.fields), '"explanation": string']
    reply_format = ", ".join(keys if order == "score-first" else reversed(keys))
    opening = f"{rubric.text}\nReply in JSON: {{{reply_format}}}"
    last_role, content = rubric.roles.generated, []
    if rubric.roles.prompt is not None and prompt:
        last_role = f"{rubric.roles.prompt} {_quoted(prompt)}\n{last_role}"
    for role in [rubric.roles.reference] * references + [last_role]:
        content += [{"type": "text", "text": f"{opening}\n{role}"}, {"type": "image"}]
        opening = ""
    return [{"role": "user", "content": content}]


def _verbatim_content(text: str, prompt: str) -> list[dict[str, str]]:
    content = []
    for piece in text.split(IMAGE_MARK):
        if piece:
            content.append({"type": "text", "text": piece.replace(PROMPT_MARK, _escaped(prompt))})
        content.append({"type": "image"})
    return content[:-1]


def follow_up(reply: str, missing: Sequence[str]) -> list[Message]:
    """The messages to append to the prompt to ask for only the scores that a reply omitted."""
    fields = _integer_fields(missing)
    question = f"Some scores are missing. Reply with these alone, in JSON: {{{fields}}}"
    return [
        assistant(_escaped(after_reasoning(reply)).strip() or "{}"),
        {"role": "user", "content": [{"type": "text", "text": question}]},
    ]


def _integer_fields(keys: Sequence[str]) -> str:
    return ", ".join(f"{_quoted(key)}: integer" for key in keys)


def check_references(rubric: Rubric, references: int) -> None:
    if rubric.roles.reference is None:
        if references:
            raise PairError(f"the {rubric.name} rubric takes no reference image")
    elif rubric.verbatim:
        if references != (places := rubric.text.count(IMAGE_MARK) - 1):
            raise PairError(f"the {rubric.name} rubric takes {places} references, not {references}")
    elif not 1 <= references <= MAX_REFERENCES:
        raise PairError(f"a pair needs 1 to {MAX_REFERENCES} reference images, not {references}")


def fewest_references(rubric: Rubric) -> int:
    if rubric.verbatim:
        return rubric.text.count(IMAGE_MARK) - 1
    return 0 if rubric.roles.reference is None else 1


def assistant(text: str) -> Message:
    return {"role": "assistant", "content": [{"type": "text", "text": text}]}


@dataclass(frozen=True, slots=True)
class Reply:
    """A judge's answer as it is written in training."""

    score: int
    explanation: str | None = None
    dimensions: tuple[tuple[str, int], ...] = field(default=(), repr=False)
    """If set, the reply has these scores, and `score` is their rounded mean."""

    @property
    def levels(self) -> Levels:
        return self.dimensions or (("score", self.score),)

    def openings(self, order: ReplyOrder) -> list[str]:
        """The part of the reply before each score."""
        levels = self.levels
        return [
            before_score(order, self.explanation, levels[:index], key)
            for index, (key, _) in enumerate(levels)
        ]

    def text(self, order: ReplyOrder) -> str:
        opening = f"{self.openings(order)[-1]}{self.levels[-1][1]}"
        if order == "score-first" and self.explanation is not None:
            return f'{opening}, "explanation": {_quoted(self.explanation)}}}'
        return opening + "}"


def before_score(
    order: ReplyOrder, explanation: str | None = None, earlier: Levels = (), key: str = "score"
) -> str:
    """The part of the reply before the first digit of the score `key`."""
    first = order == "explanation-first" and explanation is not None
    opening = f'"explanation": {_quoted(explanation or "")}, ' if first else ""
    return f"{{{opening}{_written(earlier)}{_quoted(key)}: "


def after_score(rubric: Rubric, order: ReplyOrder, key: str) -> str:
    """The character that ends the score `key`. It tells a 1 from a 10."""
    return "}" if order == "explanation-first" and key == rubric.fields[-1] else ","


def before_explanation(levels: Levels = ()) -> str:
    """The reply up to the explanation's first character, after the scores if any are given."""
    return f'{{{_written(levels)}"explanation": "'


def explanation_ends(rubric: Rubric) -> tuple[str, ...]:
    """What follows the last character of an explanation, in either order."""
    return f'", {_quoted(rubric.fields[0])}', '"}'


def _written(levels: Levels) -> str:
    return "".join(f"{_quoted(key)}: {level}, " for key, level in levels)


def read_explanation(text: str) -> str:
    """Parse the text that a model wrote after `before_explanation`, even if it is truncated."""
    body = _STRING_BODY.match(text)
    return _drop_surrogates(json.loads(f'"{body[0] if body else ""}"', strict=False))


def _drop_surrogates(text: str) -> str:
    return text.encode(errors="ignore").decode().strip()  # drops half an escaped emoji


def _quoted(text: str) -> str:
    return _escaped(json.dumps(text, ensure_ascii=False))


def _escaped(text: str) -> str:
    """Text that spells no special token, such as <image>, <|im_end|> or [INST]."""
    return _BRACKETED_TOKEN.sub(r"\\u005b", text.replace("<", "\\u003c"))


class WrittenReply(Record):
    score: Number
    explanation: Text = None


def parse_reply(text: str, rubric: Rubric, free_form: bool = False) -> WrittenReply:
    """With `free_form`, a reply without JSON may be only a number, or contain `score: N`."""
    reply = (free_form and _free_form_reply(text)) or find_reply(text)
    if not rubric.scale[0] <= reply.score <= rubric.scale[1]:
        raise NoScoreError(f"the reply's score {reply.score:g} is off the scale", reply.explanation)
    return reply


def _free_form_reply(text: str) -> WrittenReply | None:
    answer = after_reasoning(text).strip()
    if bare := _BARE_SCORE.fullmatch(answer):
        return WrittenReply(score=float(bare[1]))
    stated = set(map(float, _NAMED_SCORE.findall(answer)))
    if len(stated) != 1 or any("score" in fields for fields in json_objects(text)):
        return None
    return WrittenReply(score=stated.pop(), explanation=answer)


def find_reply(text: str) -> WrittenReply:
    explanation = None
    for fields in json_objects(text):
        if isinstance(fields.get("explanation"), str):
            explanation = fields["explanation"]
        with suppress(ValueError):
            return WrittenReply.model_validate(fields)
    answer = after_reasoning(text) or text
    raise NoScoreError(f"the reply has no JSON object with a score: {answer[:200]!r}", explanation)


def find_dimensions(text: str, rubric: Rubric) -> tuple[dict[str, float], str | None]:
    """The reply's dimension scores that are within the rubric's scale, and its explanation."""
    names = {name.casefold(): name for name in rubric.dimensions}
    scores: dict[str, float] = {}
    explanation = None
    for fields in json_objects(text):
        if isinstance(fields.get("explanation"), str):
            explanation = explanation or fields["explanation"]
        for key, value in fields.items():
            with suppress(PairError):
                score = as_number(value) if key.casefold() in names else None
                if score is not None and rubric.scale[0] <= score <= rubric.scale[1]:
                    scores.setdefault(names[key.casefold()], score)
    return scores, explanation


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """Each JSON object after the reasoning, at any depth, even with a fence or prose around it."""
    for _, fields in _find_objects(after_reasoning(text)):
        yield {k: _drop_surrogates(v) if isinstance(v, str) else v for k, v in fields.items()}


def after_reasoning(text: str) -> str:
    """What follows a thinking model's last `</think>`. It is empty if the model is still thinking.

    The opening tag may be missing, because many chat templates put it in the prompt.
    """
    tags = list(_REASONING_TAG.finditer(text))
    objects = [span for span, _ in _find_objects(text)] if tags else []
    for tag in reversed(tags):
        if not any(tag.start() in span for span in objects):  # an explanation may quote a tag
            return text[tag.end() :] if "/" in tag[0] else ""
    return text


def opens_with_answer(text: str) -> bool:
    """Whether a whole JSON object comes first after the reasoning. A later one may be a draft."""
    answer = after_reasoning(text).lstrip().removeprefix("```").removeprefix("json").lstrip()
    return any(span.start == 0 for span, _ in _find_objects(answer))


def _find_objects(text: str) -> Iterator[tuple[range, dict[str, Any]]]:
    for opening in re.finditer(r"\{", text):
        try:
            fields, end = json.JSONDecoder(strict=False).raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        yield range(opening.start(), end), fields
