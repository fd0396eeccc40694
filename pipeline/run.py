"""The stages of `sics run`, in order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from sics.dataset import TEST_FILE, read_dataset_info
from sics.errors import InputError
from sics.io.files import check_outputs, file_digest
from sics.io.jsonl import read_json
from sics.io.outputs import claim, protect_results
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, kind_of, read_judge_info
from sics.judges.base import Judge
from sics.judges.registry import check_judge, load_judge
from sics.lite.config import FOLDS_FILE, HEAD_FILE, LITE, Folds, can_fetch_encoders, judge_files
from sics.pairs import read_pairs, write_pairs
from sics.preferences import choices_in
from sics.records import Pair, Score
from sics.rubric import DEFAULT_RUBRIC, Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.processes import call, serving
from sics.scoring.disagreements import explain_worst
from sics.scoring.run import score_pairs
from sics.scoring.score_files import scores_path, write_scores
from sics.vlm.model_spec import resolve_model

from .examples import ExampleStage
from .state import STATE_FILE, RunOptions, RunState, Stage
from .training import LiteTrainingStage, TrainingStage

_PAGES = ("alignment.json", "report.html", "gallery.html")
_OUTPUTS = ("sample", "data", "judge", "folds", "scores", "tables", *_PAGES)
_REPORT_FILES = (*_PAGES, "tables/agreement.md")

BASELINE = "dinov2"


def run_pipeline(options: RunOptions) -> int:
    """Build, train, serve, score and report. Returns the report's exit status."""
    _check_options(options)
    with claim(options.out / STATE_FILE, overwrite=options.overwrite):
        outputs = [options.out / name for name in (STATE_FILE, *_OUTPUTS)]
        protect_results(outputs, '"stages"', options.overwrite)
        return _run_stages(options)


def _run_stages(options: RunOptions) -> int:
    out, data, judge = options.out, options.data, options.judge
    state = RunState(out)
    # A run that started with lite continues with it.
    is_lite = options.recipe == LITE or (not options.recipe and kind_of(judge) == LITE)
    examples = ExampleStage(options, state, is_lite and _cross_validates(options))
    training = (LiteTrainingStage if is_lite else TrainingStage)(options, state, examples)

    log.info("[1/4] Building the examples")
    examples.run()

    if options.dry_run:
        return training.dry_run()
    check_judge(BASELINE)
    # The lite judge that comes with the package knows only the default rubric.
    default_rubric = [rubric.name for rubric in read_dataset_info(data).rubrics] == [DEFAULT_RUBRIC]
    default_rubric = default_rubric and load_rubric(options.rubric) == load_rubric()
    with_lite = default_rubric and can_fetch_encoders("The report leaves lite out")

    log.info(f"[2/4] Training, with the {training.recipe} recipe")
    training.run()

    test, tuned = data / TEST_FILE, str(judge)
    if examples.cross_validates:
        log.info("[3/4] Scoring each pair with a judge that was trained on the other folds")
        folds = read_json(options.folds / FOLDS_FILE, Folds)
        judges = _judge_of_each(pairs := read_pairs(examples.pairs, seed=options.split_seed), folds)
        write_pairs(test := options.folds / "pairs.jsonl", [p for p in pairs if p.id in judges])
        unseen_by = {name: options.folds / fold for name, fold in judges.items()}
        files = score_held_out(read_pairs(test), judge, out, state, with_lite, unseen_by)
        # A fold's judge has seen these pairs only if the judge that it started from has.
        tuned = options.settings.get("init_from") or "none"
    else:
        log.info("[3/4] Scoring the held-out pairs")
        files = score_held_out(read_pairs(test), judge, out, state, with_lite)

    log.info("[4/4] Writing the report")
    flags = [f"--out={out}", *(f"--scores={name}={file}" for name, file in files.items())]
    trained = {"tuned": tuned, "untuned": _untuned_origin(judge), BASELINE: "none", LITE: LITE}
    flags += [f"--trained={name}={trained[name]}" for name in files]
    flags.append("--overwrite")  # the pages are this run's own
    return call("align", *flags, *options.rubric_flag, "--", test, results=True)


def _cross_validates(options: RunOptions) -> bool:
    """Whether a lite judge is tested on all the pairs. A run that held some out continues so."""
    has_held_out = options.has_judge and (options.data / TEST_FILE).exists()
    return not (options.test or options.test_share or (has_held_out and not options.overwrite))


def _judge_of_each(pairs: Sequence[Pair], folds: Folds) -> dict[str, str]:
    """For the id of each pair that was trained on, the judge that has not seen it."""
    examples = [(name, choice.id) for choice in choices_in(pairs) for name in choice.key]
    examples += [(pair.id, pair.id) for pair in pairs]
    return {name: folds.unseen_by[key] for name, key in examples if key in folds.unseen_by}


def _untuned_origin(judge: Path) -> Path | str:
    """The base model has seen rated pairs only if it is a merged judge."""
    base = None if kind_of(judge) == LITE else resolve_model(str(judge.absolute())).base.folder
    return base if base and kind_of(base) else "none"


def _check_options(options: RunOptions) -> None:
    out = options.out
    if options.test and not options.pairs:
        raise InputError("--test goes with a file of training pairs: sics run PAIRS --test FILE.")
    if options.test_share == 0:
        raise InputError("the report needs held-out pairs. Give --test-share above 0, or --test.")
    for key in options.settings.keys() & {"data", "output_dir", "folds_dir"}:
        raise InputError(f"a run sets {key} itself, under --out. Leave it out.")
    scores = [scores_path(out, name) for name in ("tuned", "untuned", BASELINE, LITE)]
    report = [out / name for name in _REPORT_FILES]
    check_outputs([out / STATE_FILE, options.judge / JUDGE_FILE, *scores, *report])
    require("local" if options.recipe == LITE else "train")


def _contents(pair: Pair) -> list[object]:
    """The digest of each image, with any marks."""
    return [*pair.reference_items(file_digest), *map(file_digest, filter(None, [pair.generated]))]


def _score_by_rubric(
    judge: Judge, pairs: Sequence[Pair], learned: Sequence[Rubric], explain: bool
) -> list[Score]:
    """Score each pair under the rubric of its ratings, if the judge learned several."""
    rubrics = {rubric.name: rubric for rubric in learned if learned[1:] and judge.follows_rubrics}
    groups = defaultdict(list)
    for pair in pairs:
        groups[rubrics.get(pair.ratings[0].rubric or "") if pair.ratings else None].append(pair)
    by_id: dict[str, Score] = {}
    for rubric, group in groups.items():
        scorer = judge.under(rubric) if rubric else judge
        scores = score_pairs(scorer, group)
        if explain:
            explain_worst(scorer, group, scores)
        by_id |= {row.id: row for row in scores}
    return [by_id[pair.id] for pair in pairs]


def _score_out_of_fold(pairs: Sequence[Pair], unseen_by: Mapping[str, Path]) -> list[Score]:
    by_id: dict[str, Score] = {}
    for folder in sorted(set(unseen_by.values())):
        fold = [pair for pair in pairs if unseen_by[pair.id] == folder]
        by_id |= {row.id: row for row in score_pairs(load_judge(folder.absolute()), fold)}
    return [by_id[pair.id] for pair in pairs]


def score_held_out(
    pairs: Sequence[Pair],
    judge: Path,
    out: Path,
    state: RunState,
    with_lite: bool = False,
    unseen_by: Mapping[str, Path] = {},
) -> dict[str, Path]:
    """Score the pairs with each judge whose file is outdated. Return all scores files by name.

    In a cross-validation, `unseen_by` has the judge that stands in for `judge` on each pair.
    """
    test_set, is_lite = [(pair.id, _contents(pair)) for pair in pairs], kind_of(judge) == LITE
    inputs: dict[str, object] = {"tuned": file_digest(judge / HEAD_FILE)}
    learned: Sequence[Rubric] = ()
    if not is_lite:
        spec = resolve_model(str(judge.absolute()))
        base = (spec.base.identity, spec.prompting.model_dump(exclude={"reply_order"}))
        inputs["tuned"] = base, spec.prompting.reply_order, file_digest(judge / ADAPTER_FILE)
        inputs["untuned"] = base
        learned = spec.prompting.learned
    if any(pair.reference for pair in pairs):
        inputs[BASELINE] = None
    if with_lite:
        inputs[LITE] = file_digest(judge_files(LITE).folder / HEAD_FILE)
    files = {name: scores_path(out, name) for name in inputs}
    stages = {n: Stage(f"score {n}", (test_set, inputs[n]), [file]) for n, file in files.items()}
    pending = [name for name, stage in stages.items() if not state.is_done(stage)]
    if done := [name for name in stages if name not in pending]:
        log.info(f"Already scored: {', '.join(done)}.")

    def score(name: str, scorer: Judge) -> None:
        save(name, _score_by_rubric(scorer, pairs, learned, explain=name in ("tuned", LITE)))

    def save(name: str, scores: Sequence[Score]) -> None:
        write_scores(files[name], scores)
        if all(row.score is not None for row in scores):
            state.record(stages[name])

    served = {} if is_lite else {"tuned": "tuned", "untuned": "tuned-base"}
    if through_server := [name for name in pending if name in served]:
        # A warm-up's first step has a learning rate of 0, so a run of one step may change nothing.
        info = read_judge_info(judge)
        flags = ["--skip-adapter-check"] if info and info.training.step == 1 else []
        with serving(judge, *flags) as server:
            for name in through_server:
                score(name, load_judge(server.url, model=served[name], api_key=server.api_key))
    for name in pending:
        if name == "tuned" and unseen_by:
            save(name, _score_out_of_fold(pairs, unseen_by))
        elif name not in served:
            score(name, load_judge(judge.absolute() if name == "tuned" else name))
    return files
