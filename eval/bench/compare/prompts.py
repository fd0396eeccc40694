"""Finds each generated image's prompt where it already is, and removes its trigger words."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from sics.errors import InputError
from sics.io.jsonl import read_rows, read_text
from sics.io.spreadsheets import CSV_SUFFIXES, as_text, plain_name, read_csv
from sics.output_folders import OutputFile

from ..suites.base import SuiteRow

_TABLES = ("metadata.jsonl", "metadata.csv")
_FILE_COLUMNS = ("file_name", "filename", "file", "image", "image_path", "generated", "output")
_PROMPT_COLUMNS = ("prompt", "text", "caption")
_MAX_LENGTH = 2000
# A1111's settings follow its prompt, and kohya's scripts put options after each of theirs.
_SETTINGS = re.compile(r"^(Negative prompt|Steps):|\s--[a-z]{1,4}\s", re.MULTILINE)
_COMFYUI_TEXTS = ("text", "t5xxl", "text_g", "prompt", "value", "string")
# Tags such as <lora:x:1>, the placeholders [V] and S*, weights, words such as p3r5on or zwx,
# and the usual trigger words that look like others.
_TRIGGERS = re.compile(
    r"<[^<>]*>|\[(\w|trigger|name)\]\*?|\b\w\*|[*{}()\[\]]|:[\d.]+|\b[a-z]+\d\w*"
    r"|\b(?:[b-df-hj-np-tv-xz]{3,}|ohwx|tok|ukj)\b",
    re.IGNORECASE,
)


class FoundPrompt(NamedTuple):
    text: str
    source: str


def find_prompts(
    models: Mapping[str, Sequence[OutputFile]], folders: Collection[Path], listed: Path | None
) -> dict[Path, FoundPrompt]:
    """The prompt of each file that has one. A table is looked for up to the given `folders`."""
    roots, read_table = [folder.resolve() for folder in folders], cache(_read_table)
    given = _read_listed(listed, models) if listed else {}

    def in_tables(file: OutputFile) -> str | None:
        above = (f for f in file.path.parents if any(map(f.is_relative_to, roots)))
        tables = (folder / name for folder in above for name in _TABLES)
        found = (_look_up(read_table(table), file.path) for table in tables if table.is_file())
        return next(filter(None, found), None)

    sources: dict[str, Callable[[OutputFile], str | None]] = {
        "--prompts": lambda file: given.get(file.path),
        ".txt files": lambda file: _in_text_file(file.path.with_suffix(".txt")),
        "metadata tables": in_tables,
        "image metadata": lambda file: _in_image(file.path),
        "names": lambda file: file.prompt,
    }
    prompts = {}
    for file in (file for files in models.values() for file in files):
        for source, read in sources.items():
            if text := " ".join(_SETTINGS.split(read(file) or "")[0][:_MAX_LENGTH].split()):
                prompts[file.path] = FoundPrompt(text, source)
                break
    return prompts


def without_triggers(prompts: Collection[str], is_word: Callable[[str], bool]) -> dict[str, str]:
    """Each of one model's prompts for one subject, without the words that only name the subject.

    Besides the usual forms, that is any unknown word that several prompts all have.
    """
    words = {p: re.findall(r"\w+(?:['-]\w+)*", _TRIGGERS.sub(" ", p).casefold()) for p in prompts}
    common = set.intersection(*map(set, words.values())) if len(words) > 1 else set()
    made_up = {word for word in common if not is_word(word)}
    return {p: " ".join(word for word in words[p] if word not in made_up) for p in prompts}


def _in_text_file(path: Path) -> str | None:
    return read_text(path) if path.is_file() else None


def _read_table(path: Path) -> dict[str, str]:
    """The prompts, by the name or the path that the table gives for each image."""
    if path.suffix.lower() in CSV_SUFFIXES:
        table = read_csv(path, {*_FILE_COLUMNS, *_PROMPT_COLUMNS})
        rows: list[dict[str, Any]] = table.parse(lambda _, cells: cells)
    else:
        rows = [{plain_name(k): v for k, v in r.others.items()} for r in read_rows(path, SuiteRow)]

    def cell(row: Mapping[str, Any], columns: Iterable[str]) -> str:
        texts = (as_text(row[name]) for name in columns if isinstance(row.get(name), str))
        return next(filter(None, texts), "")

    names = (cell(row, _FILE_COLUMNS).replace("\\", "/").removeprefix("./") for row in rows)
    return {name: cell(row, _PROMPT_COLUMNS) for name, row in zip(names, rows, strict=True)}


def _look_up(table: Mapping[str, str], image: Path) -> str | None:
    """The row that names the longest end of the path."""
    ends = (Path(*image.parts[start:]).as_posix() for start in range(len(image.parts)))
    return next((table[end] for end in ends if end in table), None)


def _in_image(path: Path) -> str | None:
    """Damaged metadata has no prompt. A damaged image is reported when it is scored."""
    with suppress(Exception), Image.open(path) as image:
        if text := image.info.get("parameters") or image.info.get("prompt"):
            return _in_graph(json.loads(text)) if text.startswith('{"') else str(text)
        # Outside a PNG file, A1111 writes its parameters as a comment in UTF-16.
        if image.format != "PNG":
            comment = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.UserComment]
            text = comment.removeprefix(b"UNICODE\0").decode("utf-16-be")
            return text if "\nSteps: " in text else None
    return None


def _in_graph(nodes: dict[str, Any]) -> str | None:
    """In a ComfyUI graph: the nearest text that leads into a sampler's positive input."""
    if isinstance(prompt := nodes.get("prompt"), str):  # the plain settings of other programs
        return prompt
    inputs = {name: node["inputs"] for name, node in nodes.items()}
    waiting = [
        own[name][0]
        for name in ("positive", "conditioning")
        for own in inputs.values()
        if isinstance(own.get(name), list)
    ][:1]
    for name in waiting:
        own = inputs.pop(name, {})
        for text in map(own.get, _COMFYUI_TEXTS):
            if isinstance(text, str) and text.strip():
                return text
        waiting += [v[0] for key, v in own.items() if isinstance(v, list) and key != "negative"]
    return None


def _read_listed(path: Path, models: Mapping[str, Sequence[OutputFile]]) -> dict[Path, str]:
    """`--prompts`: a table that names the images, or a list in the order of their numbers."""
    if path.suffix.lower() in (".jsonl", *CSV_SUFFIXES):
        table = _read_table(path)
        paths = (file.path for files in models.values() for file in files)
        if not (found := {image: text for image in paths if (text := _look_up(table, image))}):
            raise InputError(
                f'{path} has no prompt for any image. It needs the columns "file_name" and '
                '"prompt", or else write one prompt per line in a .txt file.'
            )
        return found
    lines = (line.strip() for line in read_text(path).splitlines())
    if not (prompts := [line for line in lines if line and not line.startswith("#")]):
        raise InputError(f"{path} has no prompts. Write one per line.")
    found, names = {}, defaultdict[str, set[str]](set)
    for file in (file for files in models.values() for file in files):
        names[file.subject].add(file.case)
    shared = {subject: _number_names(cases, len(prompts)) for subject, cases in names.items()}
    for model, files in models.items():
        for subject in {file.subject for file in files}:
            own = [file for file in files if file.subject == subject]
            cases = {file.case for file in own}
            if not (places := shared[subject] or _number_names(cases, len(prompts))):
                raise InputError(
                    f"{path} has {len(prompts)} prompts, and {model} has {len(cases)} images of "
                    f"{subject}. Their names do not tell which prompt each has. Give a .csv or "
                    '.jsonl file with the columns "file_name" and "prompt".'
                )
            found |= {file.path: prompts[places[file.case]] for file in own}
    return found


def _number_names(names: Collection[str], count: int) -> dict[str, int] | None:
    """The place of each name's prompt: the one number that counts them, or else their order."""
    if count == 1:
        return dict.fromkeys(names, 0)
    found = {
        name: re.findall(r"(?:(prompt|seed)[-_= ]?)?(\d{1,20})", name.lower()) for name in names
    }
    numbers = {name: [int(digits) for _, digits in found[name]] for name in names}
    counting = defaultdict(set)
    for cells in zip(*found.values(), strict=False):
        column = [int(digits) for _, digits in cells]
        if (first := min(column)) < 2 and set(column) == set(range(first, first + count)):
            counting[cells[0][0]].add(tuple(number - first for number in column))
    if counting:
        places, *rivals = counting.get("prompt") or counting.get("") or [()]
        return dict(zip(found, places, strict=True)) if places and not rivals else None
    if len(names) != count or not all(numbers.values()):
        return None
    return {name: place for place, name in enumerate(sorted(names, key=numbers.__getitem__))}
