"""`sics data label` and `sics data select`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sics.cli import options
from sics.cli.options import settings
from sics.errors import UNSCORED_STATUS, InputError, refuse
from sics.io.outputs import claim
from sics.io.spreadsheets import as_number
from sics.judges.specs import is_named_by_host, name_files, name_judges
from sics.pairs import pair_files, pair_row, read_pairs
from sics.runtime.logs import counted, log
from sics.scoring.distributed import dismiss_other_ranks
from sics.scoring.run import score_pairs
from sics.scoring.runner import UNASKED
from sics.scoring.score_files import read_scores

from ..curation.tracks import claim_suite, write_suite
from ..importing.run import pair_folders
from ..options import PairsArgument, PairsOut, ReferencesOption, Repeated
from .teacher import Labelling, read_image_set

PROMPT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@options.scoring_flags(*options.ENDPOINT_FLAGS, *options.LOCAL_FLAGS, "processes")
def label(
    scoring: options.ScoringFlags,
    out: PairsOut,
    judge: Annotated[list[str], typer.Option(metavar="[NAME=]JUDGE", help="Repeatable.")],
    pairs: Annotated[
        Path | None, typer.Argument(help="A pairs file, or a folder of images.")
    ] = None,
    references: ReferencesOption = None,
    outputs: Annotated[
        list[Path] | None, typer.Option(help="A folder of generated images. Repeatable.")
    ] = None,
    model: options.ModelsOption = None,
    max_calls: options.MaxCallsOption = None,
    dry_run: options.CountCallsOption = False,
    also_rated: Annotated[
        bool, typer.Option("--also-rated", help="Also label pairs that people have rated.")
    ] = False,
    rubric: options.RubricOption = None,
    pattern: options.PatternOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Score and explain pairs with one or more teacher models."""
    if pairs and not (references or outputs):
        rows = read_image_set(pairs) if pairs.is_dir() else read_pairs(pairs)
    elif references and outputs and not pairs:
        rows = pair_folders(references, *outputs, pattern=pattern)
    else:
        raise InputError(
            "give either a pairs file or a folder, or both --references and --outputs."
        )
    inputs = [*filter(None, [pairs]), *(image for p in rows for image in pair_files(p))]
    with claim(out, inputs=inputs, overwrite=overwrite) as output:
        teachers = {}
        for name, spec in name_judges(judge, model or []).items():
            teacher = spec.load(rubric=rubric, **scoring.for_judge)
            use_model_name = is_named_by_host(name, spec) and teacher.name not in teachers
            teachers[teacher.name if use_model_name else name] = teacher.known_as(name)
        labelling = Labelling(rows, teachers, also_rated)
        if pairs and pairs.is_dir() and labelling.needs_references:
            raise InputError(
                "a folder by itself has no references. Give --references and --outputs, "
                "or a --rubric that judges one image, such as flux-reason."
            )
        output.check_rows(pair_row(pair, out.parent) for pair in labelling.planned())
        calls = labelling.calls_due()
        per_teacher = ", ".join(f"{count} to {name}" for name, count in calls.items())
        limit = "" if max_calls is None else f" The limit is {max_calls}."
        print(
            f"{counted(sum(calls.values()), 'call')} to make ({per_teacher}), "
            f"and one more for each reply with no score.{limit}",
            flush=True,
        )
        if dry_run:
            return
        outcomes = labelling.label(max_calls)
        dismiss_other_ranks()
        output.work.is_partial = UNASKED in outcomes
        output.write_rows(pair_row(pair, out.parent) for pair in rows)
    ratings = outcomes.pop("rated", 0)
    print(f"{counted(ratings, 'rating')}, after {counted(labelling.calls, 'call')}")
    for name, teacher in teachers.items():
        if teacher.usage and teacher.usage.prompt_tokens:
            log.info(f"{name} used {teacher.usage}.")
    if unasked := outcomes[UNASKED]:
        log.warning(f"--max-calls left {unasked} unlabelled. Run the same command to resume.")
    if failed := outcomes.total() - unasked:
        log.warning(f'{failed} got no score. The reason is in the "unlabelled" field of each pair.')
    log.info(f"Wrote {out}")
    if outcomes.total():
        raise typer.Exit(UNSCORED_STATUS)


@options.scoring_flags("max_tokens", "max_pixels")
def select(
    scoring: options.ScoringFlags,
    pairs: PairsArgument,
    out: PairsOut,
    count: Annotated[
        int | None, typer.Option("--count", "-n", min=1, help="Number of pairs for people to rate.")
    ] = None,
    minimum: Annotated[
        Repeated, typer.Option("--min", metavar="NAME=VALUE", help="A threshold. Repeatable.")
    ] = None,
    judge: options.JudgesOption = None,
    scores: options.ScoresOption = None,
    model: options.ModelsOption = None,
    rubric: options.RubricOption = None,
    maximum: Annotated[
        Repeated, typer.Option("--max", metavar="NAME=VALUE", help="An upper limit. Repeatable.")
    ] = None,
    mode: Annotated[
        Literal["stratified", "random", "doubtful"],
        typer.Option(help="How --count picks. Doubtful pairs are only for training."),
    ] = "stratified",
    by: Annotated[
        Repeated, typer.Option(metavar="FIELD", help="The strata. Default: subject and generator.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Random seed for the sample.")] = 0,
    diverse: Annotated[
        int | None,
        typer.Option(
            min=1, help="Prompts to pick per track. An --out with no suffix is a suite's folder."
        ),
    ] = None,
    best: Annotated[
        int | None, typer.Option(min=1, help="Pick from only this many best prompts per track.")
    ] = None,
    embedder: Annotated[
        str, typer.Option(help="The sentence-transformers model for --diverse.")
    ] = PROMPT_EMBEDDER,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Pick pairs for people to rate, keep those within thresholds, or pick diverse prompts."""
    from ..curation.diverse import diverse_prompts, read_prompts
    from . import select as picking

    if not (count or (mode == "stratified" and (minimum or maximum or diverse))):
        raise InputError(
            "give --count N, --diverse N, or --min or --max NAME=VALUE. A --mode needs --count."
        )
    if (count and diverse) or (not diverse and (best or embedder != PROMPT_EMBEDDER)):
        raise InputError("--best and --embedder need --diverse, which cannot go with --count.")
    if by and not (count and mode == "stratified"):
        raise InputError("--by names the strata of a --count in --mode stratified.")
    maxima = {name: _number(value) for name, value in settings(maximum, "--max", numeric=True)}
    thresholds = {name: _number(value) for name, value in settings(minimum, "--min", numeric=True)}
    files, judges = name_files(scores or []), name_judges(judge or [], model or [])
    refuse([f"two are named {name!r}. Write NAME=VALUE." for name in files.keys() & judges.keys()])
    selected = rows = read_prompts(pairs) if diverse else read_pairs(pairs)
    inputs = [pairs, *files.values(), *(file for row in rows for file in pair_files(row))]
    is_suite = bool(diverse and (out.is_dir() or not out.suffix))
    given = [] if is_suite else [pair_row(row, out.parent) for row in rows]
    claimed = (
        claim_suite(out, inputs, overwrite)
        if is_suite
        else claim(out, inputs=inputs, overwrite=overwrite)
    )
    with claimed as output:
        if not is_suite:
            output.check_rows(given)
        by_judge = {name: read_scores(path, name, rows) for name, path in files.items()}
        for name, spec in judges.items():
            scorer = spec.load(rubric=rubric, **scoring.for_judge)
            by_judge[name] = score_pairs(scorer.known_as(name), rows)
        if thresholds or maxima:
            selected, dropped = picking.at_least(rows, by_judge, thresholds, maxima)
            for name, drop in dropped.items():
                below = f"{drop.below} below {thresholds[name]:g}, " if name in thresholds else ""
                above = f"{drop.above} above {maxima[name]:g}, " if name in maxima else ""
                print(f"{name}: {below}{above}{drop.no_value} with no value")
        if diverse and selected:
            selected = diverse_prompts(selected, diverse, embedder, best, seed, for_suite=is_suite)
        elif count and mode == "random":
            selected = picking.at_random(selected, count, seed)
        elif count and mode == "stratified":
            opinions = picking.opinions_on(rows, by_judge)
            selected = picking.stratified(selected, opinions, count, seed, by or [])
        elif count:
            selected = picking.most_worth_rating(
                selected, picking.opinions_on(rows, by_judge), count
            )
        if not selected:
            causes = ["--count skips human-rated pairs."] if count else []
            causes += ["Try a lower --min or a higher --max."] if thresholds or maxima else []
            raise InputError(" ".join([f"none of the {len(rows)} pairs is left.", *causes]))
        selected = picking.with_scores(selected, by_judge)
        if is_suite:
            write_suite(out, selected, output)
        else:
            output.write_rows((pair_row(pair, out.parent) for pair in selected), safe=given)
    log.info(f"Wrote {out}")
    print(f"kept {len(selected)} of {counted(len(rows), 'pair')}")


def _number(text: str) -> float:
    if (number := as_number(text)) is None:
        raise InputError(f"{text!r} is not a number.")
    return number
