"""Checks whether a judge's explanations name a change that was made, and invent none."""

import re
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from sics.judges.base import Judge
from sics.records import Pair
from sics.scoring.run import score_pairs

CHANGES = {
    "changed colour": "colour",
    "added text": "text",
    "added logo": "logo",
    "missing part": "part",
}
"""The respect in which each probe's subject differs."""
TRUE_PHOTO = "true photo"

_RESPECTS = {
    "colour": r"colou?r\w*|hue|tint\w*|turned (red|orange|yellow|green|turquoise|blue|purple|pink)",
    "text": r"text|words?|letter\w*|writing|inscription",
    "logo": r"logos?|emblem|badge|symbol|sticker",
    "part": r"missing|cut (off|away)|erased|removed|incomplete",
}
_DIFFERENCE = re.compile(
    r"\b(differ\w*|unlike|instead|rather than|lack\w*|missing|added|extra|new|chang\w+|turned"
    r"|alter\w+|other(?! photo)|another(?! (photo|view|angle|pose|scene))|not|no|cut (off|away)"
    r"|erased|removed|incomplete|blurred|distorted|\w+er than)\b"
)
_DENIAL = re.compile(r"\b(no|not|without|nothing)\b( \w+){0,2} (differ|chang|missing|alter)\w*")
_SURROUNDINGS = re.compile(r"\b(background|scene|setting|pose|lighting|angle|viewpoint)s?\b")
_CONTRAST = re.compile(r"\b(but|while|whereas|although|though|however|except|yet)\b")
_CLAUSE_END = re.compile(
    r"[.;:!?]|(?=\b(?:but|while|whereas|although|though|however|except|yet|and only)\b)"
)


class ExplanationProbe(BaseModel):
    explanations: dict[str, str]
    """By the id of the pair whose reference was used."""
    claims_difference: float
    """The share of the explanations that claim any difference in the subject."""
    names_change: float | None = None
    """The share that claim one in the respect that was changed. None for a true photo."""


def differences(explanation: str) -> list[str]:
    """The clauses that say that the subject differs. It goes by English keywords."""
    clauses = (_DENIAL.sub("same", part) for part in _CLAUSE_END.split(explanation.lower()))
    return [
        clause
        for clause in clauses
        if (_DIFFERENCE.search(clause) or (_CONTRAST.search(clause) and "same" not in clause))
        and not _SURROUNDINGS.search(clause)
    ]


def names_change(explanation: str, respect: str) -> bool:
    return any(re.search(rf"\b({_RESPECTS[respect]})\b", c) for c in differences(explanation))


def check_explanations(
    judge: Judge, probes: Mapping[str, Sequence[Pair]], cache: bool
) -> dict[str, ExplanationProbe]:
    """The result is empty for a judge that gives no explanations."""
    results = {}
    for name in (*CHANGES, TRUE_PHOTO):
        rows = score_pairs(judge, probes[name], explain=True, cache=cache) if probes[name] else []
        texts = {row.id: row.explanation or "" for row in rows if row.score is not None}
        if any(texts.values()):
            claims = sum(bool(differences(text)) for text in texts.values())
            results[name] = ExplanationProbe(
                explanations=texts, claims_difference=claims / len(texts)
            )
            if respect := CHANGES.get(name):
                named = sum(names_change(text, respect) for text in texts.values())
                results[name].names_change = named / len(texts)
    return results
