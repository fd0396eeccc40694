"""Runs a suite's scoring tasks on judges and on the other models that its metrics need."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sics.errors import InputError
from sics.io.hub import BASELINES, fetch_file, fetch_model
from sics.judges.base import Judge, off_its_scale, share_of_scale
from sics.records import Verdict
from sics.references import Reference
from sics.rubric import Rubric
from sics.runtime.extras import require
from sics.scoring.distributed import current_ranks
from sics.scoring.run import ScoringRun
from sics.scoring.runner import ScoringRequest
from sics.statistics import rescale

from .outputs import Output
from .suites.base import Case, Encoder, Suite

_IMAGES_PER_ROUND = 240


def choose_tasks(suite: Suite, metrics: Sequence[str]) -> set[str]:
    """The tasks that the named metrics need, or else those of the suite's default metrics."""
    for name in metrics:
        if name not in suite.metrics:
            known = ", ".join(suite.metrics)
            raise InputError(f"--metrics: {suite.name} has no {name!r}. It has: {known}.")
    return set().union(*map(suite.asks_behind, metrics or suite.by_default or suite.metrics))


def task_scorers(cases: Sequence[Case], asks: Collection[str]) -> dict[Rubric | Encoder, str]:
    """The task name for each rubric and encoder that these tasks use."""
    return {ask.of: name for case in cases for name, ask in case.asks.items() if name in asks}


def can_answer(judge: Judge, rubric: Rubric) -> bool:
    """A judge that reads no text can only answer a rubric that compares images."""
    compares = rubric.roles.reference is not None and rubric.roles.prompt is None
    return judge.follows_rubrics or (compares and not rubric.dimensions)


@dataclass(frozen=True)
class Scorer:
    name: str
    judge: Judge
    of: Collection[Rubric | Encoder]
    """The rubrics and encoders whose tasks it answers."""
    cases: Sequence[Case]
    cache: bool
    notes: set[str] = field(default_factory=set)

    def ask(self, outputs: Iterable[Output], explain: bool = False) -> None:
        """Score the outputs. With `explain`, only add explanations to verdicts that have none."""
        outputs = sorted(outputs, key=lambda output: self.cases[output.case].references)
        # A local VLM answers every rubric about some images while it still has them encoded.
        shares_encodings = self.judge.prompting and not self.judge.usage and len(self.of) > 1
        size = _IMAGES_PER_ROUND * current_ranks().count if shares_encodings else len(outputs) or 1
        for start in range(0, len(outputs), size):
            self._ask(outputs[start : start + size], explain)

    def _ask(self, outputs: Iterable[Output], explain: bool) -> None:
        pending: dict[tuple[str, Rubric | Encoder], list[Output]] = defaultdict(list)
        for output in outputs:
            for name, ask in self.cases[output.case].asks.items():
                needed = not explain or self._unexplained(output, name)
                is_readable = not output.broken and name not in dict(output.blocked)
                if ask.of in self.of and is_readable and needed:
                    pending[name, ask.of].append(output)
        for (name, of), batch in pending.items():
            follows = isinstance(of, Rubric) and self.judge.follows_rubrics
            judge = self.judge.under(of) if isinstance(of, Rubric) and follows else self.judge
            requests = [self._request(output, name) for output in batch]
            run = ScoringRun(judge.as_task(explain), requests, self.cache)
            if run.mixes_runs and not explain:
                self.notes.add(
                    f"Some verdicts of {self.name} are from an earlier run. Its server does not "
                    "show its weights, so if they have changed since, add --overwrite."
                )
            negative = 0
            for output, row in zip(batch, run, strict=True):
                verdict: Verdict = row
                if explain:
                    explanation = {"explanation": row.explanation, "picture": row.picture}
                    verdict = self._verdict(output, name).model_copy(update=explanation)
                elif isinstance(of, Rubric) and not follows:
                    verdict = _rescale_verdict(of, row, judge)
                    # A cosine is seldom negative. A negated distance always is, and all would tie.
                    negative += not judge.rubric and (row.score or 0) < 0
                    if 2 * negative > len(batch) + 1:
                        raise off_its_scale(judge, row.score or 0)
                output.record(name, self.name, verdict)

    def _verdict(self, output: Output, ask: str) -> Verdict:
        return Verdict.model_validate_json(output.answers[ask, self.name])

    def _unexplained(self, output: Output, ask: str) -> bool:
        if not (self.judge.rubric and (ask, self.name) in output.answers):
            return False
        verdict = self._verdict(output, ask)
        return verdict.method != "parsed" and verdict.score is not None and not verdict.explanation

    def _request(self, output: Output, ask: str) -> ScoringRequest:
        case, path = self.cases[output.case], str(output.path)
        references = tuple(
            r if isinstance(r, Reference) else str(r) for r in case.asks[ask].references
        )
        return ScoringRequest(references, path, output.prompt or case.prompt, case.id, path)


def _rescale_verdict(rubric: Rubric, verdict: Verdict, judge: Judge) -> Verdict:
    """Map a verdict from the judge's scale to the rubric's."""

    def mapped(score: float | None) -> float | None:
        return (
            None if score is None else rescale(share_of_scale(judge, score), (0, 1), rubric.scale)
        )

    if mapped(verdict.score) is None or (judge.rubric and judge.rubric.scale == rubric.scale):
        return verdict
    subjects = {name: mapped(score) for name, score in (verdict.subjects or {}).items()}
    scores = {"score": mapped(verdict.score), "subjects": subjects or None}
    return verdict.model_copy(update=scores | {"level": None, "probabilities": None})


@dataclass(frozen=True)
class MetricModels:
    clip: str = BASELINES["clip"]
    dino: str = BASELINES["dino"]
    hps: str = "xswu/HPSv2/HPS_v2.1_compressed.pt"
    hps_architecture: str = "ViT-H-14"

    def find(self, encoder: Encoder, device: str | None) -> Callable[[], Judge]:
        """Fetch the files now, before any scoring, and return a function that loads the model."""
        flag = encoder.name.lower().partition("_")[0]
        try:
            return self._find(encoder, getattr(self, flag), device)
        except InputError as error:
            raise InputError(
                f"{encoder.value} cannot be computed: {error}",
                remedy=f"Name a checkpoint with --{flag}, or choose other --metrics.",
            ) from error

    def _find(self, encoder: Encoder, name: str, device: str | None) -> Callable[[], Judge]:
        require("bench" if encoder is Encoder.HPS else "local")
        from sics.judges.embedding import ClipText, EmbeddingJudge, Hps, TextImageJudge

        if encoder is Encoder.HPS:
            checkpoint = fetch_file(name)
            return lambda: TextImageJudge(Hps(checkpoint, self.hps_architecture, device))
        files = fetch_model(name if Path(name).is_dir() else BASELINES.get(name, name))
        if encoder is Encoder.CLIP_T:
            return lambda: TextImageJudge(ClipText(name, files, device))
        return partial(EmbeddingJudge, name, files, device)
