"""The fields of a captions file, and the PRISM-Bench suite that its rows can form."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from sics.errors import InputError
from sics.io.files import check_outputs, staged, write_text
from sics.io.jsonl import to_lines
from sics.io.outputs import Claim, claim
from sics.io.spreadsheets import plain_name
from sics.pairs import relative
from sics.records import Pair
from sics.runtime.logs import counted, log

CHARACTERISTICS = ("imagination", "entity", "text_rendering", "style", "affection", "composition")
REASONING = "long_text"
ORIGINAL = "original"
SUITE_TRACKS = (*CHARACTERISTICS, REASONING)
_CAPTIONS = "captions"
SOURCE_LANGUAGE = "en"


def track_of(row: Pair) -> str:
    return plain_name(row.others.get("track") or "")


def by_track(rows: Sequence[Pair]) -> dict[str, list[Pair]]:
    tracks = defaultdict(list)
    for row in rows:
        tracks[track_of(row)].append(row)
    return dict(tracks)


def suite_candidates(rows: Sequence[Pair]) -> list[Pair]:
    """The rows that a suite can hold. Row N of a track must be one prompt in every language."""
    known = [row for row in rows if track_of(row) in SUITE_TRACKS]
    if not known:
        raise InputError(
            f'a suite needs prompts with a "track": {", ".join(SUITE_TRACKS)}. '
            "To make one track of them all, write to a file such as --out prism/entity.jsonl."
        )
    if others := [row for row in rows if track_of(row) not in (*SUITE_TRACKS, ORIGINAL)]:
        log.warning(
            f"left out {counted(len(others), 'prompt')} in no track of PRISM-Bench, "
            f"such as {others[0].origin}."
        )
    languages = {language for row in known for language in _prompts(row)}
    complete = [row for row in known if _prompts(row).keys() == languages]
    if not complete:
        raise InputError(f"no prompt is in all of the languages {', '.join(sorted(languages))}.")
    if lacking := len(known) - len(complete):
        log.warning(f"left out {counted(lacking, 'prompt')} with a missing translation.")
    return complete


def _prompts(row: Pair) -> dict[str, str]:
    """The row's prompt, by language."""
    translations = row.others.get("translations") or {}
    if not isinstance(translations, dict) or not all(
        is_language(code) and isinstance(text, str) and text.strip()
        for code, text in translations.items()
    ):
        raise InputError(f'{row.origin}: write "translations" as {{"zh": "the prompt"}}.')
    return translations | {SOURCE_LANGUAGE: str(row.prompt)}


def is_language(code: str) -> bool:
    """Whether it has the form of a BCP 47 code, such as `zh` or `pt-BR`."""
    return bool(re.fullmatch(r"[a-z]{2,3}(-[A-Za-z0-9]{2,8}){0,3}", code))


def claim_suite(
    folder: Path, inputs: Sequence[Path], overwrite: bool
) -> AbstractContextManager[Claim]:
    check_outputs(_suite_files(folder), inputs)
    first = _file(folder, SOURCE_LANGUAGE, REASONING)
    return claim(first, overwrite=overwrite, folders=[folder / _CAPTIONS])


def write_suite(folder: Path, rows: Sequence[Pair], output: Claim) -> None:
    """Write `captions/<language>/<track>.jsonl`, in place of any earlier suite."""
    texts = {}
    for track, own in by_track(rows).items():
        for language in _prompts(own[0]):
            path = _file(folder, language, track)
            texts[path] = to_lines(_suite_row(row, language, path.parent) for row in own)
    earlier, home = _suite_files(folder), folder / _CAPTIONS
    # Images are matched to prompts by row number, so a changed suite would mislabel them.
    if any(path.read_text("utf-8", "replace") != texts.get(path) for path in earlier):
        output.protect("already has a suite with other prompts", folder)
    with staged(home, remove=earlier) as scratch:
        for path, text in texts.items():
            write_text(scratch / path.relative_to(home), text)


def _suite_row(row: Pair, language: str, home: Path) -> dict[str, str]:
    image = {"source_image": relative(row.generated, home)} if row.generated else {}
    return {"prompt": _prompts(row)[language], "source_id": row.id, **image}


def _file(folder: Path, language: str, track: str) -> Path:
    return folder / _CAPTIONS / language / f"{track}.jsonl"


def _suite_files(folder: Path) -> list[Path]:
    return [file for track in SUITE_TRACKS for file in folder.glob(f"{_CAPTIONS}/*/{track}.jsonl")]
