"""`sics score`."""

import sys
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from sics.cli import options
from sics.errors import UNSCORED_STATUS, InputError, PairError
from sics.images.loading import PICTURE_URL
from sics.io.files import check_outputs, digest, staged
from sics.io.outputs import Claim, claim, read_json_rows
from sics.judges.registry import (
    DEFAULT_JUDGE,
    is_endpoint,
    load_judge,
)
from sics.judges.specs import default_name
from sics.pairs import stream_pairs
from sics.records import Score
from sics.references import files_of, references_in_order
from sics.rubric import DEFAULT_MAX_PIXELS
from sics.runtime.logs import counted, log
from sics.scoring.distributed import dismiss_other_ranks
from sics.scoring.run import ScoringRun, report_missing
from sics.scoring.runner import JudgeInput, ScoringRequest, Task
from sics.scoring.score_files import planned_scores, score_lines

app = typer.Typer()

_PICTURES_FOLDER = Path("sics-pictures")
_ROUNDING = 0.05


@app.command()
@options.scoring_flags()
def score(
    scoring: options.ScoringFlags,
    judge: Annotated[
        list[str], typer.Option(help=f"{options.JUDGE_HELP} Default: lite.", show_default=False)
    ] = [DEFAULT_JUDGE],  # noqa: B006
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[REFERENCE GENERATED...]", help="The reference comes first."),
    ] = None,
    pairs: Annotated[Path | None, typer.Option(help="A pairs file, instead of images.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the scores here.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add explanations.")] = False,
    model: Annotated[list[str] | None, typer.Option(help="The endpoint's model to use.")] = None,
    rubric: options.RubricOption = None,
    box: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LEFT,TOP,RIGHT,BOTTOM", help="The subject's box in the reference, in pixels."
        ),
    ] = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A mask of the reference, with the subject white."),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(
            help="The subject's name. Repeat it with --box or --mask for several subjects."
        ),
    ] = None,
    prompt: Annotated[
        str | None, typer.Option(help="The images' prompt, for a rubric that shows it.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Score generated images against their reference. Prints one JSON line per image."""
    if len(judge) > 1 or len(model or []) > 1:
        raise InputError("give one --judge and one --model. `sics align` compares several.")
    for folder in filter(Path.is_dir, images or []):
        raise InputError(
            f"{folder} is a folder. To score folders of images, run "
            "`sics compare REFERENCES FOLDER... --out DIR`."
        )
    if pairs and (box or mask or name):
        raise InputError('with --pairs, put each box, mask and name in the "reference" of its row.')
    if pairs and prompt:
        raise InputError('with --pairs, put each prompt in the "prompt" of its row.')
    if pairs and not images:
        requests = list(map(ScoringRequest.of, stream_pairs(pairs)))
    elif images and len(images) > 1 and not pairs:
        reference, *outputs = map(str, images)
        references = tuple(references_in_order([reference], box or [], mask or [], name or []))
        requests = [ScoringRequest(references, path, prompt, path, path) for path in outputs]
    else:
        raise InputError("give a reference and at least one generated image, or --pairs FILE.")
    sources = (item for request in requests for item in (*request.reference, request.generated))
    inputs = (path for item in chain([pairs], sources) for path in files_of(item))
    pictures = out.with_name(f"{out.stem}-pictures") if out else _PICTURES_FOLDER
    with (
        claim(out, inputs=inputs, overwrite=overwrite, folders=[pictures])
        if out
        else nullcontext() as output
    ):
        if report_missing(requests):
            # Each pair will fail to load, so no model is needed to give it its usual error.
            judge_name = model[0] if model else default_name(judge[0])
            task, draws = Task(judge_name, _changed_files, DEFAULT_MAX_PIXELS), False
        else:
            scorer = load_judge(
                judge[0],
                model=model[0] if model else None,
                rubric=rubric,
                **scoring.for_judge,
            )
            task = scorer.as_task(explain)
            # A lite judge explains with pictures. A chat model needs no folder for its text.
            draws = bool(scorer.rubric) and not (scorer.follows_rubrics or is_endpoint(judge[0]))
        if output:
            output.check_rows(planned_scores((request.id for request in requests), task))
        if explain and draws:
            check_outputs([pictures / "picture.jpg"])
        run = ScoringRun(task, requests, cache=not scoring.no_cache)
        dismiss_other_ranks()
        rows = _with_picture_files(run, pictures)
        if output:
            if not scoring.no_cache:  # with that flag, the user has asked for new scores
                _protect_scores(output, run)
            output.write_rows(row.model_dump() for row in rows)
            log.info(f"Scored {len(requests) - run.unscored} of {len(requests)} pairs: {out}")
        else:
            sys.stdout.writelines(score_lines(rows))
    if run.unscored:
        raise typer.Exit(UNSCORED_STATUS)


def _protect_scores(output: Claim, rows: Iterable[Score]) -> None:
    """Another model, or other images, can stand behind the same names."""
    old = {str(row.get("id")): row.get("score") for row in read_json_rows(output.path)}
    pairs = ((old.get(row.id), row.score) for row in rows) if old else ()
    if changed := sum(
        isinstance(before, int | float) and (after is None or abs(before - after) > _ROUNDING)
        for before, after in pairs
    ):
        output.protect(f"has {counted(changed, 'score')} that this run would change")


def _changed_files(pairs: Sequence[JudgeInput]) -> list[PairError]:
    return [PairError("a file was missing when the run started") for _ in pairs]


def _with_picture_files(rows: Iterable[Score], folder: Path) -> Iterator[Score]:
    """Save each row's picture to a file. Names are content digests, so they never collide."""
    for row in rows:
        if row.picture:
            path = folder / f"{digest(row.picture)[:12]}.jpg"
            with staged(folder) as scratch:
                (scratch / path.name).write_bytes(b64decode(row.picture.removeprefix(PICTURE_URL)))
            row.picture = str(path)
        yield row
