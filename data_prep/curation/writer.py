"""Asks an endpoint for captions and translations, and checks each one.

The steps are those of FLUX-Reason-6M. The wording of the requests is our own.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from sics.chat.endpoint import Endpoint
from sics.chat.prompts import json_objects
from sics.chat.protocol import ChatRequest
from sics.errors import NoScoreError
from sics.io.files import digest
from sics.records import Pair, Score, Verdict
from sics.scoring.run import CappedCalls
from sics.scoring.runner import JudgeInput, ScoringRequest, Task, require_generated

# Opening and closing marks. A straight one next to a Latin letter may be an apostrophe or an inch.
_MARKS = [
    (r'(?<![A-Za-z0-9])"', '"'),
    (r"(?<![A-Za-z0-9])'(?!\d\ds\b)", r"'(?![A-Za-z0-9])"),
    ("\N{LEFT SINGLE QUOTATION MARK}", "\N{RIGHT SINGLE QUOTATION MARK}(?![A-Za-z0-9])"),
    ("“", "”"),
    ("„", "[“”]"),
    ("«", "»"),
    ("»", "«"),
    ("「", "」"),
    ("『", "』"),
]
_MAX_LENGTH = 1000
_QUOTED = re.compile(
    "|".join(f"{opening}(.{{1,{_MAX_LENGTH}}}?){closing}" for opening, closing in _MARKS), re.DOTALL
)
_MAX_TOKENS = 2048
_FORMAT = 'Reply in JSON: {"caption": string}'
_REMINDER = "An earlier reply did not follow these instructions. Follow each of them exactly."
_FOCUS = {
    "imagination": "its surreal or fantastic idea, and what makes that impossible in reality",
    "entity": "the specific real things in it, by their exact names and telling details",
    "text_rendering": "its writing: every character, with its typeface, colour and place",
    "style": "its artistic or photographic style, medium and technique",
    "affection": "the feeling that it conveys, and the faces, light and colours that convey it",
    "composition": "how its parts are arranged: their number, places, sizes and interactions",
}
_RULES = (
    "Write in English, as a prompt from which an image generator could make this image. Say only "
    "what is visible. Put any writing in the image in double quotation marks, exactly as it is "
    "written, and use quotation marks for nothing else."
)
_LANGUAGES = {"zh": "Simplified Chinese"}


def lettering_in(text: str) -> list[str]:
    """The texts that a prompt asks to have rendered, which it puts in quotation marks.

    English puts a sentence's comma or full stop inside the marks.
    """
    quoted = (match[match.lastindex or 0].strip() for match in _QUOTED.finditer(text))
    return list(dict.fromkeys(filter(None, (re.sub(r"(?<!\.)[.,]$", "", q) for q in quoted))))


def translation_fault(source: str, translation: str) -> str | None:
    """Why the translation would not render the same lettering, or is no translation."""
    before, after = lettering_in(source), lettering_in(translation)
    if lost := [text for text in before if text not in after]:
        return f"the translation changes the lettering {lost[0]!r}"
    if added := [text for text in after if text not in before]:
        return f"the translation adds the lettering {added[0]!r}"
    if translation == source and re.search(r"[^\W\d]", _QUOTED.sub("", source)):
        return "the reply is not translated"
    return None


class Assignment(NamedTuple):
    request: str
    find_fault: Callable[[str], str | None] = lambda text: None
    shows_image: bool = True


def characteristic_caption(name: str) -> Assignment:
    request = f"Caption this image in one to three sentences, about {_FOCUS[name]}."
    assignment = Assignment(f"{request} {_RULES}")
    return assignment._replace(find_fault=_no_lettering) if name == "text_rendering" else assignment


def _no_lettering(caption: str) -> str | None:
    return None if lettering_in(caption) else "the caption quotes no lettering"


def reasoning_caption(captions: Mapping[str, str]) -> Assignment:
    return Assignment(
        "Join these captions of the image into one paragraph that explains, step by step, how the "
        "image is built and why: its layout, any lettering, the spatial relations of its parts, "
        f"its mood and its style. {_RULES}\nCaptions: {_as_json(captions)}"
    )


def translation(caption: str, language: str) -> Assignment:
    target = _LANGUAGES.get(language, f"the language whose BCP 47 code is {language}")
    rule = "Use no quotation marks in the translation."
    if lettering := lettering_in(caption):
        rule = (
            "These texts will be drawn in the image, so copy each unchanged, inside quotation "
            f"marks, and quote nothing else: {_as_json(lettering)}"
        )
    request = f"Translate this caption of an image into {target}. {rule}"
    find_fault = partial(translation_fault, caption)
    return Assignment(f"{request}\nCaption: {_as_json(caption)}", find_fault, shows_image=False)


def _as_json(value: object) -> str:
    """With "<" escaped, a caption cannot spell a special token."""
    return json.dumps(value, ensure_ascii=False).replace("<", "\\u003c")


def write_texts(
    endpoint: Endpoint, work: Sequence[tuple[Pair, Assignment]], calls: CappedCalls
) -> list[Score]:
    """One row per assignment, with the text in `explanation` or the reason in `error`."""
    assignments = {assignment.request: assignment for _, assignment in work}
    requests = []
    for index, (pair, assignment) in enumerate(work):
        image = str(pair.generated) if pair.generated and assignment.shows_image else None
        requests.append(ScoringRequest((), image, assignment.request, str(index), pair.origin))

    def check(request: ScoringRequest) -> None:
        if assignments[str(request.prompt)].shows_image:
            require_generated(request)

    def write(ending: str, pair: JudgeInput) -> Verdict:
        content = [{"type": "image"} for _ in pair.images]
        content.append({"type": "text", "text": f"{pair.prompt}\n{ending}"})
        messages = [{"role": "user", "content": content}]
        reply = endpoint.reply(ChatRequest(messages, pair.images, _MAX_TOKENS))
        values = (fields.get("caption") for fields in json_objects(reply))
        if not (text := next((v for v in values if isinstance(v, str) and v), None)):
            raise NoScoreError(f"the reply has no JSON object with a caption: {reply[:200]!r}")
        if fault := assignments[str(pair.prompt)].find_fault(text):
            raise NoScoreError(f"{fault}: {text[:200]!r}")
        return Verdict(score=1, explanation=text)

    task = endpoint.as_task(partial(write, _FORMAT), _FORMAT)
    task = replace(task, check=check, reads_prompt=True, explain=True)

    def insisting() -> Task:
        ending = f"{_REMINDER}\n{_FORMAT}"
        answer = endpoint.as_task(partial(write, ending), ending).answer
        return replace(task, answer=answer, identity=digest(task.identity, ending))

    return list(calls.ask(task, insisting, requests).values())
