"""Builds an alignment report from rated pairs, and judges or their scores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sics.errors import InputError, refuse
from sics.io.files import check_outputs, file_digest
from sics.io.hub import BASELINES
from sics.judge_folder import TrainedOn
from sics.judges.registry import check_judge, trained_on
from sics.judges.specs import (
    NOT_TRAINED,
    JudgeArgument,
    JudgeSpec,
    as_specs,
    learned_rubrics,
    stated_training,
)
from sics.pairs import read_pairs
from sics.preferences import labelled
from sics.records import Pair, Score
from sics.runtime.logs import counted, log
from sics.scoring.distributed import current_ranks, dismiss_other_ranks
from sics.scoring.run import score_pairs
from sics.scoring.score_files import planned_scores, scores_path, write_scores

from .breakdown import fields_in, group_pairs
from .decision import decide
from .inputs import (
    RatedPairs,
    Scale,
    dimensions_of,
    raters_behind,
    read_dimension_scores,
    take_rater,
)
from .report import ALIGNMENT_FILE, FOLDER, make_reports
from .results import Alignment, side_by_side
from .rubrics import RubricChoice, RubricSection, judge_for
from .trust import DEFAULT_TRUST_KENDALL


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
    rubric: str | Path | Sequence[str | Path] | None = None,
    cache: bool = True,
    trust_kendall: float = DEFAULT_TRUST_KENDALL,
    overwrite: bool = False,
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
            used to check that the judge was not trained on these pairs. `"none"` states that it
            was trained on none of them.
        by: Fields to break the results down by, in addition to `generator`.
        probes: Also test each of `judges` on changed references.
        seed: The random seed for the resamples and the probes.
        rubric: A rubric's name or file, or a list of them. If the pairs have several rubrics,
            only these are reported. The default is the one that a pair's ratings name, or `sics`.
        cache: Whether to read and store cached verdicts.
        trust_kendall: A judge is trusted where the whole interval of its τ is at least this.
        overwrite: Start again, even if work in `out` is lost.
        **options: Passed to `load_judge`, such as `device`.

    Returns:
        The contents of `alignment.json`. If the pairs have several rubrics, see its `rubrics`.

    Example:
        >>> judges = {"mine": "runs/judge", "other": MyJudge()}
        >>> sics.align("test.jsonl", "report", judges=judges).judges["mine"].kendall
    """
    api_key = options.get("api_key")
    pairs, out, specs = Path(pairs), Path(out), as_specs(judges, api_key)
    files = {name: Path(path) for name, path in scores.items()}
    _check_names([*judges, *scores, *as_judges], {"--scale": scales, "--trained": trained})
    if probes and not judges:
        raise InputError("--probes scores new images, so it needs a --judge.")
    score_paths = [path(out, name) for name in judges for path in (scores_path, _unfinished_path)]
    inputs = [pairs, *files.values()]
    if not -1 <= trust_kendall <= 1:
        raise InputError("--trust-kendall: give a number from -1 to 1.")
    wanted = [rubric] if isinstance(rubric, str | Path) else list(rubric or ())
    with FOLDER.claim(out, overwrite, inputs=inputs) as output:
        check_outputs(score_paths, inputs)
        for spec in specs.values():
            check_judge(spec.judge, model=spec.model, api_key=api_key)
        fingerprints = _fingerprints(specs, trained)
        folders = {name: folder for name, folder in trained.items() if folder != NOT_TRAINED}
        sources = [*specs.values(), *as_specs(folders).values()]
        learned = (known for spec in sources for known in learned_rubrics(spec, api_key))
        choice = RubricChoice(list(filter(None, wanted)), learned, as_judges)
        in_file = read_pairs(pairs, choice.problems)
        rows = list(choice.one_rubric_each(in_file))
        parts, mixed = choice.split(rows)
        ids, chosen = {pair.id for pair in rows}, [pair for part in parts for pair in part.pairs]
        if mixed and (others := len(labelled(rows)) - len(chosen)):
            log.info(f"Left out {counted(others, 'pair')} of other rubrics.")
        dimensions = dimensions_of(chosen, (part.rubric for part in parts))
        existing = {n: read_dimension_scores(p, n, in_file, dimensions) for n, p in files.items()}
        names = [*files, *specs, *(spec.model for spec in specs.values())]
        own = raters_behind(rows, names).union(
            *(raters_behind(rows, (), r) for r in existing.values())
        )
        people = {r.rater for pair in rows for r in pair.ratings if r.source == "human"}
        fingerprints |= {
            name: stated_training(NOT_TRAINED) for name in people.intersection(as_judges)
        }
        existing |= {rater: take_rater(rows, rater) for rater in as_judges}
        if mixed:
            group_pairs(chosen, by)  # refuses a field that no rubric's pairs have
        sections = [
            RubricSection(part, ids, fields_in(part.pairs, by) if mixed else by, seed, own)
            for part in parts
        ]
        why = "".join(f" {remark}" for section in sections for remark in section.remarks)
        if not (sections := [section for section in sections if section.rated.labelled]):
            raise InputError(f'{pairs} has no "ratings" or "preferences" to compare with.{why}')
        for section in sections:
            stated = {**dict.fromkeys(as_judges, section.rated.scale), **scales}
            for name, results in existing.items():
                section.add_scores(name, results, stated.get(name))
        # Where --rubric only selects pairs, a judge that did not learn it is not refused.
        loaded_under = wanted[0] if wanted and not mixed else None
        for spec in specs.values() if loaded_under else ():
            check_judge(spec.judge, model=spec.model, rubric=loaded_under, api_key=api_key)
        origins = {name: _file_label(path) for name, path in files.items()}
        origins |= dict.fromkeys(as_judges, "a rater of the pairs file")
        versions = {"seed": str(seed)} | {n: version(n) for n in ("sics-judge", "numpy", "scipy")}
        place = {pair.id: index for index, pair in enumerate(rows)}

        with TemporaryDirectory() as scratch:
            for section in sections if probes and current_ranks().is_main else ():
                section.prepare_probes(Path(scratch))
            scored: dict[str, list[Score]] = {name: [] for name in specs}
            for name, spec in specs.items():
                judge = spec.load(rubric=loaded_under, **options).known_as(name)
                if not (out / ALIGNMENT_FILE).exists():  # the file may be from `sics score`
                    output.check_rows(planned_scores(ids, judge), scores_path(out, name))
                for section in sections:
                    scorer = judge_for(judge, section.rated.rubric)
                    results = score_pairs(scorer, section.rated.labelled, cache=cache)
                    scored[name] = sorted([*scored[name], *results], key=lambda row: place[row.id])
                    _keep_scores(out, name, scored[name], cached=cache and bool(judge.identity))
                    section.examine(name, scorer, results, cache)
                    section.add_scores(name, results, scales.get(name), scorer, spec.model)
                origins[name] = f"{judge.name}, identity {str(judge.identity)[:12]}"
                del judge, scorer  # before the next one loads
            dismiss_other_ranks()
            alignment = _measure(sections, rows, fingerprints, trust_kendall, seed)
            for report in alignment.rubrics.values() or [alignment]:
                report.decision = decide(report, raters=as_judges)
            label = _file_label(pairs)
            for report in [alignment, *alignment.rubrics.values()]:
                report.origins = origins
                report.made_from = {"pairs": label, **report.made_from, **versions}
            reports = make_reports(pairs.name, alignment, sections)
            unfinished = [_unfinished_path(out, name) for name in scored]
            with FOLDER.writing(out, reports, remove=unfinished) as folder:
                for name, results in scored.items():
                    write_scores(scores_path(folder, name), results)
    return alignment


def _measure(
    sections: Sequence[RubricSection],
    rows: Sequence[Pair],
    trained: Mapping[str, TrainedOn],
    trust_kendall: float,
    seed: int,
) -> Alignment:
    reports = {section.name: section.measure(trained, trust_kendall) for section in sections}
    if len(sections) == 1:
        return reports[sections[0].name]
    left_out = {pair.id for pair in labelled(rows)}.difference(*(s.rated.ids for s in sections))
    rated = RatedPairs([pair for pair in rows if pair.id not in left_out], sections[0].rated.rubric)
    scores = {
        name: [row for section in sections for row in section.judges[name].by_id.values()]
        for name in sections[0].judges
    }
    return side_by_side(rated, reports, scores, seed)


def _keep_scores(out: Path, name: str, scores: Sequence[Score], cached: bool) -> None:
    """Save scores now, in case a later step fails, without changing an earlier report."""
    if not current_ranks().is_main:
        return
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


def _fingerprints(
    judges: Mapping[str, JudgeSpec], trained: Mapping[str, str | Path]
) -> dict[str, TrainedOn]:
    """What each judge has seen, if that is known. A baseline has learned no pairs."""
    untrained = [name for name, spec in judges.items() if spec.judge in BASELINES]
    stated = {**dict.fromkeys(untrained, NOT_TRAINED), **trained}
    found = {name: data for name, spec in judges.items() if (data := trained_on(spec.judge))}
    return found | {name: stated_training(folder) for name, folder in stated.items()}


def _file_label(path: Path) -> str:
    return f"{path.name}, SHA-256 {str(file_digest(path))[:12]}"
