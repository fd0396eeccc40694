"""The one definition of "the same subject", and the named subjects of one pair."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar
from unicodedata import normalize

from sics.errors import PairError
from sics.io.files import digest
from sics.io.spreadsheets import plain_name
from sics.preferences import choices_in
from sics.records import Pair, Verdict
from sics.references import Reference

Item = TypeVar("Item")
Unit = Literal["subject", "prompt", "output"]

_MIN_PROMPTS = 5


def subject_key(name: str) -> str:
    """Two names are the same subject if their keys are equal.

    Case is ignored, and so is the way in which Unicode spells an accented letter.
    """
    return normalize("NFC", normalize("NFD", name).casefold())


def subject_fingerprint(name: str) -> str:
    """A digest that lets a shared judge record its training subjects without their names."""
    return digest(subject_key(name))


def subject_of(pair: Pair) -> str:
    """The group that a pair belongs to: its subject, else its reference, else the pair alone."""
    if pair.subject:
        return f"subject {subject_key(pair.subject)}"
    return f"reference {pair.reference[0]}" if pair.reference else f"pair {pair.id}"


def independent_groups(pairs: Sequence[Pair]) -> tuple[Unit, list[str]]:
    """What is held out or resampled as a whole, and each pair's group.

    That is the subject. With only one, it is the prompt if there are enough, and else the output.
    Two outputs that a rater compared are in one group.
    """
    from scipy.cluster.hierarchy import DisjointSet  # `sics --help` does without SciPy

    if len(set(subjects := list(map(subject_of, pairs)))) != 1:
        return "subject", subjects

    def joined(names: list[str]) -> list[str]:
        sets, name_of = DisjointSet(names), dict(zip(map(id, pairs), names, strict=True))
        for choice in choices_in(pairs):
            sets.merge(name_of[id(choice.first)], name_of[id(choice.second)])
        # Named after its first pair, so that it does not depend on where the files are.
        first: dict[str, str] = {}
        return [first.setdefault(sets[name_of[id(pair)]], pair.id) for pair in pairs]

    prompts = [" ".join((pair.prompt or "").casefold().split()) for pair in pairs]
    if all(prompts) and len(set(groups := joined(prompts))) >= _MIN_PROMPTS:
        return "prompt", groups
    return "output", joined([str(pair.generated or pair.id) for pair in pairs])


def similar_name_key(name: str) -> str:
    """A key that is equal for similar names, such as `Dog 1` and `dog_1`. Only for warnings."""
    return plain_name(name).replace("_", "") or name


class SubjectSpellings(dict[str, str]):
    def __call__(self, name: str) -> str:
        """The first spelling of this subject that was seen."""
        return self.setdefault(subject_key(name), name)


def split_by_subject(references: Sequence[Item]) -> dict[str | None, list[Item]]:
    """The references of each subject. Unless all have a name, they are one unnamed subject."""
    names = list(filter(None, map(_name_of, references)))
    if not names or len(names) < len(references):
        return {None: list(references)}
    spelling = SubjectSpellings()
    subjects: dict[str | None, list[Item]] = {}
    for name, reference in zip(names, references, strict=True):
        subjects.setdefault(spelling(name), []).append(reference)
    return subjects


def check_names(references: Sequence[object]) -> None:
    if len({_name_of(reference) is None for reference in references}) > 1:
        raise PairError("some references have a name and some do not. Name all of them, or none")


def join_subjects(verdicts: Mapping[str | None, Verdict]) -> Verdict:
    """The verdict of the subject that has the lowest score, or no score, with all the scores."""
    if None in verdicts:
        return verdicts[None]
    scores = {name: verdict.score for name, verdict in verdicts.items()}
    name = min(scores, key=lambda name: (scores[name] is not None, scores[name] or 0))
    verdict = verdicts[name].model_copy(update={"subjects": scores})
    copy_scores = (each.copy_score for each in verdicts.values() if each.copy_score is not None)
    verdict.copy_score = max(copy_scores, default=None)
    verdict.is_copy = any(each.is_copy for each in verdicts.values())
    if verdict.score is None:
        verdict.error = f"{name}: {verdict.error}"
    elif len(scores) > 1:
        verdict.lowest_subject = name
    return verdict


def _name_of(reference: object) -> str | None:
    return reference.name if isinstance(reference, Reference) else None
