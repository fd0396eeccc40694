"""Builds a leaderboard from a suite and folders of generated images."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sics.errors import InputError, refuse
from sics.images.folders import TILES_FOLDER
from sics.io.files import check_outputs, write_text
from sics.io.outputs import NOT_OURS, Claim, has_signature, protect_results, read_json_rows
from sics.io.spreadsheets import plain_name
from sics.judge_folder import TrainedOn
from sics.judges.registry import DEFAULT_JUDGE, is_endpoint, trained_on
from sics.judges.specs import (
    UNRECORDED_VALIDATION,
    JudgeArgument,
    JudgeSpec,
    as_specs,
    is_named_by_host,
)
from sics.references import files_of
from sics.reports.tables import Cell, Table
from sics.rubric import Rubric
from sics.runtime.logs import counted, log
from sics.scoring.distributed import dismiss_other_ranks
from sics.scoring.score_files import scores_path

from . import summary
from .aggregation import PerImageMetrics, per_image_metrics
from .cases import BILINGUAL, Groups, choose_cases, count_subjects, group_cases, read_cases
from .leaderboard import Leaderboard, measure
from .leakage import find_training_overlaps, read_fingerprints, seen_outputs
from .outputs import (
    ModelOutputs,
    find_models,
    inspect,
    released_entries,
    unreadable_references,
)
from .report import (
    FOLDER,
    RELEASED_SCORES,
    Examples,
    LeaderboardReport,
    choose_examples,
    image_score_files,
    make_gallery,
    write_image_scores,
)
from .scorers import MetricModels, Scorer, can_answer, choose_tasks, task_scorers
from .sheets import Grid
from .suites import SUITES, custom
from .suites.base import (
    PAIRS_FILE,
    REFERENCES_FOLDER,
    Case,
    Encoder,
    Suite,
    SuiteFiles,
)
from .training_pairs import owns_pairs, planned_pairs, write_training_pairs

LEFT_OUT_FILE = "left-out.csv"
_LEFT_OUT_SIGNATURE = '"file","kind","reason"'


def run_benchmark(
    suite: str,
    data: str | Path,
    outputs: Mapping[str, str | Path],
    out: str | Path,
    *,
    judges: Mapping[str, JudgeArgument] = {},
    metrics: Sequence[str] = (),
    samples: int = 1,
    only: Sequence[tuple[str, str]] = (),
    by: Sequence[str] = (),
    language: str = "en",
    rubric: str | Path | None = None,
    metric_models: MetricModels | None = None,
    trained: Mapping[str, str | Path] = {},
    grid: str | None = None,
    allow_copies: bool = False,
    cache: bool = True,
    overwrite: bool = False,
    **options: Any,
) -> Leaderboard:
    """Score each generator's images on a suite, and write a leaderboard.

    Args:
        suite: `dsh`, `dreambench`, `dreambench-plus`, `osbench`, `omnicontext`, `prism`,
            `lithe` or `custom`.
        data: The suite's folder, or its manifest.
        outputs: Each generator's folder of images, by name. For `lithe`, pass `{}` and no judge
            to rank its released scores.
        out: The folder for `report.html`, `leaderboard.json`, the tables, the scores and, from
            judges that follow rubrics, `pairs.jsonl`.
        judges: The judges, by name. Each is a `Judge`, or a name, path or URL that `load_judge`
            accepts. The scores of several judges are averaged. The default is `lite`.
        metrics: Compute only these metrics.
        samples: The minimum number of images per case.
        only: `(field, value)` tuples. Only the cases that match are used.
        by: Extra breakdowns. Each is a field, or two fields joined by `+`.
        language: `en` or `zh`, for `prism`, `osbench` and `omnicontext`.
        rubric: A rubric's name or file, for `custom`.
        metric_models: The CLIP, DINO and HPS checkpoints, if not the default ones.
        trained: The judge folder behind an endpoint or a loaded `Judge`, by name. It is used to
            check whether the judge was trained on the images that it scores.
        grid: The rows and columns of each file, such as `2x2`, if the outputs are grids.
        allow_copies: Rank a copy of a reference by its score, as for image editing. By default,
            it gets the lowest score for its subject.
        cache: Whether to read and store cached verdicts.
        overwrite: Start again, even if work in `out` is lost.
        **options: Passed to `load_judge`, such as `device`.

    Returns:
        The contents of `leaderboard.json`.

    Example:
        >>> board = sics.run_benchmark("custom", "my-suite", {"flux": "outputs/flux"}, "board")
        >>> board.models["flux"].value("sp")
    """
    out, rubric = Path(out), str(rubric) if rubric else None
    definition = choose_suite(suite, rubric, language)
    tiling = Grid.parse(grid)
    with claim_leaderboard(out, overwrite) as output:
        files = SuiteFiles(Path(data).expanduser(), out / REFERENCES_FOLDER, language, rubric)
        selected = SelectedCases(definition, files, only, by)
        cases, groups = selected.cases, selected.groups
        if entries := selected.outputs(outputs, samples):
            entries = [tiling.split(entry, out) for entry in entries] if tiling else entries
            run = BenchmarkRun(
                definition, cases, groups, entries, output, list(map(plain_name, metrics))
            )
            run.trained, run.allow_copies = read_fingerprints(trained, judges), allow_copies
            return run.run(
                as_specs(judges, options.get("api_key")),
                metric_models or MetricModels(),
                cache,
                **options,
            )
        if not definition.released or judges:
            raise InputError("give --outputs NAME=DIR, a folder of each model's images.")
        entries = released_entries(definition.released(files), cases, definition)
        return BenchmarkRun(definition, cases, groups, entries, output).aggregate()


def claim_leaderboard(out: Path, overwrite: bool) -> AbstractContextManager[Claim]:
    return FOLDER.claim(out, overwrite, [out / REFERENCES_FOLDER, out / TILES_FOLDER])


def choose_suite(name: str, rubric: str | None, language: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"no suite {name!r}. Use: {', '.join(SUITES)}.")
    if rubric and name != custom.SUITE.name:
        raise InputError(f"{name} has its own rubrics. --rubric is for the custom suite.")
    if language != "en" and name not in BILINGUAL:
        raise InputError(f"{name} has only one language. Remove --language.")
    return custom.under(rubric) if rubric else SUITES[name]


class SelectedCases:
    """A suite's cases that match `only`, and their groups."""

    def __init__(
        self, suite: Suite, files: SuiteFiles, only: Sequence[tuple[str, str]], by: Sequence[str]
    ) -> None:
        all_cases = read_cases(suite, files)
        self._suite, self._all_ids = suite, [case.id for case in all_cases]
        self.cases = choose_cases(all_cases, only)
        self.groups = group_cases(suite, self.cases, by)
        self._files = files

    def outputs(self, folders: Mapping[str, str | Path], samples: int) -> list[ModelOutputs]:
        entries, problems = self.search(folders, samples)
        refuse(problems)
        return entries

    def search(
        self, folders: Mapping[str, str | Path], samples: int
    ) -> tuple[list[ModelOutputs], list[str]]:
        """The models in the folders that can be used, and what is wrong with each other folder."""
        suite, cases = self._suite, self.cases
        upstream = (
            suite.upstream_names(self._files, cases) if folders and suite.upstream_names else None
        )
        entries: dict[str, ModelOutputs] = {}
        problems: list[str] = []
        for name, folder in folders.items():
            try:
                found = find_models(
                    name, Path(folder).expanduser(), suite, cases, self._all_ids, upstream
                )
            except InputError as error:
                problems += error.problems
                continue
            for entry in found:
                if entry.name in entries:
                    problems.append(f"{folder} has a second model named {entry.name}. Keep one.")
                entries.setdefault(entry.name, replace(entry, wanted=samples))
        return list(entries.values()), problems


@dataclass
class BenchmarkRun:
    suite: Suite
    cases: Sequence[Case]
    groups: Groups
    entries: Sequence[ModelOutputs]
    output: Claim
    metrics: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    trained: Mapping[str, TrainedOn] = field(default_factory=dict)
    """The training data of judges that cannot tell it themselves."""
    allow_copies: bool = False
    left_out: Sequence[tuple[str, str, str]] = ()
    """The path, kind and reason of each file that belongs to no case."""
    add_measures: Callable[[Sequence[ModelOutputs]], None] | None = None
    """Fills in each output's `measures`, once it is scored."""
    recommend: Callable[[Leaderboard], str] | None = None
    _judges: dict[str, str] = field(default_factory=dict, init=False)
    _trained: dict[str, TrainedOn] = field(default_factory=dict, init=False)
    _teachers: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._tasks = choose_tasks(self.suite, self.metrics)
        self.out = self.output.path.parent
        scores = [scores_path(self.out, entry.name) for entry in self.entries]
        check_outputs(scores)
        for path in set(filter(Path.exists, scores)).difference(image_score_files(self.out)):
            self.output.protect(NOT_OURS, path)
        if self.left_out:
            protect_results([self.out / LEFT_OUT_FILE], _LEFT_OUT_SIGNATURE, self.output.overwrite)

    def aggregate(self) -> Leaderboard:
        """Build the leaderboard from entries that already have their verdicts."""
        self.notes.append(f"These are {self.suite.title}'s released scores. Nothing was judged.")
        outputs = (output for entry in self.entries for output in entry.outputs)
        judges = (judge for output in outputs for _, judge in output.answers)
        self._judges = dict.fromkeys(judges, RELEASED_SCORES)
        return self._report({e.name: self._examples(e) for e in self.entries})

    def run(
        self,
        judges: Mapping[str, JudgeSpec],
        checkpoints: MetricModels,
        cache: bool = True,
        **options: Any,
    ) -> Leaderboard:
        """Score the entries. Several `judges` form a panel. `options` go to `load_judge`."""
        tasks = task_scorers(self.cases, self._tasks)
        device = options.get("device")
        encoders = {of: checkpoints.find(of, device) for of in tasks if isinstance(of, Encoder)}
        rubrics = {of: ask for of, ask in tasks.items() if isinstance(of, Rubric)}
        self._check_data(tasks)
        judges = (judges or {DEFAULT_JUDGE: JudgeSpec(DEFAULT_JUDGE)}) if rubrics else {}
        panel = [self._load_scorer(name, judges, rubrics, cache, options) for name in judges]
        answerable = {rubric for scorer in panel for rubric in scorer.of}
        self._drop_tasks({task for rubric, task in rubrics.items() if rubric not in answerable})
        if owns_pairs(self.out):
            planned = planned_pairs(self.entries, self.cases, self._teachers, self._tasks)
            self.output.check_rows(planned, self.out / PAIRS_FILE)
        for entry in self.entries:
            inspect(entry, self.cases, bool(self._trained), self._tasks)
        # All models are scored together, so that each reference is encoded once.
        outputs = [output for entry in self.entries for output in entry.outputs]
        # Encoders run first, so that a bad checkpoint fails before any paid request.
        for encoder, load in encoders.items():
            scorer = Scorer(encoder.value, load(), [encoder], self.cases, cache)
            self._judges[scorer.name] = scorer.judge.name
            scorer.ask(outputs)
            del scorer  # before the next one loads
        for scorer in panel:
            scorer.ask(outputs)
            self.notes += scorer.notes
        copies = (o.is_copy and not self.cases[o.case].edits_reference for o in outputs)
        if not self.allow_copies and any(copies):
            self.suite = self.suite.without_copies()
        if self.add_measures:
            self.add_measures(self.entries)
        examples = {entry.name: self._examples(entry) for entry in self.entries}
        shown = [o for parts in examples.values() for o, _ in [*parts["Best"], *parts["Worst"]]]
        for scorer in panel:
            scorer.ask(shown, explain=True)
        return self._report(examples)

    def _check_data(self, tasks: Mapping[Rubric | Encoder, str]) -> None:
        """Raise an error if no case has the data that a task needs."""
        present = [self.cases[p] for p in {o.case for entry in self.entries for o in entry.outputs}]
        for name in set(tasks.values()):
            paths = [
                files_of(r)[0] for c in present if name in c.asks for r in c.asks[name].references
            ]
            if paths and not any(map(Path.exists, paths)):
                raise InputError(f"no reference image exists. The first should be {paths[0]}.")
        if tasks.keys() & {Encoder.CLIP_T, Encoder.HPS} and not any(c.prompt for c in present):
            raise InputError('no case has a "prompt". Add them, or choose other --metrics.')

    def _load_scorer(
        self,
        name: str,
        judges: Mapping[str, JudgeSpec],
        rubrics: Collection[Rubric],
        cache: bool,
        options: Mapping[str, Any],
    ) -> Scorer:
        judge = (spec := judges[name]).load(**options).known_as(name)
        trained = self.trained.get(name) or trained_on(spec.judge)
        if is_named_by_host(name, spec) and judge.name not in {*judges, *self._judges}:
            name = judge.name
        answerable = [rubric for rubric in rubrics if can_answer(judge, rubric)]
        self._judges[name] = f"{judge.name}, identity {str(judge.identity)[:12]}"
        self.notes += summary.on_lite(judge, self.suite)
        self.notes += summary.on_judge(name, judge, answerable)
        if trained:
            self._trained[name] = trained
            self.notes += [f"{name}: {UNRECORDED_VALIDATION}"] if trained.incomplete else []
        elif judge.trained_for and is_endpoint(spec.judge):
            self.notes.append(
                f"{name} is served, so it is not known whether it was trained on these images. "
                "To check, write --judge NAME=URL --trained NAME=FOLDER."
            )
        if judge.follows_rubrics:
            self._teachers.append(name)
        return Scorer(name, judge, answerable, self.cases, cache)

    def _drop_tasks(self, asks: set[str]) -> None:
        """Drop the tasks that no judge can answer."""
        if not asks:
            return
        lost = [name for name in self.suite.metrics if self.suite.asks_behind(name) & asks]
        self._tasks -= asks
        problem = f"a judge that reads no rubric cannot give {', '.join(lost)}."
        problem += " Give a chat model as --judge."
        if self.metrics or not self._tasks:
            raise InputError(problem)
        self.notes.append(f"Left out: {problem}")

    def _image_metrics(self, entry: ModelOutputs) -> PerImageMetrics:
        return per_image_metrics(self.suite, self.cases, entry.outputs, self._tasks)

    def _examples(self, entry: ModelOutputs) -> Examples:
        return choose_examples(self.suite, entry, self._image_metrics(entry))

    def _report(self, examples: Mapping[str, Examples]) -> Leaderboard:
        dismiss_other_ranks()
        per_image = {entry.name: self._image_metrics(entry) for entry in self.entries}
        overlap, seen = find_training_overlaps(self._trained, self.cases, self.entries)
        learned = seen_outputs(self._trained, self.entries)
        board = measure(
            self.suite, self.cases, self.groups | seen, self.entries, per_image, learned
        )
        board.overlap = overlap
        board.recommendation = self.recommend(board) if self.recommend else None
        tasks = task_scorers(self.cases, self._tasks)
        board.judges, board.rubrics = self._judges, [o.name for o in tasks if isinstance(o, Rubric)]
        subjects = {int(s) for model in per_image.values() for s in model.subject[model.whole]}
        board.notes = [
            *summary.on_training(board),
            *self.notes,
            *summary.on_parts(self.entries, self.suite, self.cases),
            *summary.on_ranks(board, len(subjects)),
        ]
        for entry in self.entries:
            board.notes += [
                *summary.on_files(entry, self.suite, self.cases),
                *summary.on_strata(entry, per_image[entry.name], self.suite, self.cases),
                *summary.on_verdicts(entry),
            ]
        earlier = image_score_files(self.out)
        if has_signature(self.out / LEFT_OUT_FILE, _LEFT_OUT_SIGNATURE):
            earlier.append(self.out / LEFT_OUT_FILE)
        if replaces_pairs := owns_pairs(self.out) or (self.output.overwrite and self._teachers):
            earlier.append(self.out / PAIRS_FILE)
        elif self._teachers:
            board.notes.append(
                f"{PAIRS_FILE} was not replaced, because it was edited or no leaderboard wrote it. "
                "To get this run's verdicts as pairs, move that file and run again."
            )
        gallery = make_gallery(self.suite, self.cases, self.entries, per_image)
        report = LeaderboardReport(board, self.suite, self.cases).make(examples, gallery)
        with FOLDER.writing(self.out, {"": report}, remove=earlier) as scratch:
            for entry in self.entries:
                write_image_scores(entry, per_image[entry.name], self.cases, scratch)
            if replaces_pairs and self._teachers:
                board.pairs = write_training_pairs(
                    self.entries, self.cases, self._teachers, self.out, scratch
                )
            if replaces_pairs:
                self.output.check_rows(read_json_rows(scratch / PAIRS_FILE), self.out / PAIRS_FILE)
            if self.left_out:
                table = Table(["file", "kind", "reason"], self.left_out)
                write_text(scratch / LEFT_OUT_FILE, table.csv())
        return board


def check_data(cases: Sequence[Case]) -> bool:
    """Warn about missing data. Returns whether a judge can still score every case."""
    if unreadable := unreadable_references(cases):
        log.warning(f"{counted(len(unreadable), 'reference')} cannot be read: {unreadable[0]}")
    if blank := [case for case in cases if not case.prompt]:
        log.warning(f'{counted(len(blank), "case")} without a "prompt". The first: {blank[0].id}')
    tasks = [ask.of for case in blank for ask in case.asks.values()]
    return not (unreadable or any(isinstance(of, Rubric) and of.roles.prompt for of in tasks))


def check_suite(suite: Suite, cases: Sequence[Case], entries: Sequence[ModelOutputs]) -> bool:
    """Print the counts. Returns whether every case can be scored for every model."""
    subjects = counted(count_subjects(cases), "subject")
    print(f"{suite.title}: {counted(len(cases), 'case')} of {subjects}")
    rows: list[list[Cell]] = []
    problems = int(not check_data(cases))
    for entry in entries:
        inspect(entry, cases)
        counts = entry.counts(len(cases))
        rows.append([entry.name, *counts.values()])
        problems += counts["missing"] + counts["broken"]
        for note in summary.on_files(entry, suite, cases):
            log.warning(note)
    if rows:
        columns = ["Model", "Samples", "Expected", "Missing", "Broken", "Copies", "Unmatched"]
        print(Table(columns, rows).text())
    return not problems
