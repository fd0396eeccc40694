"""The part of an alignment run that belongs to one rubric."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from tempfile import mkdtemp

from sics.errors import InputError
from sics.judge_folder import TrainedOn
from sics.judges.base import Judge
from sics.records import Pair, Score
from sics.runtime.extras import require
from sics.runtime.logs import counted
from sics.scoring.disagreements import explain_worst
from sics.scoring.distributed import scoring_alone

from ..breakdown import group_pairs
from ..ground_truth import keep_ground_truth, raters_behind
from ..inputs import JudgeScores, RatedPairs, Scale
from ..preferences import PreferenceTest
from ..probes import Probe, make_probes, run_probes
from ..results import Alignment, measure
from .rubrics import RubricPairs


class RubricSection:
    """One rubric's pairs, and each judge's scores of them.

    `all_ids` are the whole file's, and `judges` are the raters who are also being measured.
    """

    def __init__(
        self, part: RubricPairs, all_ids: Set[str], by: Sequence[str], seed: int, judges: Set[str]
    ) -> None:
        self.remarks = list(keep_ground_truth(part.pairs, judges))
        self.name, self.rated = part.name, RatedPairs(part.pairs, part.rubric)
        self.judges: dict[str, JudgeScores] = {}
        self.probe_pairs: dict[str, list[Pair]] = {}
        self._others, self._seed = all_ids - self.rated.ids, seed
        self._preferences = PreferenceTest(part.pairs, by, seed)
        self._groups = group_pairs(self.rated.pairs, by) if self.rated.pairs else {}
        self._probed: dict[str, dict[str, Probe]] = {}
        if part.name != part.rubric.name:
            self.remarks.append(
                f"The ratings name the rubric {part.name}, but {part.rubric.name} was used. "
                "To use theirs, give it with --rubric."
            )

    def add_scores(
        self,
        name: str,
        rows: Sequence[Score],
        stated: Scale | None,
        judge: Judge | None = None,
        model: str | None = None,
    ) -> None:
        rubric = judge.rubric if judge else None
        own = [row for row in rows if row.id not in self._others]
        scale = rubric.scale if rubric else None
        pairs = self.rated.pairs
        raters = raters_behind(pairs, [name, model], own)
        if rated := {pair.id for pair in pairs for r in pair.ratings if r.rater in raters}:
            self.remarks.append(
                f"{name} is the rater {', '.join(sorted(raters))}, so it is not measured on the "
                f"{counted(len(rated), 'pair')} whose mean has its ratings. Use --as-judge to "
                "compare a rater with the others. If it is another judge, give it another name."
            )
        try:
            self.judges[name] = JudgeScores(self.rated, own, stated, scale, rated)
        except InputError as error:
            raise InputError(f"{name} is off the --scale that was given: {error}.") from error
        if rubric and rubric.name not in (self.name, self.rated.rubric.name):
            self.remarks.append(
                f"{name} did not learn {self.name}, so it scored by its own rubric, {rubric.name}."
            )

    def prepare_probes(self, scratch: Path) -> None:
        roles = self.rated.rubric.roles
        if roles.reference is None or roles.prompt is not None:
            self.remarks.append(
                "No probes were run. They need a rubric that has a reference and shows no prompt."
            )
            return
        require("local")
        self.probe_pairs = make_probes(self.rated.labelled, Path(mkdtemp(dir=scratch)), self._seed)

    def examine(self, name: str, judge: Judge, rows: Sequence[Score], cache: bool) -> None:
        """Explain the judge's worst scores, and run the probes."""
        explain_worst(judge, self.rated.pairs, rows, cache)
        if self.probe_pairs:
            with scoring_alone():  # only the main rank has the probes' temporary files
                self._probed[name] = run_probes(judge, self.probe_pairs, rows, cache)

    def measure(self, trained: Mapping[str, TrainedOn], trust_kendall: float) -> Alignment:
        alignment = measure(
            self.rated,
            self.judges,
            self._groups,
            trained,
            self._seed,
            self._preferences,
            trust_kendall,
        )
        alignment.probes, alignment.remarks = self._probed, self.remarks
        alignment.made_from = {"rubric": self.rated.rubric.name}
        return alignment
