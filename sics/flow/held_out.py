"""Scores the held-out pairs with the tuned judge, the untuned model, the baseline and lite."""

from collections.abc import Sequence
from pathlib import Path

from sics.disagreements import explain_worst
from sics.files import file_digest
from sics.flow.children import serving
from sics.flow.ledger import Ledger, Stage
from sics.folder import ADAPTER_FILE, read_judge_info
from sics.judges.base import Judge
from sics.judges.loading import load_judge
from sics.lite.folder import HEAD_FILE, LITE, judge_files
from sics.progress import log
from sics.records import Pair
from sics.scoring import score_pairs, scores_path, write_scores
from sics.vlm.source import resolve_model

BASELINE = "dinov2"


def score_held_out(
    pairs: Sequence[Pair], judge: Path, out: Path, ledger: Ledger, with_lite: bool = False
) -> dict[str, Path]:
    """Each judge's scores file, by name. Those that are up to date are left alone."""
    source = resolve_model(str(judge.absolute()))
    shown = [(pair.id, [file_digest(image) for image in pair.images]) for pair in pairs]
    base = (source.base.identity, source.prompting.model_dump(exclude={"reply_order"}))
    given: dict[str, object] = {
        "tuned": (base, source.prompting.reply_order, file_digest(judge / ADAPTER_FILE)),
        "untuned": base,
        BASELINE: None,
    }
    if with_lite:
        given[LITE] = file_digest(judge_files(LITE).folder / HEAD_FILE)
    files = {name: scores_path(out, name) for name in given}
    stages = {name: Stage(f"score {name}", (shown, given[name]), [files[name]]) for name in given}
    due = [name for name, stage in stages.items() if not ledger.is_done(stage)]
    if done := [name for name in stages if name not in due]:
        log.info(f"Already scored: {', '.join(done)}.")

    def score(name: str, scorer: Judge) -> None:
        scores = score_pairs(scorer, pairs)
        if name in ("tuned", LITE):
            explain_worst(scorer, pairs, scores)
        write_scores(files[name], scores)
        if all(row.score is not None for row in scores):
            ledger.record(stages[name])

    served = {"tuned": "tuned", "untuned": "tuned-base"}
    # A warm-up's first step has a learning rate of 0, so a run of one step may change nothing.
    info = read_judge_info(judge)
    flags = ["--skip-adapter-check"] if info and info.training.step == 1 else []
    if through_server := [name for name in due if name in served]:
        with serving(judge, *flags) as server:
            for name in through_server:
                score(name, load_judge(server.url, model=served[name], api_key=server.api_key))
    for name in (name for name in due if name not in served):
        score(name, load_judge(name))
    return files
