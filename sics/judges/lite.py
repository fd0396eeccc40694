"""The lite judge, in any of its versions."""

from typing import TYPE_CHECKING

from sics.errors import PairError
from sics.images.loading import picture_url
from sics.io.files import digest
from sics.judges.base import Judge, PickledWithoutWeights
from sics.lite.config import LiteSpec
from sics.records import Verdict
from sics.rubric import Rubric
from sics.runtime.devices import Precision, Runtime
from sics.runtime.logs import log
from sics.runtime.threads import core_count
from sics.scoring.runner import JudgeInput, Outcome

if TYPE_CHECKING:  # it needs the `local` extra
    from sics.lite.scorer import LiteScore, LiteScorer


class LiteJudge(PickledWithoutWeights, Judge):
    identity: str
    trained_for: Rubric
    explain_adds = ("explanation", "picture")
    _scorer: "LiteScorer"

    def __init__(
        self, source: LiteSpec, device: str | None = None, precision: Precision = "auto"
    ) -> None:
        self.name, self.identity = source.name, source.identity
        self.trained_for, self.max_pixels = source.info.rubric, source.info.max_pixels
        if source.info.version == 1:
            from sics.migrations.lite_v1 import SumScorer

            runtime, self._scorer = Runtime(device, "fp32"), SumScorer(source, device)
        else:
            from sics.lite.features import choose_runtime
            from sics.lite.scorer import ProminentSubjectScorer, SearchScorer

            runtime = choose_runtime(Runtime(device, precision))
            scorer = ProminentSubjectScorer if source.info.version == 2 else SearchScorer
            self._scorer = scorer(source, runtime)
            self.identity = digest(source.identity, runtime.precision)
            self.batch_size = max(self.batch_size, 4 * core_count())
        if precision not in ("auto", runtime.precision):
            log.warning(f"{self.name} runs in {runtime.precision}, so the precision is ignored.")

    def judge_batch(self, pairs: list[JudgeInput], explain: bool) -> list[Outcome]:
        scores = self._scorer(pairs, explain)
        return [s if isinstance(s, PairError) else self._as_verdict(s) for s in scores]

    def _as_verdict(self, score: "LiteScore") -> Verdict:
        levels = self.trained_for.levels
        return Verdict(
            score=float(score.probabilities @ levels),
            level=levels[int(score.probabilities.argmax())],
            probabilities=score.probabilities.tolist(),
            explanation=score.explanation,
            picture=picture_url(score.picture) if score.picture else None,
            method="ordinal",
        )
