"""Builds an alignment report from rated pairs, and judges or their scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sics.errors import InputError, refuse
from sics.io.files import check_outputs, file_digest, staged, write_text
from sics.judge_folder import TrainedOn
from sics.judges.registry import check_judge, trained_on
from sics.judges.specs import JudgeSpec
from sics.pairs import read_pairs
from sics.records import Score
from sics.reports.html import REPORT_FILE
from sics.reports.tables import TABLES_FOLDER
from sics.rubric import load_rubric
from sics.runtime.extras import require
from sics.scoring.disagreements import explain_worst
from sics.scoring.run import score_pairs, scores_path, write_scores
from sics.scoring.score_files import read_scores

from ..gallery import GALLERY_FILE, with_gallery
from ..judge_arguments import JudgeArgument, as_specs
from .breakdown import group_pairs
from .gallery import DISAGREEMENT, gallery_items
from .inputs import JudgeScores, RatedPairs, Scale, incomparable, take_rater
from .preferences import PreferenceTest
from .probes import make_probes, run_probes
from .report import ALIGNMENT_FILE, table_files, write_report
from .results import Alignment, measure


def align(
    pairs: str | Path,
    out: str | Path,
    *,
    judges: Mapping[str, JudgeArgument] = {},
    scores: Mapping[str, str | Path] = {},
    as_judges: Sequence[str] = (),
    scales: Mapping[str, Scale] = {},
    trained: Mapping[str, str | Path] = {},
    by: Sequence[str] = (),
    probes: bool = False,
    seed: int = 0,
    rubric: str | Path | None = None,
    cache: bool = True,
    **options: Any,
) -> Alignment:
    """Measure how well judges agree with the ratings, and write a report.

    Args:
        pairs: A pairs file with ratings or preferences.
        out: The folder for `report.html`, `alignment.json`, the tables and the judges' scores.
        judges: The judges to run, by name. Each is a `Judge`, or a name, path or URL that
            `load_judge` accepts.
        scores: Existing scores files, by name.
        as_judges: Raters to compare with the other raters, as if they were judges.
        scales: The lowest and highest score of a judge or a file, by name.
        trained: The judge folder behind a file, an endpoint or a loaded `Judge`, by name. It is
            used to check that the judge was not trained on these pairs.
        by: Fields to break the results down by, in addition to `generator`.
        probes: Also test each of `judges` on changed references.
        seed: The random seed for the resamples and the probes.
        rubric: A rubric's name or file. The default is `sics`.
        cache: Whether to read and store cached verdicts.
        **options: Passed to `load_judge`, such as `device`.

    Returns:
        The contents of `alignment.json`.

    Example:
        >>> judges = {"mine": "runs/judge", "other": MyJudge()}
        >>> sics.align("test.jsonl", "report", judges=judges).judges["mine"].kendall
    """
    pairs, out, specs = Path(pairs), Path(out), as_specs(judges)
    files = {name: Path(path) for name, path in scores.items()}
    _check_names([*judges, *scores, *as_judges], {"--scale": scales, "--trained": trained})
    if probes and not judges:
        raise InputError("--probes scores new images, so it needs a --judge.")
    score_paths = [path(out, name) for name in judges for path in (scores_path, _unfinished_path)]
    outputs = [out / ALIGNMENT_FILE, out / REPORT_FILE, out / TABLES_FOLDER / "agreement.md"]
    check_outputs(
        [*outputs, out / GALLERY_FILE, *score_paths, *table_files(out)], [pairs, *files.values()]
    )
    loaded_rubric = load_rubric(rubric)
    rows = read_pairs(pairs, lambda rows: incomparable(rows, loaded_rubric))
    existing = {name: read_scores(path, name, rows) for name, path in files.items()}
    existing |= {rater: take_rater(rows, rater) for rater in as_judges}
    rated, preferences = RatedPairs(rows, loaded_rubric), PreferenceTest(rows, by, seed)
    if not rated.labelled:
        raise InputError(f'{pairs} has no "ratings" or "preferences" to compare with.')
    groups = group_pairs(rated.pairs, by) if rated.pairs else {}
    scales = {**dict.fromkeys(as_judges, rated.scale), **scales}
    joined = {name: _join(rated, name, existing[name], scales) for name in existing}
    for spec in specs.values():
        check_judge(spec.judge, model=spec.model, rubric=rubric, api_key=options.get("api_key"))
    fingerprints = _fingerprints(specs, trained)
    origins = {name: _file_label(path) for name, path in files.items()}
    origins |= dict.fromkeys(as_judges, "a rater of the pairs file")

    with TemporaryDirectory() as scratch:
        if probes:
            require("local")
        probe_pairs = make_probes(rated.labelled, Path(scratch), seed) if probes else {}
        probed, scored = {}, {}
        for name, spec in specs.items():
            judge = spec.load(rubric=rubric, **options)
            results = scored[name] = score_pairs(judge, rated.labelled, cache=cache)
            _keep_scores(out, name, results, cached=cache and bool(judge.identity))
            explain_worst(judge, rated.pairs, results, cache)
            if probes:
                probed[name] = run_probes(judge, probe_pairs, results, cache)
            joined[name] = _join(rated, name, results, scales)
            origins[name] = f"{judge.name}, identity {str(judge.identity)[:12]}"
            del judge  # before the next one loads
        alignment = measure(rated, joined, groups, fingerprints, seed, preferences)
        alignment.probes, alignment.origins = probed, origins
        alignment.made_from = {"pairs": _file_label(pairs), "rubric": loaded_rubric.name}
        alignment.made_from["seed"] = str(seed)
        alignment.made_from |= {name: version(name) for name in ("sics-judge", "numpy", "scipy")}
        earlier = [*table_files(out), *(_unfinished_path(out, name) for name in judges)]
        items, described = gallery_items(rated, {n: joined[n] for n in alignment.best_first})
        with (
            with_gallery(out, pairs.name, items, described, DISAGREEMENT) as gallery,
            staged(out, last=ALIGNMENT_FILE, remove=earlier) as folder,
        ):
            write_text(folder / GALLERY_FILE, gallery)
            for name, results in scored.items():
                write_scores(scores_path(folder, name), results)
            write_report(alignment, rated, joined, probe_pairs, folder)
    return alignment


def _keep_scores(out: Path, name: str, scores: Sequence[Score], cached: bool) -> None:
    """Save scores now, in case a later step fails, without changing an earlier report."""
    if not (out / ALIGNMENT_FILE).exists():
        write_scores(scores_path(out, name), scores)
    elif not cached:
        write_scores(_unfinished_path(out, name), scores)


def _unfinished_path(out: Path, name: str) -> Path:
    return scores_path(out, name).with_suffix(".unfinished")


def _check_names(names: Sequence[str], flags: Mapping[str, Mapping[str, object]]) -> None:
    if not names:
        raise InputError("give a --judge NAME=JUDGE, --scores NAME=FILE or --as-judge RATER.")
    twice = [name for name, count in Counter(names).items() if count > 1]
    refuse([f"the name {name!r} is given twice. Use different names." for name in twice])
    for flag, named in flags.items():
        for name in named.keys() - set(names):
            raise InputError(f"{flag}: no judge is named {name!r}. They are: {', '.join(names)}.")


def _join(
    rated: RatedPairs, name: str, rows: Sequence[Score], scales: Mapping[str, Scale]
) -> JudgeScores:
    try:
        return JudgeScores(rated, rows, scales.get(name))
    except InputError as error:
        raise InputError(f"{name} is off the --scale that was given: {error}.") from error


def _fingerprints(
    judges: Mapping[str, JudgeSpec], trained: Mapping[str, str | Path]
) -> dict[str, TrainedOn]:
    sources = {name: spec.judge for name, spec in judges.items()}
    sources |= {name: str(folder) for name, folder in trained.items()}
    fingerprints = {name: data for name, source in sources.items() if (data := trained_on(source))}
    for name in trained.keys() - fingerprints.keys():
        raise InputError(f"--trained: {trained[name]} has no judge.json. Give a judge folder.")
    return fingerprints


def _file_label(path: Path) -> str:
    return f"{path.name}, SHA-256 {str(file_digest(path))[:12]}"
