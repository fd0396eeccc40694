"""Reads the subject, the model and the training step from the paths of generated images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sics.errors import InputError, PairError, attempt
from sics.images.folders import images_in, photos_by_subject
from sics.io.spreadsheets import plain_name

_STEP = re.compile(
    r"(?<![a-z])(?:checkpoint|ckpt|(?:global.?)?steps?|epoch|iter(?:ation)?)[-_= ]?(\d{1,12})"
    r"|(?<![^-_/ ])(\d{1,12})[-_ ]?steps?\b",
    re.IGNORECASE,
)
# kohya's scripts and ai-toolkit write a step with no word before it, and the time.
_TRAINER_NAMES = {
    r"_e(\d{6})(?=_\d\d_\d{14})": r"_epoch\1",
    r"_(\d{6})(?=_\d\d_\d{14})": r"_step\1",
    r"^\d{13}__(\d{9})(?=_)": r"step\1",
    r"(_(?:epoch|step)\d{6}_\d\d)_\d{14}": r"\1",
}
_NUMBERED_FOLDER = re.compile(r"(?:^|/)(\d{1,12})$")
_PLACEHOLDERS = {"{model}": "(?P<model>[^/]+?)", "{step}": r"(?P<step>\d{1,12})", "*": "[^/]*?"}


class OutputFile(NamedTuple):
    path: Path
    subject: str
    model: str
    """What tells its model from the folder's other models. It is empty if there is only one."""
    case: str
    """Its path without the model and the extension. Other models' images of a case share it."""


@dataclass
class OutputFolder:
    files: list[OutputFile] = field(default_factory=list)
    unmatched: dict[Path, str] = field(default_factory=dict)
    ambiguous: dict[Path, str] = field(default_factory=dict)
    """Both of these give the reason for each file."""
    doubtful: list[OutputFile] = field(default_factory=list)
    """The files whose name starts with a subject, and goes on with other words."""


class _AmbiguousError(PairError):
    pass


def read_references(references: Path) -> dict[str, list[Path]]:
    """The photos of each subject, from one photo or from a folder."""
    if references.is_file():
        return {references.stem: [references.absolute()]}
    return photos_by_subject(references)


class SubjectMatcher:
    """Finds a subject's name in a path, as whole words."""

    def __init__(self, subjects: Iterable[str]) -> None:
        self.subjects = {plain_name(subject): subject for subject in subjects}
        self._longest = max(name.count("_") + 1 for name in self.subjects)

    def __call__(self, relative: Path, outer: Sequence[str] = ()) -> str:
        """The `outer` folders, which are above `relative`, count only if it names no subject."""
        folders, stem = [*map(plain_name, relative.parent.parts)], plain_name(relative.stem)
        if exact := [name for name in folders if name in self.subjects]:
            return self.subjects[exact[-1]]
        in_stem = self._find(stem)
        found = list(dict.fromkeys([*in_stem, *(n for part in folders for n in self._find(part))]))
        found = found or next(filter(None, (self._find(plain_name(p)) for p in outer[::-1])), [])
        # In `dog_in_a_backpack`, the first word is the subject and the rest is the prompt.
        if len(found) > 1 and in_stem and f"{stem}_".startswith(f"{found[0]}_"):
            rest = re.sub("^(and|vs)_(an?_)?", "", stem.removeprefix(f"{found[0]}_"))
            found = found if f"{rest}_".startswith(f"{found[1]}_") else found[:1]
        if len(found) > 1:
            names = " and ".join(self.subjects[name] for name in found)
            raise _AmbiguousError(f"its path names several subjects: {names}")
        if not found and len(self.subjects) > 1:
            raise PairError("its path names no subject")
        return self.subjects[(found or list(self.subjects))[0]]

    def _find(self, text: str) -> list[str]:
        """The subjects in a plain name, in order. `backpack_dog` hides `backpack` and `dog`."""
        words, found, covered = text.split("_"), [], 0
        for start in range(len(words)):
            ends = range(min(len(words), start + self._longest), max(start, covered), -1)
            if end := next((e for e in ends if "_".join(words[start:e]) in self.subjects), 0):
                found.append("_".join(words[start:end]))
                covered = end
        return list(dict.fromkeys(found))


def step_of(model: str) -> tuple[str, int] | None:
    """A model's name without its step number, and that number."""
    if not (matches := [*_STEP.finditer(model)] or [*_NUMBERED_FOLDER.finditer(model)]):
        return None
    last = matches[-1]
    series = model[: last.start()] + model[last.end() :]
    return series.strip("-_/ "), int(last[last.lastindex or 0])


def name_folders(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell the folders apart."""
    paths = [folder.resolve().parts for folder in folders]
    for depth in range(1, max(map(len, paths), default=0)):
        if len(set(names := ["/".join(parts[-depth:]) for parts in paths])) == len(set(paths)):
            return names
    return ["/".join(parts) for parts in paths]


def read_outputs(
    folder: Path,
    photos: Mapping[str, Sequence[Path]],
    pattern: str | None = None,
    *,
    split: bool = True,
    skip: Collection[Path] = (),
) -> OutputFolder:
    """Match the images in a folder, except the photos and whatever is inside `skip`.

    Each step number is its own model. With `split`, so is each first folder that is no subject.
    """
    matcher, result, root = SubjectMatcher(photos), OutputFolder(), folder.resolve()
    template = _compile(pattern, matcher) if pattern else None
    references = {path.resolve() for paths in photos.values() for path in paths}
    skipped = [path.resolve() for path in skip if not root.is_relative_to(path.resolve())]
    paths = [p for p in images_in(folder) if p not in references]
    paths = [p.relative_to(root) for p in paths if not any(map(p.is_relative_to, skipped))]
    if not paths:
        raise InputError(f"{folder} has only references. Give a folder of generated images.")
    levels = _step_levels(paths)
    for path in paths:
        if template:
            found = attempt(_by_pattern, path, template, matcher, root.parts[-2:])
        else:
            found = attempt(_by_names, path, matcher, root.parts[-2:], levels, split)
        if isinstance(found, PairError):
            kind = result.ambiguous if isinstance(found, _AmbiguousError) else result.unmatched
            kind[root / path] = str(found)
            continue
        result.files.append(file := found._replace(path=root / path))
        name = plain_name(file.subject)
        in_folder = name in map(plain_name, path.parent.parts)
        if not (template or in_folder) and re.match(rf"{name}_\D", plain_name(path.stem)):
            result.doubtful.append(file)
    return result


def _plain_stem(path: Path) -> str:
    stem = path.stem
    for name, replacement in _TRAINER_NAMES.items():
        stem = re.sub(name, replacement, stem)
    return stem


def _step_levels(paths: Sequence[Path]) -> set[int]:
    """The depths at which step numbers differ. -1 is the file's name."""
    steps: dict[int, set[str | None]] = defaultdict(set)
    for path in paths:
        for depth, name in [*enumerate(path.parent.parts), (-1, _plain_stem(path))]:
            steps[depth].add(match[0] if (match := _STEP.search(name)) else None)
    return {
        depth for depth, names in steps.items() if len(names) > 1 or (depth >= 0 and any(names))
    }


def _by_names(
    path: Path, matcher: SubjectMatcher, outer: Sequence[str], levels: set[int], split: bool
) -> OutputFile:
    subject, folders, stem = matcher(path, outer), path.parent.parts, _plain_stem(path)
    # `cat_on_the_beach` and `cat_lora` belong to the subject. `cat_lora_step500` is also a model.
    free = [i for i, name in enumerate(folders) if _padded(subject) not in _padded(name)]
    stepped = {i for i, name in enumerate(folders) if i in levels and (i in free or step_of(name))}
    of_model = sorted(stepped.union(free[:1] if split else ()))
    names = [_without(folders[i], subject) for i in of_model]
    if -1 in levels and (step := _STEP.search(stem)):
        names.append(step[0])
        stem = stem.replace(step[0], "")
    case = [name for i, name in enumerate(folders) if i not in of_model]
    return OutputFile(path, subject, "/".join(names), "/".join([*case, stem]))


def _padded(name: str) -> str:
    return f"_{plain_name(name)}_"


def _without(name: str, subject: str) -> str:
    padded, word = _padded(name), _padded(subject)
    return padded.replace(word, "_").strip("_") if word in padded else name


def _compile(pattern: str, matcher: SubjectMatcher) -> re.Pattern[str]:
    spellings = (name.replace("_", r"[\W_]+") for name in matcher.subjects)
    names = "|".join(sorted(spellings, key=len, reverse=True))
    known = _PLACEHOLDERS | {"{subject}": rf"(?P<subject>{names})(?!\d)"}
    parts = re.split(r"(\{[^{}]*\}|\*)", re.sub(r"\*+", "*", pattern.replace("\\", "/")))
    fields = [part for part in parts[1::2] if part != "*"]
    if not fields or len(set(fields) & known.keys()) < len(fields):
        raise InputError(
            f"--pattern {pattern}: use each of {{subject}}, {{model}} and {{step}} at most once, "
            "and * for any text, as in '{model}/img{subject}-*.png'."
        )
    body = "".join(known.get(part) or re.escape(part) for part in parts)
    return re.compile(rf"(?:^|/){body}(?:\.\w+)?$", re.IGNORECASE)


def _by_pattern(
    path: Path, template: re.Pattern[str], matcher: SubjectMatcher, outer: Sequence[str]
) -> OutputFile:
    if not (match := template.search(case := path.as_posix())):
        raise PairError("its path does not fit --pattern")
    found = match.groupdict()
    subject = matcher(Path(found["subject"], "_")) if "subject" in found else matcher(path, outer)
    step = found.get("step") and f"step-{int(found['step'])}"
    for start, end in sorted(map(match.span, found.keys() - {"subject"}), reverse=True):
        case = case[:start] + case[end:]
    model = "/".join(filter(None, [found.get("model"), step]))
    return OutputFile(path, subject, model, case.removesuffix(path.suffix).strip("/"))
