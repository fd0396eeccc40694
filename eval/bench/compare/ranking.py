"""The one score that ranks the models, and the sentence that says which of them to use."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from sics.rubric import Rubric
from sics.runtime.logs import counted
from sics.statistics import Values

from ..leaderboard import Leaderboard, Standing
from ..suites import dsh
from ..suites.base import ORIGINAL, DerivedMetric, MeasuredMetric, Suite, VerdictMetric

OVERALL = "overall"
_GOOD_IDENTITY = 0.6
_POOR_IDENTITY = 0.5
_NOTICEABLE = 0.03
_MEMORISED = 0.6
_SIGNS = {"memorising": "(1 - 0.75 Memorising)", "pf": "(1 + PF)/2"}
_QUALITIES = {
    "sp": (1, "keeps the subject better"),
    "pf": (1, "follows the prompts better"),
    "memorising": (-1, "memorises less"),
}


def flexibility(memorising: Values | float = 0, pf: Values | float = 1) -> Values:
    """The share of its score that an image keeps. One with no prompt loses nothing for that."""
    return np.asarray((1 - 0.75 * memorising) * (1 + np.nan_to_num(pf, nan=1)) / 2)


def overall(sp: Values, **signs: Values) -> Values:
    """A weak identity counts for less still, so that variety cannot make up for another subject."""
    return np.asarray(sp * np.minimum(sp / _GOOD_IDENTITY, 1) ** 2 * flexibility(**signs))


def comparison_suite(
    rubric: Rubric,
    allow_copies: bool,
    signs: Sequence[str] = tuple(_SIGNS),
    prompt_rubric: Rubric | None = None,
) -> Suite:
    """`signs` are those of `memorising` and `pf` that are measured."""
    suite = Suite("compare", "Comparison", "", lambda _: [], {}, ["sp"], min_subjects=3)
    suite = replace(suite, metrics={"sp": dsh.metrics(rubric.scale)["sp"]})
    suite = suite if allow_copies else suite.without_copies()
    if not signs:
        return suite
    metrics, identity = dict(suite.metrics), suite.ranked_by[0]
    if "pf" in signs:
        about = "Prompt following: SigLIP's cosine of the image and its prompt, with 0.15 as 1"
        metrics["pf"] = MeasuredMetric("PF", about)
    if prompt_rubric:
        about = (
            f"Prompt following: the score under {prompt_rubric.name}, as a fraction of its scale"
        )
        read = dsh.share_of(prompt_rubric.scale)
        metrics["pf"] = VerdictMetric("PF", about, "pf", lambda verdict: read(verdict.score))
    if "memorising" in signs:
        metrics["memorising"] = MeasuredMetric(
            "Memorising",
            "How far an image repeats the background and the pose of a reference, and of the "
            "model's other images. Lower is better",
        )
    formula = " × ".join([metrics[identity].title, *map(_SIGNS.__getitem__, signs)])
    metrics[OVERALL] = DerivedMetric(
        "Overall",
        f"For each image, {formula}. Where SP is under {_GOOD_IDENTITY}, that is also multiplied "
        f"by (SP/{_GOOD_IDENTITY})²",
        (identity, *signs),
        lambda sp, *values: overall(sp, **dict(zip(signs, values, strict=True))),
        per_image=True,
    )
    return replace(suite, metrics=metrics, ranked_by=[OVERALL, *suite.ranked_by])


def recommend(board: Leaderboard) -> str:
    """Which model to use, why, and how sure that is. Then, where each run starts to overfit."""
    models = {name: model for name, model in board.comparable.items() if model.rank}
    if not models:
        return "No model can be recommended, because no case has a score for all of them."
    best, *others = models
    own = {name: model.value(board.ranked_by) or 0 for name, model in board.models.items()}
    if ahead := [name for name in own if name not in models and own[name] > own[best]]:
        return (
            f"No model can be recommended: {ahead[0]} scores above {best}, but has no rank. Its "
            "images are in the judge's training data, or of other cases."
        )
    with_copies = models[best].value("sp") or 0
    identity = models[best].value("sp" + ORIGINAL)
    identity = with_copies if identity is None else identity
    if identity < _POOR_IDENTITY:
        cause = ", because copies of the photos count as 0" * (with_copies >= _POOR_IDENTITY)
        sentence = (
            f"No model makes good new pictures of the subject: the best is {best}, with an "
            f"identity of only {identity:.2f} out of 1{cause}."
        )
    elif not others:
        sentence = f"{best} is the only model, and has an identity of {identity:.2f} out of 1."
    else:
        sentence = f"Use {best}{_certainty(board, best)}: {_reason(models, best, others[0])}."
    if board.common and others:
        sentence += f" These figures are for the {counted(board.common.cases, 'case')} in common."
    if board.ranked_by == "sp" + ORIGINAL:
        sentence += " This is by identity alone, which favours a model that memorises."
    return " ".join([sentence, *_on_overfitting(board, models)])


def _reason(models: Mapping[str, Standing], best: str, second: str) -> str:
    gains, losses = list[str](), list[str]()
    for metric, (sign, words) in _QUALITIES.items():
        twin = metric + ORIGINAL if metric + ORIGINAL in models[best].others else metric
        own, other = (models[name].value(twin) for name in (best, second))
        if own is not None and other is not None and abs(own - other) >= _NOTICEABLE:
            is_gain = sign * (own - other) > 0
            first, last = (own, other) if is_gain else (other, own)
            (gains if is_gain else losses).append(f"{words} ({first:.2f} against {last:.2f})")
    if not gains:
        return f"it differs little from {second}"
    reason = f"compared with {second}, it {' and '.join(gains)}"
    return f"{reason}, although {second} {' and '.join(losses)}" if losses else reason


def _certainty(board: Leaderboard, best: str) -> str:
    if not (tied := board.models[best].tied_with):
        return ", whose lead is clear"
    more = f" and {len(tied) - 3} more" if len(tied) > 3 else ""
    return f", but its lead over {', '.join(tied[:3])}{more} is not sure"


def _on_overfitting(board: Leaderboard, models: Mapping[str, Standing]) -> Iterator[str]:
    """A run overfits from the step after its best at which it has lost flexibility for good."""
    runs = defaultdict(list)
    for name in models if board.ranked_by == OVERALL else ():
        if (step := board.models[name].step) is not None:
            runs[board.models[name].series].append((step, name))
    for checkpoints in list(runs.values())[:3]:
        if len(checkpoints) < 2:
            continue
        best, *later = (name for step, name in sorted(checkpoints) if step >= checkpoints[0][0])
        signs = ({sign: models[n].value(sign) for sign in _SIGNS} for n in (best, *later))
        top, *levels = (
            float(flexibility(**{sign: v for sign, v in own.items() if v is not None}))
            for own in signs
        )
        lost = (
            name
            for place, name in enumerate(later)
            if max(levels[place], fmean(levels[place:])) < top - _NOTICEABLE
        )
        if (memorising := models[best].value("memorising") or 0) > _MEMORISED:
            yield f"Even {best} is overfitted, with {memorising:.2f} for memorising."
        elif start := next(lost, None):
            yield f"Overfitting starts at {start}."
        else:
            yield f"No overfitting shows up to {max(checkpoints)[1]}."
