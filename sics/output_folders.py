"""Reads the subject, the model, the step and the prompt from the paths of generated images."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sics.errors import InputError, PairError, attempt
from sics.images.folders import SIDECARS, images_in, photos_by_subject
from sics.io.spreadsheets import plain_name

_STEP = re.compile(
    r"(?<![a-z])(?:checkpoint|ckpt|(?:global.?)?steps?|epoch|iter(?:ation)?)[-_= ]?(\d{1,12})"
    r"|(?<![^-_/ ])(\d{1,12})[-_ ]?steps?\b",
    re.IGNORECASE,
)
# These trainers write a step with no word before it, and the time.
_TRAINER_NAMES = {
    # kohya's scripts and musubi-tuner
    r"(?<![^_])e(\d{6})(_\d{2,3})_\d{14}": r"epoch\1\2",
    r"(?<![^_])(\d{6})(_\d{2,3})_\d{14}": r"step\1\2",
    # ai-toolkit
    r"^\d{13}__(\d{9})(?=_)": r"step\1",
    # OneTrainer
    r"[\d-]{10}_[\d-]{8}-training-sample-(\d+)-\d+-\d+$": r"step\1",
}
_KOHYA_RUN = re.compile(r"(.+)_e?\d{6}_\d{2,3}_\d{14}")
# OneTrainer has a folder for each prompt, of which it keeps 32 characters.
_PROMPT_FOLDER = re.compile(r"\d{1,4} -(?: (.*?))??(?: - (no-ema))?")
_CUT_PROMPT = 32
_JOINING_WORDS = {
    *("a", "an", "the", "on", "in", "at", "with", "of", "as", "under", "over", "near", "wearing")
}
_TECHNICAL_WORD = re.compile(
    r".*\d.*|.*lora|seeds?|steps?|cfg|samples?|images?|img|outputs?|prompts?|validation|custom"
    r"|comfyui|flux|sdxl|rank|lr|prior|model|run|checkpoint|epochs?|trained|ema"
)
_NUMBERED_FOLDER = re.compile(r"(?:^|/)(\d{1,12})$|[-_](0\d{5}|0\d{8})$")
"""A number alone, or a checkpoint's name from kohya's scripts or ai-toolkit."""
_PLACEHOLDERS = {"{model}": "(?P<model>[^/]+?)", "{step}": r"(?P<step>\d{1,12})", "*": "[^/]*?"}


class OutputFile(NamedTuple):
    path: Path
    subject: str
    model: str
    """What tells its model from the folder's other models. It is empty if there is only one."""
    case: str
    """Its path without the model and the extension. Other models' images of a case share it."""
    prompt: str | None = None
    """If the name of the file or of a folder is one."""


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

    Each step number is its own model. With `split`, so is each first folder that is neither a
    subject nor a prompt.
    """
    matcher, result, root = SubjectMatcher(photos), OutputFolder(), folder.resolve()
    template = _compile(pattern, matcher) if pattern else None
    references = {path.resolve() for paths in photos.values() for path in paths}
    skipped = [path.resolve() for path in skip if not root.is_relative_to(path.resolve())]
    paths = [p for p in images_in(folder, SIDECARS) if p not in references]
    paths = [p.relative_to(root) for p in paths if not any(map(p.is_relative_to, skipped))]
    if not paths:
        raise InputError(f"{folder} has only references. Give a folder of generated images.")
    reader = _PathReader({p: attempt(matcher, p, root.parts[-2:]) for p in paths}, split)
    for path in paths:
        if template:
            found = attempt(_by_pattern, path, template, matcher, root.parts[-2:])
        else:
            found = attempt(reader.read, path)
        if isinstance(found, PairError):
            kind = result.ambiguous if isinstance(found, _AmbiguousError) else result.unmatched
            kind[root / path] = str(found)
            continue
        result.files.append(file := found._replace(path=root / path, prompt=reader.prompt(path)))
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


def _parts(path: Path) -> list[tuple[int, str]]:
    """Each name with its depth. That of the file is -1."""
    return [*enumerate(path.parent.parts), (-1, _plain_stem(path))]


def _words(name: str) -> list[str]:
    """The words of a name that may belong to a prompt."""
    if match := _PROMPT_FOLDER.fullmatch(name):
        words = (match[1] or "").split()
        return words[:-1] if len(match[1] or "") == _CUT_PROMPT else words
    return [word for word in plain_name(name).split("_") if not _TECHNICAL_WORD.fullmatch(word)]


def _is_prompt(name: str) -> bool:
    words = _words(name)
    is_phrase = len(words) > 2 and not _JOINING_WORDS.isdisjoint(words[:-1])
    return is_phrase or bool(_PROMPT_FOLDER.fullmatch(name))


class _PathReader:
    """What each name in a path stands for. That shows only beside the folder's other paths."""

    def __init__(self, subjects: Mapping[Path, str | PairError], split: bool) -> None:
        self._subjects, self._split = subjects, split
        names = defaultdict[int, set[str]](set)
        self._held = defaultdict[tuple[int, str], set[str]](set)
        self._holders = defaultdict[tuple[int, str], set[str]](set)
        self._runs = defaultdict[str, set[str]](set)
        for path, subject in subjects.items():
            for depth, name in _parts(path):
                names[depth].add(name)
                if isinstance(subject, str):
                    self._held[depth, name].add(subject)
                    self._holders[depth, subject].add(name)
            if isinstance(subject, str) and (run := _KOHYA_RUN.match(path.stem)):
                self._runs[subject].add(run[1])
        self._has_several = len(set().union(*self._held.values())) > 1
        self._step_depths, self._prompt_depths = set(), set()
        for depth, own in names.items():
            steps = {match[0] if (match := _STEP.search(name)) else None for name in own}
            if len(steps) > 1 or (depth >= 0 and any(steps)):
                self._step_depths.add(depth)
            # `swimming` is a prompt where it stands beside `riding a bike`.
            if 2 * sum(map(_is_prompt, own)) >= len(own):
                self._prompt_depths.add(depth)

    def prompt(self, path: Path) -> str | None:
        depths = self._prompt_depths | ({-1} if _is_prompt(_plain_stem(path)) else set())
        names = (name for depth, name in _parts(path)[::-1] if depth in depths)
        return next(filter(None, (" ".join(_words(name)) for name in names)), None)

    def read(self, path: Path) -> OutputFile:
        if isinstance(subject := self._subjects[path], PairError):
            raise subject
        folders, stem = [*path.parent.parts], _plain_stem(path)
        free = [depth for depth in range(len(folders)) if self._is_free(folders, depth, subject)]
        stepped = {
            depth
            for depth, name in enumerate(folders)
            if depth in self._step_depths and (depth in free or step_of(name))
        }
        of_model = sorted(stepped.union(free[:1] if self._split else ()))
        names = [self._model_name(folders, depth, subject) for depth in of_model]
        if folders and (match := _PROMPT_FOLDER.fullmatch(folders[-1])) and match[2]:
            names.append(match[2])
            folders[-1] = folders[-1].removesuffix(f" - {match[2]}")
        if len(self._runs[subject]) > 1 and (run := _KOHYA_RUN.match(path.stem)):
            names.append(_without(run[1], subject) if self._has_several else run[1])
            stem = stem.removeprefix(run[1])
        if -1 in self._step_depths and (step := _STEP.search(stem)):
            names.append(step[0])
            stem = stem.replace(step[0], "")
        case = [name for depth, name in enumerate(folders) if depth not in of_model]
        return OutputFile(path, subject, "/".join(filter(None, names)), "/".join([*case, stem]))

    def _names_subject(self, folders: Sequence[str], depth: int, subject: str) -> bool:
        """Whether the path relies on this folder for its subject, as in `dog-lora/0.png`."""
        name, others = folders[depth], [*folders[:depth], *folders[depth + 1 :]]
        is_only = _padded(subject) not in map(_padded, others)
        return _padded(subject) in _padded(name) and is_only and len(self._held[depth, name]) == 1

    def _is_free(self, folders: Sequence[str], depth: int, subject: str) -> bool:
        """Whether a folder may be a model. `dog-lora` is one if the dog has other folders too."""
        if depth in self._prompt_depths or _padded(folders[depth]) == _padded(subject):
            return False
        is_one_of_several = len(self._holders[depth, subject]) > 1
        return is_one_of_several or not self._names_subject(folders, depth, subject)

    def _model_name(self, folders: Sequence[str], depth: int, subject: str) -> str:
        """`cat_lora` and `dog_lora` are one model, trained for each subject."""
        is_shared = self._has_several and self._names_subject(folders, depth, subject)
        return _without(folders[depth], subject) if is_shared else folders[depth]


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
