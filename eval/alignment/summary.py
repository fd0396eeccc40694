"""An alignment's results as sentences and tables, for the terminal, the page and the files."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from sics.io.files import file_name
from sics.judges.specs import UNRECORDED_VALIDATION
from sics.reports.tables import Cell, Table, shown
from sics.rubric import DEFAULT_RUBRIC
from sics.runtime.logs import counted
from sics.statistics import FEW_SUBJECTS

from .agreement import Agreement, Comparison, PreferenceAccuracy
from .breakdown import Breakdown
from .preferences import PreferenceResults
from .probes import EXPECTED
from .results import Alignment, Labels
from .trust import trust_rule

_MAX_NAMES = 5
_TRUST_SENTENCES = {
    "trusted": "{} can be trusted on {}",
    "not trusted": "{} cannot be trusted on {}",
    "cannot be told": "It is not known whether {} can be trusted on {}",
}
_SOURCES = {"human": "human ratings", "model": "model labels", "constructed": "constructed ratings"}
NAMES: tuple[str, ...] = ("agreement", "closeness", "comparisons", "ceiling", "triage", "probes")
NAMES += ("explanations", "preferences", "preference-comparisons", "dimensions", "rubrics")
PREFIXES = ("by-", "means-by-", "ranking-by-", "preferences-by-")
_ACCURACY_COLUMNS = ("Accuracy", "95% interval", "Preferences")
_TRUST_COLUMNS = ("Judge", "Trust", "Scored", "Kendall", "95% interval", "Spearman", "Pearson")


def heading(labels: Labels) -> str:
    kinds = " and ".join(_SOURCES[source] for source in labels.sources)
    return f"Agreement with {kinds if labels.pairs else kinds.replace('ratings', 'preferences')}"


def some(names: Sequence[str]) -> str:
    quoted = reprlib.Repr()
    quoted.maxstring = 80
    rest = [f"and {len(names) - _MAX_NAMES} more"] if len(names) > _MAX_NAMES else []
    return ", ".join([*map(quoted.repr, names[:_MAX_NAMES]), *rest])


def _of_each_rubric(
    alignment: Alignment, lines: Callable[[Alignment], Iterable[str]]
) -> Iterator[str]:
    """Each line once, after the names of its rubrics unless it is true of them all."""
    rubrics: dict[str, list[str]] = {}
    for name, part in alignment.rubrics.items():
        for line in lines(part):
            rubrics.setdefault(line, []).append(name)
    for line, names in rubrics.items():
        yield line if len(names) == len(alignment.rubrics) else f"[{', '.join(names)}] {line}"


def trust(alignment: Alignment) -> Iterator[str]:
    """For each judge, the rubrics and dimensions on which it can and cannot be trusted."""
    rubric = alignment.made_from.get("rubric", DEFAULT_RUBRIC)
    for name in alignment.best_first:
        results: dict[str, Agreement] = {}
        for title, part in alignment.rubrics.items():
            results[title] = part.judges[name]
            results |= {f"{title}: {d}": r for d, r in scored_dimensions(results[title]).items()}
        results |= scored_dimensions(judge := alignment.judges[name])
        if not alignment.rubrics and alignment.labels.pairs:
            if results:
                results["the overall score"] = judge
            elif rubric != DEFAULT_RUBRIC:
                results[rubric] = judge
        groups: dict[tuple[str, str | None], list[str]] = {}
        for title, result in sorted(results.items(), key=lambda item: item[1].trust, reverse=True):
            groups.setdefault((result.trust, result.trust_note), []).append(title)
        for (outcome, note), titles in groups.items():
            sentence = _TRUST_SENTENCES[outcome].format(name, ", ".join(titles))
            yield f"{sentence} ({note})." if note else f"{sentence}."


def leaks(alignment: Alignment) -> Iterator[str]:
    yield from _of_each_rubric(alignment, leaks)
    for name, overlap in alignment.overlap.items():
        if overlap.pairs:
            subjects = f" ({some(overlap.subjects)})" if overlap.subjects else ""
            rest, total = overlap.rest, alignment.labels.pairs + alignment.labels.compared
            rest_tau = "" if rest.note else f" On the other {rest.n}, τ is {shown(rest.kendall)}."
            if alignment.labels.subjects == 1 and not (overlap.outputs or overlap.unchecked):
                rest_tau = " It has seen none of these outputs, so they hold for this subject."
            yield (
                f"Not held out: {name} was trained or validated on "
                f"{counted(len(overlap.subjects), 'subject')}{subjects} "
                f"and {counted(overlap.images, 'image')} of this file, in "
                f"{len(overlap.pairs)} of its {total} pairs. "
                f"Its results may be too high.{rest_tau}"
            )


def decisions(alignment: Alignment) -> Iterator[str]:
    yield from _of_each_rubric(alignment, decisions)
    if alignment.decision:
        yield alignment.decision.sentence


def verdict(alignment: Alignment) -> Iterator[str]:
    """Which judge is best, whether its lead is real, and on how many of the pairs."""
    if alignment.rubrics:
        return
    if alignment.ranking:
        yield from _verdict_on_ratings(alignment)
    if alignment.preferences and alignment.preferences.ranking:
        yield from _verdict_on_preferences(alignment, alignment.preferences)
    elif not alignment.ranking:
        yield "No judge's agreement can be measured."


def _verdict_on_preferences(alignment: Alignment, results: PreferenceResults) -> Iterator[str]:
    best = alignment.judges[name := results.ranking[0]]
    bounds = best.preference_accuracy_ci
    interval = f" (95% interval {shown(bounds)})" if bounds else ""
    yield (
        f"{name} has a preference accuracy of {shown(best.preference_accuracy)}{interval}, "
        f"on {best.preference_n} of {results.n} preferences. Ties, left out: {results.ties}."
    )
    for lead in results.comparisons:
        if lead.first == name and lead.difference is not None:
            outcome = {"ahead": "is real", "inside the noise": "is inside the noise"}
            words = outcome.get(lead.outcome, "is not certain")
            yield f"Its lead over {lead.second} ({lead.difference:+z.3f}) {words}."
    if results.raters_agreement is not None:
        count = counted(results.raters_agreement_n, "time")
        yield f"Two raters' own agreement is {results.raters_agreement:.3f}, tested {count}."


def _verdict_on_ratings(alignment: Alignment) -> Iterator[str]:
    name, total = alignment.ranking[0], alignment.labels.pairs
    best = alignment.judges[name]
    interval = f" (95% interval {shown(best.kendall_ci)})" if best.kendall_ci else ""
    outcomes = {lead.outcome for lead in alignment.comparisons if lead.first == name}
    does = "agrees best, with" if outcomes == {"ahead"} else "has"
    figure = f"a Kendall τ of {shown(best.kendall)}{interval}"
    yield f"{name} {does} {figure}, on {best.n} of {total} pairs."
    rivals: dict[str, list[Comparison]] = {}
    for comparison in alignment.comparisons:
        if comparison.first == name:
            rivals.setdefault(comparison.note or comparison.outcome, []).append(comparison)
    for outcome, comparisons in rivals.items():
        others = " and ".join(_against(comparison, best.n) for comparison in comparisons)
        yield {
            "ahead": f"Its lead over {others} is real.",
            "behind": f"But it is clearly behind {others}.",
            "inside the noise": f"Its difference from {others} is inside the noise.",
        }.get(outcome, f"Whether it beats {others} cannot be told: {outcome}.")


def _against(comparison: Comparison, scored: int) -> str:
    if comparison.difference is None:
        return comparison.second
    shared = f" on the {comparison.n} pairs that both scored" if comparison.n < scored else ""
    return f"{comparison.second} ({comparison.difference:+z.3f}{shared})"


def _warnings(judge: Agreement, labels: Labels) -> Iterator[str]:
    if judge.unmatched:
        yield f"scores whose id matches no pair: {judge.unmatched} ({some(judge.unmatched_ids)})"
    if judge.n < labels.pairs:
        yield f"it scored {judge.n} of {labels.pairs} pairs, and the others are left out"
    elif judge.coverage < 1:
        yield f"it scored {judge.coverage:.1%} of the pairs, and the others are left out"
    if judge.note and labels.pairs:
        yield judge.note
    if judge.kendall_ci and judge.kendall_ci[1] < 0:
        yield "its order is the reverse of the raters'. If its scores are distances, negate them"
    elif judge.kendall_ci and judge.kendall_ci[0] <= 0:
        yield "its agreement is not clearly better than chance"
    if judge.dimensions and not scored_dimensions(judge):
        yield "no pair has both a rating and a score for a dimension"
    for name, result in scored_dimensions(judge).items():
        if 0 < result.n < judge.n:
            yield f"only {result.n} of its {judge.n} pairs have a rating and a score for {name}"
    if judge.kendall is not None and judge.integer and judge.integer.note:
        yield "its integer score is the same for every pair"
    if (judge.pearson or 0) > 1 - 1e-9:
        yield "its scores follow the ratings exactly. Check that they are not the ratings"


def notes(alignment: Alignment) -> Iterator[str]:
    """What a reader must know before trusting the results."""
    labels = alignment.labels
    yield from alignment.remarks
    if alignment.rubrics:
        yield "Each rubric is measured apart."
        if labels.unrated:
            yield f"Pairs with no rating, left out: {labels.unrated}."
        yield from _of_each_rubric(alignment, notes)
        return
    if labels.toy:
        yield (
            "This is a toy: drawn shapes, rated by a rule. It shows that the pipeline works, "
            "and says nothing about real images."
        )
    if "model" in labels.sources:
        yield "Agreement with a model's labels does not show agreement with people."
    if len(labels.sources) > 1:
        yield "The mean mixes kinds of rater. --as-judge RATER removes one from it."
    if labels.unit != "subject":
        yield f"There is one subject, so the intervals resample its {labels.unit}s."
    if 1 < labels.subjects < FEW_SUBJECTS:
        yield f"With only {labels.subjects} subjects, the intervals are wide."
    if labels.subjects == labels.pairs > 1:
        yield "Every pair has its own subject. If some share one, the intervals are too narrow."
    if labels.unrated:
        yield f"Pairs with no rating, left out: {labels.unrated}."
    for name, judge in alignment.judges.items():
        if judge.versions not in ([], [name]):
            yield f"{name}: the scores are from {' and '.join(judge.versions)}."
        yield from (f"{name}: {warning}." for warning in _warnings(judge, labels))
    coarse = [name for name in alignment.ranking if not alignment.judges[name].continuous]
    if 0 < len(coarse) < len(alignment.ranking):
        yield (
            f"{', '.join(coarse)}: only a few distinct scores. Such ties can raise τ by "
            "themselves, so compare the pairwise accuracy too."
        )
    for name, overlap in alignment.overlap.items():
        if overlap.unchecked:
            yield f"{name}: pairs with no image to check against its training: {overlap.unchecked}."
        if overlap.incomplete:
            yield f"{name}: {UNRECORDED_VALIDATION}"
    for name, probes in alignment.probes.items():
        if failed := [kind for kind, probe in probes.items() if probe.passed is False]:
            yield f"{name} fails {len(failed)} of {len(probes)} probes: {', '.join(failed)}."


def summary(alignment: Alignment) -> str:
    tables, names = tabulate(alignment), ("agreement", "dimensions", "preferences", "rubrics")
    table = "\n\n".join(tables[name].text() for name in names if name in tables)
    if trusted := list(trust(alignment)):
        trusted.append(trust_rule(alignment.trust_kendall))
    before = map(shown, [*leaks(alignment), heading(alignment.labels)])
    after = map(shown, [*verdict(alignment), *trusted, *notes(alignment), *decisions(alignment)])
    return "\n".join([*before, table, *after])


def tabulate(alignment: Alignment) -> dict[str, Table]:
    """The tables that have rows, by file name."""
    if alignment.rubrics:
        return {"rubrics": _rubrics(alignment)}
    makers = (
        _agreement,
        _closeness,
        _comparisons,
        _ceiling,
        _triage,
        _probes,
        _explanations,
        _preferences,
        _preference_comparisons,
        _dimensions,
        _rubrics,
    )
    tables = {name: make(alignment) for name, make in zip(NAMES, makers, strict=True)}
    for field, breakdown in alignment.breakdowns.items():
        parts = _breakdown(field, breakdown, alignment.best_first)
        tables |= {p + file_name(field): table for p, table in zip(PREFIXES, parts, strict=False)}
    for field, groups in alignment.preferences.breakdowns.items() if alignment.preferences else ():
        rows = [
            (v, name, *_accuracy(g[name]))
            for v, g in groups.items()
            for name in alignment.best_first
        ]
        tables[PREFIXES[-1] + file_name(field)] = Table([field, "Judge", *_ACCURACY_COLUMNS], rows)
    return {name: table for name, table in tables.items() if table.rows}


def _agreement(alignment: Alignment) -> Table:
    rows = []
    for name in alignment.best_first if alignment.labels.pairs else ():
        judge = alignment.judges[name]
        integer = (judge.integer.kendall, judge.integer.spearman) if judge.integer else (None, None)
        correlations = judge.kendall, judge.kendall_ci, judge.spearman, judge.pearson
        rows.append((name, judge.n, *correlations, judge.pairwise_accuracy, *integer))
    columns = ["Judge", "Scored", "Kendall", "95% interval", "Spearman", "Pearson", "Pairwise"]
    return Table([*columns, "Integer Kendall", "Integer Spearman"], rows)


def _with_trust(name: str, result: Agreement) -> tuple[Cell, ...]:
    correlations = result.kendall, result.kendall_ci, result.spearman, result.pearson
    return name, result.trust, result.n, *correlations


def _dimensions(alignment: Alignment) -> Table:
    rows = [
        (dimension, *_with_trust(name, result))
        for name in alignment.best_first
        for dimension, result in scored_dimensions(alignment.judges[name]).items()
    ]
    return Table(["Dimension", *_TRUST_COLUMNS], rows)


def scored_dimensions(judge: Agreement) -> dict[str, Agreement]:
    """All of a judge's dimensions, unless not one of them can be compared."""
    return judge.dimensions if any(result.n for result in judge.dimensions.values()) else {}


def _rubrics(alignment: Alignment) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for rubric, part in alignment.rubrics.items():
        rows += [(rubric, *_with_trust(name, part.judges[name])) for name in part.best_first]
        rows += [(f"{rubric}: {name}", *rest) for name, *rest in _dimensions(part).rows]
    return Table(["Rubric", *_TRUST_COLUMNS], rows)


def _accuracy(result: PreferenceAccuracy) -> tuple[Cell, ...]:
    return result.preference_accuracy, result.preference_accuracy_ci, result.preference_n


def _preferences(alignment: Alignment) -> Table:
    names = alignment.best_first if alignment.preferences else []
    rows = [(name, *_accuracy(alignment.judges[name])) for name in names]
    return Table(["Judge", *_ACCURACY_COLUMNS], rows)


def _preference_comparisons(alignment: Alignment) -> Table:
    comparisons = alignment.preferences.comparisons if alignment.preferences else []
    rows = [(c.first, c.second, c.outcome, c.difference, c.difference_ci, c.n) for c in comparisons]
    columns = ["Judge", "Against", "Outcome", "Lead in accuracy", "95% interval", "Preferences"]
    return Table(columns, rows)


def _closeness(alignment: Alignment) -> Table:
    results = ((name, alignment.judges[name].closeness) for name in alignment.best_first)
    rows = [(name, c.mae, c.exact, c.within_one, c.kappa, c.alpha) for name, c in results if c]
    return Table(["Judge", "Mean error", "Exact", "Within one", "Weighted kappa", "Alpha"], rows)


def _comparisons(alignment: Alignment) -> Table:
    comparisons = alignment.comparisons
    rows = [(c.first, c.second, c.outcome, c.difference, c.difference_ci, c.n) for c in comparisons]
    return Table(["Judge", "Against", "Outcome", "Lead in Kendall", "95% interval", "Pairs"], rows)


def _ceiling(alignment: Alignment) -> Table:
    names = alignment.best_first
    raters = sorted(alignment.ceiling.raters.items(), key=lambda item: -item[1].n)
    return Table(
        ["Rater", "Pairs", "The rater", *names],
        [(rater, r.n, r.kendall, *(r.judges[n].kendall for n in names)) for rater, r in raters],
    )


def _triage(alignment: Alignment) -> Table:
    return Table(
        ["Judge", "Handed over", "Kendall of the rest", "With raters", "With raters, at random"],
        [
            (name, f"{step.share:.0%}", step.kept, step.together, step.at_random)
            for name, calibration in alignment.calibration.items()
            for step in calibration.triage
        ],
    )


def _probes(alignment: Alignment) -> Table:
    results = {True: "passes", False: "FAILS"}
    rows: list[list[Cell]] = []
    for kind in EXPECTED:
        for name, probes in alignment.probes.items():
            probe = probes[kind]
            result = probe.note if probe.passed is None else results[probe.passed]
            rows.append([kind, name, result, probe.expected, probe.mean, probe.distance])
    return Table(["Probe", "Judge", "Result", "Expected", "Mean score", "Distance"], rows)


def _explanations(alignment: Alignment) -> Table:
    rows: list[list[Cell]] = [
        [kind, name, len(probe.explanations), probe.names_change, probe.claims_difference]
        for name, probes in alignment.explanations.items()
        for kind, probe in probes.items()
    ]
    return Table(["Probe", "Judge", "Pairs", "Names the change", "Claims a difference"], rows)


def _breakdown(field: str, breakdown: Breakdown, names: list[str]) -> Iterator[Table]:
    groups, heading = breakdown.groups.items(), field[:1].upper() + field[1:]
    yield Table(
        [heading, "Pairs", *names],
        [(value, g.n, *(g.judges[name].kendall for name in names)) for value, g in groups],
    )
    yield Table(
        [heading, "Pairs", "Raters", *names],
        [
            (value, g.n, g.mean_rating, *(g.judges[name].mean_score for name in names))
            for value, g in sorted(groups, key=lambda item: -item[1].mean_rating)
        ],
    )
    rankings = ((name, breakdown.rankings[name]) for name in names)
    rows = [
        (name, len(r.by_judge), r.kendall, r.spearman_within, r.by_judge[0], r.by_raters[0])
        for name, r in rankings
        if r.kendall is not None
    ]
    columns = ["Judge", "Groups", "Kendall of the means", "Spearman within"]
    yield Table([*columns, "Its first", "Raters' first"], rows)
