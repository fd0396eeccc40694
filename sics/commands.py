"""`sics score`, and the options that other commands share with it."""

import sys
from base64 import b64decode
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from sics.errors import UNSCORED_STATUS, InputError, refuse
from sics.files import check_outputs, digest, staged
from sics.hardware import Precision
from sics.judges.loading import DEFAULT_CONCURRENCY, DEFAULT_JUDGE, DEFAULT_TIMEOUT, load_judge
from sics.pages import PICTURE_URL
from sics.pairs import stream_pairs
from sics.progress import log
from sics.records import Score
from sics.scoring import Job, ScoringRun, score_lines, write_scores

app = typer.Typer()

_PICTURES = Path("sics-pictures")
JUDGE_HELP = "lite, a judge folder, a hub id, an endpoint's base URL, or a baseline such as dinov2."
RubricOption = Annotated[
    str | None,
    typer.Option(help="A rubric's name or YAML file. The default is sics, or a judge's own."),
]
JudgesOption = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]JUDGE", help=f"{JUDGE_HELP} Repeatable.")
]
ScoresOption = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]FILE", help="A scores file. Repeatable.")
]
ModelsOption = Annotated[
    list[str] | None, typer.Option(help="An endpoint's model. Repeat it for several, in order.")
]
NoCacheOption = Annotated[
    bool, typer.Option("--no-cache", help="Neither read nor store cached verdicts.")
]
ConcurrencyOption = Annotated[int, typer.Option(min=1, help="Requests at once to an endpoint.")]
TimeoutOption = Annotated[float, typer.Option(help="Seconds to wait for an endpoint's answer.")]
DeviceOption = Annotated[
    str | None,
    typer.Option(help="cpu, cuda, cuda:N or mps. The default is a GPU, if there is one."),
]
PrecisionOption = Annotated[
    Precision, typer.Option(help="auto is bf16 on CUDA and fp32 elsewhere. int8 is for CPUs.")
]
TestOption = Annotated[
    Path | None, typer.Option(help="Test pairs, whose subjects and images are not trained on.")
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace what the output folder holds.")
]
ProcessesOption = Annotated[int, typer.Option(min=1, help="Processes on each node, one a GPU.")]
DeepSpeedOption = Annotated[
    str | None, typer.Option(help="zero2, zero3, zero3-offload, or a DeepSpeed JSON file.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print what training would do. Needs no GPU or weights.")
]


def settings(words: list[str] | None, flag: str) -> list[tuple[str, str]]:
    found = [word.partition("=") for word in words or []]
    refuse([f"{flag} {''.join(f)}: write NAME=VALUE." for f in found if not (f[0] and f[1])])
    return [(name.strip(), value.strip()) for name, _, value in found]


@app.command()
def score(
    judge: Annotated[
        list[str], typer.Option(help=f"{JUDGE_HELP} The default is lite.", show_default=False)
    ] = [DEFAULT_JUDGE],  # noqa: B006
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[REFERENCE GENERATED...]", help="A reference, then its outputs."),
    ] = None,
    pairs: Annotated[Path | None, typer.Option(help="A pairs file, in place of images.")] = None,
    out: Annotated[Path | None, typer.Option(help="Write the scores here.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Add explanations.")] = False,
    model: Annotated[
        list[str] | None, typer.Option(help="The model, where an endpoint has several.")
    ] = None,
    rubric: RubricOption = None,
    no_cache: NoCacheOption = False,
    concurrency: ConcurrencyOption = DEFAULT_CONCURRENCY,
    timeout: TimeoutOption = DEFAULT_TIMEOUT,
    device: DeviceOption = None,
    precision: PrecisionOption = "auto",
) -> None:
    """Score generated images against their reference, one JSON line each."""
    if len(judge) > 1 or len(model or []) > 1:
        raise InputError("give one --judge and one --model. `sics align` compares several.")
    if pairs and not images:
        jobs = list(map(Job.of, stream_pairs(pairs)))
    elif images and len(images) > 1 and not pairs:
        reference, *outputs = map(str, images)
        jobs = [Job(path, path, (reference,), path) for path in outputs]
    else:
        raise InputError("give a reference and at least one generated image, or --pairs FILE.")
    if out:
        read = (Path(path) for job in jobs for path in (*job.reference, job.generated) if path)
        check_outputs([out], chain([pairs] if pairs else [], read))
    scorer = load_judge(
        judge[0],
        model=model[0] if model else None,
        rubric=rubric,
        concurrency=concurrency,
        timeout=timeout,
        device=device,
        precision=precision,
    )
    run = ScoringRun(scorer, jobs, explain, cache=not no_cache)
    rows = _with_picture_files(run, out.with_name(f"{out.stem}-pictures") if out else _PICTURES)
    if out:
        write_scores(out, rows)
        log.info(f"Scored {len(jobs) - run.unscored} of {len(jobs)} pairs: {out}")
    else:
        sys.stdout.writelines(score_lines(rows))
    if run.unscored:
        raise typer.Exit(UNSCORED_STATUS)


def _with_picture_files(rows: Iterable[Score], folder: Path) -> Iterator[Score]:
    """Each is named by its content, so that none replaces another."""
    for row in rows:
        if row.picture:
            path = folder / f"{digest(row.picture)[:12]}.jpg"
            with staged(folder) as scratch:
                (scratch / path.name).write_bytes(b64decode(row.picture.removeprefix(PICTURE_URL)))
            row.picture = str(path)
        yield row
