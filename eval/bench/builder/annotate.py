"""Asks a strong model to rate and classify a photo, and to write prompts for it."""

import json
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, field_validator

from sics.chat.endpoint import Endpoint
from sics.chat.prompts import json_objects
from sics.chat.types import ChatRequest
from sics.errors import NoScoreError, describe
from sics.records import Name, Number, Verdict
from sics.scoring.runner import JudgeInput, Task

SCENARIOS = {
    "background_changes": "the subject in another place",
    "viewing_angle_changes": "from another angle or distance",
    "interacts/occludes/moves": "in action, partly hidden, or with something else",
    "attribute_changes": "with another colour, shape or material",
    "style_changes": "in an artistic style",
    "imagination": "in a scene that could not be real",
}
_PROMPTS_EACH = 2
_MAX_TOKENS = 2048
_FORM = {
    "name": "what the main subject is, in a word or two",
    "quality": "an integer from 1 to 10, for how clear and well made the photo is",
    "share": "the part of the frame that the subject fills, from 0 to 1",
    "realism": "photorealistic or non-photorealistic",
    "kind": "animal, person or object",
    "category": "a broad class, such as mammal, toy, furniture, vehicle, clothing or food",
    "difficulty": "easy for a plain and even surface; mid for fine features on a coherent whole, "
    "such as legible type; hard for uneven texture and detail at several scales",
    "prompts": {name: [about] * _PROMPTS_EACH for name, about in SCENARIOS.items()},
}
_REQUEST = (
    "This photo is for a benchmark of image generators that must keep its main subject. "
    f"Describe it, and write {_PROMPTS_EACH} different image prompts for each scenario. A prompt "
    "calls the subject by its name alone, and does not say what it looks like in the photo. "
    f"Reply in JSON, with these keys:\n{json.dumps(_FORM, indent=1)}"
)


def _normalise_tier(value: object) -> object:
    return value.strip().lower().replace("medium", "mid") if isinstance(value, str) else value


class PhotoAnnotation(BaseModel):
    name: Name
    quality: Number = Field(ge=1, le=10)
    share: Number = Field(ge=0, le=1)
    realism: Name
    kind: Name
    category: Name
    difficulty: Annotated[Literal["easy", "mid", "hard"], BeforeValidator(_normalise_tier)]
    prompts: dict[str, list[Name]]

    @field_validator("prompts")
    @classmethod
    def _check_prompt_count(cls, prompts: dict[str, list[str]]) -> dict[str, list[str]]:
        if incomplete := [name for name in SCENARIOS if len(prompts.get(name, ())) < _PROMPTS_EACH]:
            raise ValueError(f"too few for {', '.join(incomplete)}")
        return {name: prompts[name][:_PROMPTS_EACH] for name in SCENARIOS}


def annotation_task(endpoint: Endpoint) -> Task:
    """A verdict's explanation is the photo's `PhotoAnnotation`, as JSON."""
    return endpoint.as_task(partial(_annotate, endpoint), _REQUEST)


def _annotate(endpoint: Endpoint, photo: JudgeInput) -> Verdict:
    content = [{"type": "text", "text": _REQUEST}, {"type": "image"}]
    messages = [{"role": "user", "content": content}]
    text = endpoint.reply(ChatRequest(messages, photo.images, _MAX_TOKENS))
    if not (fields := next(json_objects(text), None)):
        raise NoScoreError(f"the reply contains no JSON object: {text[:200]!r}")
    try:
        annotation = PhotoAnnotation.model_validate(fields)
    except ValidationError as error:
        raise NoScoreError(f"the reply is not as asked ({describe(error):.300})") from error
    return Verdict(score=annotation.quality, explanation=annotation.model_dump_json())
