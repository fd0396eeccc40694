"""`sics data caption`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from sics.cli import options
from sics.errors import UNSCORED_STATUS, InputError, PairError, refuse
from sics.io.outputs import claim
from sics.io.spreadsheets import as_number, plain_name
from sics.judges.registry import is_endpoint, load_judge
from sics.pairs import pair_files, pair_row, read_pairs
from sics.runtime.logs import counted, log
from sics.scoring.run import CappedCalls
from sics.scoring.runner import UNASKED

from .tracks import CHARACTERISTICS, ORIGINAL, SOURCE_LANGUAGE, SUITE_TRACKS, is_language

_DEFAULT_THRESHOLD = 7.0
_LABEL_FIRST = "Score the images first, with `sics data label IMAGES --rubric flux-reason`."


@options.scoring_flags(*options.ENDPOINT_FLAGS)
def caption(
    scoring: options.ScoringFlags,
    pairs: Annotated[Path, typer.Argument(help="Images labelled with the rubric flux-reason.")],
    out: Annotated[Path, typer.Option(help="The pairs file to write, with one row per caption.")],
    judge: Annotated[str, typer.Option(help="An endpoint's URL.")],
    model: Annotated[str | None, typer.Option(help="The endpoint's model.")] = None,
    minimum: Annotated[
        list[str] | None,
        typer.Option(
            "--min", metavar="[NAME=]SCORE", help="The threshold. Repeatable. Default: 7."
        ),
    ] = None,
    min_alignment: Annotated[
        float, typer.Option(min=1, max=10, help="The threshold for an existing caption.")
    ] = _DEFAULT_THRESHOLD,
    translate: Annotated[
        list[str] | None, typer.Option(metavar="LANGUAGE", help="A code such as zh. Repeatable.")
    ] = None,
    max_calls: options.MaxCallsOption = None,
    dry_run: options.CountCallsOption = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Caption each image for the characteristics that it passed, and join the captions."""
    from sics.chat.endpoint import Endpoint

    from .captioning import (
        ALIGNMENT_RUBRIC,
        Captioning,
        characteristic_scores,
        is_caption,
        passed_images,
    )

    thresholds, languages = _thresholds(minimum or []), _languages(translate or [])
    if not is_endpoint(judge):
        raise InputError("give an endpoint's URL as --judge. vLLM can serve a local model.")
    if pairs.is_dir():
        raise InputError(f"{pairs} is a folder. {_LABEL_FIRST}")
    rows = read_pairs(pairs)
    inputs = [pairs, *(file for row in rows for file in pair_files(row))]
    if any(map(is_caption, rows)):
        raise InputError(
            f"{pairs} is already captioned. Give the file that `sics data label` wrote. "
            "With the same --out, the captions are not paid for again."
        )
    if (unrated := sum(not characteristic_scores(row) for row in rows)) == len(rows):
        raise InputError(f"{pairs} has no scores for the six characteristics. {_LABEL_FIRST}")
    if not (images := passed_images(rows, thresholds)):
        raise InputError(f"no image in {pairs} passed a characteristic. Lower --min.")
    checker = load_judge(judge, model=model, rubric=ALIGNMENT_RUBRIC, **scoring.for_endpoint)
    writer = Endpoint(judge, model, **scoring.for_endpoint)
    captioning = Captioning(images, writer, checker, min_alignment, languages)
    given = [pair_row(row, out.parent) for row in rows]
    with claim(out, inputs=inputs, overwrite=overwrite) as output:
        # The captions that are in --out already must come from the cache, or they would be lost.
        cached = [caption.as_pair() for caption in captioning.caption(CappedCalls(0))]
        output.check_rows([*given, *(pair_row(pair, out.parent) for pair in cached)])
        print(f"{len(images)} of {counted(len(rows), 'image')} passed a characteristic")
        limit = "" if max_calls is None else f" The limit is {max_calls}."
        print(
            f"At most {counted(captioning.calls_due(), 'call')} to make, "
            f"and one more for each unusable reply.{limit}",
            flush=True,
        )
        if dry_run:
            return
        captions = captioning.caption(calls := CappedCalls(max_calls))
        output.work.is_partial = bool(calls.prevented)
        output.write_rows((pair_row(c.as_pair(), out.parent) for c in captions), safe=given)

    written = Counter(caption.track for caption in captions if caption.text)
    print(f"{counted(written.total(), 'caption')}, after {counted(calls.made, 'call')}")
    print(*(f"{track}: {written[track]}" for track in SUITE_TRACKS), sep="\n")
    if existing := sum(bool(image.pair.prompt) for image in images):
        failed = existing - sum(caption.track == ORIGINAL for caption in captions)
        print(f"{ORIGINAL}: {written[ORIGINAL]} ({failed} failed the alignment check)")
    for language in languages:
        translated = sum(language in caption.translated for caption in captions)
        print(f"translated into {language}: {translated}")
    for purpose, usage in [("Writing", writer.usage), ("Checking", checker.usage)]:
        if usage and usage.prompt_tokens:
            log.info(f"{purpose} used {usage}.")
    answers = [(c.id, row) for c in captions for row in (c.answer, *c.translations.values())]
    if calls.prevented:
        log.warning("--max-calls stopped the run. Run the same command to resume.")
    if errors := [
        f"{id}: {row.error}" for id, row in answers if row.error and row.method != UNASKED
    ]:
        log.warning(
            f'{len(errors)} captions or translations failed. Their rows have "uncaptioned" or '
            f'"untranslated". The first is {errors[0]}'
        )
    if unrated:
        log.warning(f"left out {counted(unrated, 'image')} with no scores. Resume `data label`.")
    log.info(f"Wrote {out}")
    if calls.prevented or errors or unrated:
        raise typer.Exit(UNSCORED_STATUS)


def _thresholds(words: list[str]) -> dict[str, float]:
    """A characteristic's own threshold takes priority over one for all."""
    thresholds = {}
    for word in words:
        name, _, value = word.rpartition("=")
        if plain_name(name) not in ("", *CHARACTERISTICS):
            raise InputError(f"--min {word}: name one of {', '.join(CHARACTERISTICS)}.")
        try:
            threshold = as_number(value)
        except PairError:
            threshold = None
        if threshold is None or not 1 <= threshold <= 10:
            raise InputError(f"--min {word}: give a score from 1 to 10, such as 7 or style=8.")
        thresholds[plain_name(name)] = threshold
    return {
        name: thresholds.get(name, thresholds.get("", _DEFAULT_THRESHOLD))
        for name in CHARACTERISTICS
    }


def _languages(words: list[str]) -> list[str]:
    codes = [code.strip() for word in words for code in word.split(",")]
    invalid = [code for code in codes if code == SOURCE_LANGUAGE or not is_language(code)]
    refuse([f"--translate {code}: give a code other than en, such as zh." for code in invalid])
    return list(dict.fromkeys(codes))
