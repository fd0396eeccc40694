"""Splits the pairs by the rubric of their ratings, and measures each rubric apart."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from sics.errors import InputError
from sics.io.yaml_config import shipped_configs
from sics.judge_folder import TrainedOn
from sics.judges.base import Judge
from sics.lite.config import FOLD_PREFIX
from sics.preferences import labelled, set_preferences
from sics.records import Pair, Rating, Score
from sics.rubric import DEFAULT_RUBRIC, Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import counted
from sics.scoring.disagreements import explain_worst
from sics.scoring.distributed import scoring_alone

from .breakdown import group_pairs
from .explanations import ExplanationProbe, check_explanations
from .inputs import JudgeScores, RatedPairs, Scale, incomparable, keep_ground_truth, raters_behind
from .preferences import PreferenceTest
from .probes import Probe, make_probes, run_probes
from .results import Alignment, measure

_ADVICE = " If the ratings follow another rubric, give it with --rubric."


@dataclass(frozen=True)
class RubricPairs:
    name: str
    """The name that the ratings give."""
    rubric: Rubric
    """The rubric of that name. It is another one if the user chose it, or the name is unknown."""
    pairs: list[Pair]


class RubricChoice:
    """`wanted` are the user's rubrics, and `learned` those that the judges were trained on."""

    def __init__(
        self, wanted: Sequence[str | Path], learned: Iterable[Rubric], as_judges: Collection[str]
    ) -> None:
        self._known = {rubric.name: rubric for rubric in learned}
        chosen = (self._known.get(str(name)) or load_rubric(name) for name in wanted)
        self._wanted = {rubric.name: rubric for rubric in chosen}
        self._as_judges = as_judges

    def one_rubric_each(self, pairs: Sequence[Pair]) -> Iterator[Pair]:
        """A pair that was rated under several rubrics gets a copy, `ID/RUBRIC`, for each other."""
        for pair in pairs:
            if len(names := self._names_in(pair)) < 2:
                yield pair
                continue
            others = names[1:]
            kept = [rating for rating in pair.ratings if _rubric_name(rating) not in others]
            yield pair.model_copy(update={"ratings": kept})
            for name in others:
                own = [rating for rating in pair.ratings if _rubric_name(rating) == name]
                copy = pair.model_copy(update={"id": f"{pair.id}/{name}", "ratings": own})
                set_preferences(copy, [])
                yield copy

    def split(self, pairs: Sequence[Pair]) -> tuple[list[RubricPairs], bool]:
        """The pairs of each wanted rubric, and whether the file mixes rubrics."""
        named = {name for pair in pairs for name in self._names_in(pair)}
        only = next(iter(self._wanted.values())) if len(self._wanted) == 1 else None
        default = only.name if only and len(named) < 2 else DEFAULT_RUBRIC
        groups = defaultdict(list)
        for pair in labelled(pairs):
            groups[next(iter(self._names_in(pair)), default)].append(pair)
        rated = [name for name, group in groups.items() if any(pair.ratings for pair in group)]
        if len(rated) < 2 and len(self._wanted) < 2:
            name = rated[0] if rated else default
            return [RubricPairs(name, only or self._find(name), list(pairs))], False
        if unused := self._wanted.keys() - groups.keys():
            names = ", ".join(sorted(groups))
            raise InputError(f"no rating has the rubric {min(unused)}. They have: {names}.")
        selected = sorted(self._wanted or groups)
        return [RubricPairs(name, self._find(name), groups[name]) for name in selected], True

    def problems(self, pairs: Sequence[Pair]) -> Iterator[str]:
        """A message for each rating that cannot be averaged with the others of its rubric."""
        for part in self.split(list(self.one_rubric_each(pairs)))[0]:
            yield from (problem + _ADVICE for problem in incomparable(part.pairs, part.rubric))

    def _names_in(self, pair: Pair) -> list[str]:
        """The wanted ones come first. A rater who is compared as a judge may have used another."""
        ratings = [rating for rating in pair.ratings if _rubric_name(rating)]
        others = [rating for rating in ratings if rating.rater not in self._as_judges]
        names = dict.fromkeys(str(rating.rubric) for rating in others or ratings)
        return sorted(names, key=lambda name: name not in self._wanted)

    def _find(self, name: str) -> Rubric:
        # A name in a pairs file is never read as a path.
        shipped = name if name in shipped_configs("rubrics") else None
        return self._wanted.get(name) or self._known.get(name) or load_rubric(shipped)


def _rubric_name(rating: Rating) -> str | None:
    """Early imports kept the rubric's name on a rating that they mapped onto another rubric."""
    return None if rating.original and not rating.scale else rating.rubric


def judge_for(judge: Judge, rubric: Rubric) -> Judge:
    """The judge under this rubric. One that was trained only on other rubrics keeps its own."""
    for learned in judge.learned:
        if learned.name == rubric.name:
            return judge.under(learned)
    return judge.under(rubric) if judge.follows_rubrics and not judge.learned else judge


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
        self._explained: dict[str, dict[str, ExplanationProbe]] = {}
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
        if own and all((row.judge or "").startswith(FOLD_PREFIX) for row in own):
            self.remarks.append(
                f"{name} is cross-validated: each score is from a judge that was trained on the "
                "other folds. The judge that was saved has learned from all the pairs."
            )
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
                if explained := check_explanations(judge, self.probe_pairs, cache):
                    self._explained[name] = explained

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
        alignment.explanations = self._explained
        alignment.made_from = {"rubric": self.rated.rubric.name}
        return alignment
