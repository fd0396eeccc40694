"""An alignment report's page, charts and gallery, and its copy in Weights & Biases."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
from matplotlib.ticker import PercentFormatter

from sics.io.files import file_name
from sics.preferences import PairChoice, choices_in
from sics.records import Pair, Score
from sics.reports.charts import BLUE, GREY, chart_url, new_axes
from sics.reports.folder import Report, ReportFolder
from sics.reports.gallery import Gallery, GalleryItem, copied_first
from sics.reports.html import (
    GALLERY_LINK,
    REPORT_FILE,
    Block,
    Details,
    Heading,
    Paragraph,
    Phrase,
    Picture,
    Section,
    TableBlock,
    gallery_link,
    joined,
    note_box,
    pair_card,
    shortened,
    verdict_lines,
)
from sics.reports.tables import Table, shown
from sics.runtime.logs import start_wandb_run
from sics.scoring.disagreements import rating_gaps, worst
from sics.statistics import Values, preference_hits

from ..bootstrap import RESAMPLES
from .agreement import Bin, Calibration, TriageStep
from .inputs import JudgeScores, RatedPairs, listed_dimensions
from .leakage import held_out
from .probes import DROP, LOW, NEAR, STEADY
from .results import Alignment
from .rubrics import RubricSection
from .summary import NAMES, PREFIXES, decisions, heading, leaks, notes, tabulate, trust, verdict
from .trust import trust_rule

ALIGNMENT_FILE = "alignment.json"
FOLDER = ReportFolder(ALIGNMENT_FILE, NAMES, PREFIXES, part_prefix="rubric-")
_MAX_JUDGES_PICTURED = 12
_MAX_ROWS = 40
_MAX_RATINGS_SHOWN = 3
_CORRELATIONS = (
    "Each correlation compares a judge's score with the raters' mean: 1 is full agreement and 0 is "
    "none."
)
_DISAGREEMENT = (
    "Disagreement is the gap between a pair's rating and the rating of the same rank as its score. "
    "For a pair that has only preferences, it is the number that the judge gets wrong."
)
_RATERS = "The raters' mean"
_MAX_REMARKS = 10
_VERBS = {1.0: "preferred it to", 0.5: "saw no difference from", 0.0: "preferred"}


def make_reports(
    pairs_name: str, alignment: Alignment, sections: Sequence[RubricSection]
) -> dict[str, Report]:
    """The reports by subfolder. Each of several rubrics has its own, under an overview."""
    if not alignment.rubrics:
        return {"": _RubricReport(alignment, sections[0]).make(pairs_name)}
    reports = {
        _subfolder(s.name): _RubricReport(alignment.rubrics[s.name], s).make(pairs_name)
        for s in sections
    }
    tables = tabulate(alignment)
    page = list(_overview(alignment, tables["rubrics"]))
    return reports | {"": Report(alignment, heading(alignment.labels), page, tables)}


def _subfolder(rubric: str) -> str:
    return FOLDER.part_prefix + file_name(rubric)


def _overview(alignment: Alignment, table: Table) -> Iterator[Block]:
    yield from _top(alignment, f"Rubrics: {len(alignment.rubrics)}")
    yield from (Paragraph(line, style="verdict") for line in trust(alignment))
    yield from note_box(list(notes(alignment)))
    yield TableBlock(table, "rubrics", max_rows=200)
    yield Paragraph(f"{_CORRELATIONS} {trust_rule(alignment.trust_kendall)}")
    yield Heading("Each rubric's report")
    for name, part in alignment.rubrics.items():
        link = Phrase("a", shortened(name, 120), f"{quote(_subfolder(name))}/{REPORT_FILE}")
        yield Paragraph(link, f": {next(verdict(part), '')}", style="plain")
    yield _made_from(alignment)


def _top(alignment: Alignment, rubric: str | None) -> Iterator[Block]:
    labels, preferences = alignment.labels, alignment.preferences
    yield Paragraph(
        joined(
            rubric,
            f"Rated pairs: {labels.pairs}" if labels.pairs else None,
            f"Preferences: {preferences.n}" if preferences else None,
            f"Subjects: {labels.subjects}",
            f"Raters: {labels.raters}",
        )
    )
    yield from (Paragraph(leak, style="alert") for leak in leaks(alignment))
    yield from (Paragraph(Phrase("strong", line), style="verdict") for line in decisions(alignment))


def _made_from(alignment: Alignment) -> Paragraph:
    sources = (f"{key}: {value} · " for key, value in alignment.made_from.items())
    return Paragraph(
        *sources, f"Intervals come from {RESAMPLES} resamples of whole {alignment.labels.unit}s."
    )


class _RubricReport:
    """One rubric's report. Each private method yields one part of its page."""

    def __init__(self, alignment: Alignment, section: RubricSection) -> None:
        self.alignment, self.tables = alignment, tabulate(alignment)
        self.rated, self.probe_pairs = section.rated, section.probe_pairs
        self.judges = {name: section.judges[name] for name in alignment.best_first}
        scored = [name for name in self.judges if alignment.judges[name].n]
        self.pictured = {name: self.judges[name] for name in scored[:_MAX_JUDGES_PICTURED]}

    def make(self, pairs_name: str) -> Report:
        page = [*self._verdict(), *self._preferences()]
        if self.alignment.labels.pairs:
            page += [*self._agreement(), *self._raters(), *self._breakdowns(), *self._closeness()]
        page += [*self._probes(), *self._disagreements(), *self._sources()]
        gallery = _gallery(pairs_name, self.rated, self.judges)
        return Report(self.alignment, heading(self.alignment.labels), page, self.tables, gallery)

    def table(self, name: str) -> TableBlock:
        return TableBlock(self.tables[name], name, _MAX_ROWS)

    def _verdict(self) -> Iterator[Block]:
        alignment = self.alignment
        yield from _top(alignment, f"Rubric: {shortened(self.rated.rubric.name, 120)}")
        yield Paragraph(" ".join(verdict(alignment)), style="verdict")
        if trusted := " ".join(trust(alignment)):
            yield Paragraph(trusted, style="verdict")
            yield Paragraph(trust_rule(alignment.trust_kendall))
        yield from note_box(list(notes(alignment)))
        yield GALLERY_LINK

    def _preferences(self) -> Iterator[Block]:
        if not (results := self.alignment.preferences):
            return
        yield self.table("preferences")
        unknown = " No two raters compared the same images, so their own agreement is unknown."
        yield Paragraph(
            "Accuracy is how often the image that a rater preferred has the higher score: 0.5 is "
            "chance. Equal scores count as half. A preference in which the rater saw no difference "
            "is a tie, and is left out.",
            unknown if results.raters_agreement is None else "",
        )
        if "preference-comparisons" in self.tables:
            yield Heading("Is the lead on preferences real?", 3)
            yield self.table("preference-comparisons")
        for field in results.breakdowns:
            yield Heading(f"Preferences by {field}", 3)
            yield self.table(f"preferences-by-{file_name(field)}")

    def _agreement(self) -> Iterator[Block]:
        yield self.table("agreement")
        charts = [
            Picture(_scatter_chart(self.rated.means[j.scored], j.scores[j.scored]), name)
            for name, j in self.pictured.items()
        ]
        yield Section("grid", charts)
        yield Paragraph(
            f"{_CORRELATIONS} Pairwise is how often the judge puts two images of one reference in "
            "the raters' order: 0.5 is chance. The integer columns use the judge's integer scores, "
            "if it has any, because ties change τ. In the charts, points are spread horizontally "
            "to make ties visible."
        )
        if "dimensions" in self.tables:
            yield Heading("By dimension")
            yield Paragraph(
                "The judge's score of each dimension against the raters' mean for it, on the pairs "
                "that have both."
            )
            yield self.table("dimensions")
        if "comparisons" in self.tables:
            yield Heading("Is the lead real?")
            yield Paragraph(
                "On the pairs that both judges scored. A lead whose interval contains 0 is inside "
                "the noise. The intervals are widened so that all of them hold together."
            )
            yield self.table("comparisons")

    def _raters(self) -> Iterator[Block]:
        ceiling = self.alignment.ceiling
        yield Heading("How well do the raters agree?")
        if "ceiling" not in self.tables:
            yield Paragraph(f"Unknown: {ceiling.note}.")
            return
        of_models = (
            " Among models, this shows only their consistency. It is not a ceiling set by people."
        )
        yield Paragraph(
            "Kendall τ against the mean of the other raters. A judge that equals a rater's τ is as "
            f"good as one more rater. Krippendorff's α among the raters is {shown(ceiling.alpha)}",
            f": {ceiling.note}." if ceiling.note else ".",
            of_models if "model" in self.alignment.labels.sources else "",
        )
        yield self.table("ceiling")

    def _breakdowns(self) -> Iterator[Block]:
        for field in self.alignment.breakdowns:
            name = f"by-{file_name(field)}"
            yield Heading(f"By {field}")
            yield Paragraph(
                "Kendall τ within each group. In a small group it is mostly noise; ",
                Phrase("code", ALIGNMENT_FILE),
                " has each interval. It is n/a if a group has fewer than 3 scored pairs, or if all "
                "its scores or all its ratings are equal.",
            )
            yield self.table(name)
            if f"ranking-{name}" in self.tables:
                yield Heading("Does a judge rank the groups as the raters do?", 3)
                yield Paragraph(
                    "Among groups of 3 scored pairs or more. A Kendall of 1 is the same order. "
                    "“Spearman within” is the average correlation within the groups."
                )
                yield self.table(f"ranking-{name}")
            yield Details("Each group's mean score", [self.table(f"means-{name}")])

    def _closeness(self) -> Iterator[Block]:
        yield Heading("How close are the scores?")
        if "closeness" in self.tables:
            scale, given_on = (
                "{:g} to {:g}".format(*s) for s in (self.rated.scale, self.rated.given_on)
            )
            yield Paragraph(
                f"The error and α are against the raters' mean, on a scale of {scale}. The other "
                "columns compare the judge's integer score with each rating, on the raters' own "
                f"scale of {given_on}."
            )
            yield self.table("closeness")
        judges = self.alignment.judges.items()
        if unscaled := ", ".join(name for name, judge in judges if judge.n and not judge.closeness):
            yield Paragraph(
                f"Left out, because they do not share a scale with the raters: {unscaled}. "
                "If a file has a scale, add ",
                Phrase("code", "--scale NAME=LOW-HIGH"),
                ".",
            )
        elif "closeness" not in self.tables:
            yield Paragraph("No pair has a score.")
        for name, calibration in self.alignment.calibration.items():
            if name in self.pictured:
                yield Heading(name, 3)
                yield Section("grid", list(_calibration(calibration)))
        if "triage" in self.tables:
            yield Details("Sending pairs to the raters, as a table", [self.table("triage")])

    def _probes(self) -> Iterator[Block]:
        if "probes" not in self.tables:
            return
        references = self.probe_pairs["itself"]
        yield Heading("Probes")
        yield Paragraph(
            f"{len(references)} references, each against itself, another subject and changed "
            "copies. Distance is a fraction of the rubric's scale or, for a baseline, of the range "
            f"of its scores. “Top” and “bottom” pass within {NEAR} of that end, and “low” within "
            f"{LOW} of the bottom. “Steady” passes within {STEADY} of the unchanged image's score, "
            f"and “lower” at least {DROP} below it. “In a corner” and “beside another” are "
            "compared with “resized”. The probes of words have a label on the reference too, and "
            "“other words” is compared with “same words”. The subject is cut out automatically, "
            "so look at the examples."
        )
        yield self.table("probes")
        if "explanations" in self.tables:
            yield Paragraph(
                "The share of explanations that name the one change that was made, and that claim "
                "any difference in the subject. A true photo has none. Both shares go by English "
                "keywords, so read the examples too."
            )
            yield self.table("explanations")
        for reference in references[:3]:
            yield Heading(f"The reference of {reference.id}", 3)
            yield Section("photos", list(self._probe_examples(reference.id)))

    def _probe_examples(self, pair_id: str) -> Iterator[Block]:
        for kind, pairs in self.probe_pairs.items():
            for image in (p.generated for p in pairs if p.id == pair_id and p.generated):
                scores = [
                    Paragraph(f"{name}: {shown(probes[kind].scores[pair_id])}", style="plain")
                    for name, probes in self.alignment.probes.items()
                    if kind in probes
                ]
                scores += [
                    Paragraph(f"{name}: {text}", style="plain")
                    for name, probes in self.alignment.explanations.items()
                    if kind in probes and (text := probes[kind].explanations.get(pair_id))
                ]
                yield Section("stack", [Picture(image, kind), *scores])

    def _disagreements(self) -> Iterator[Block]:
        if self.pictured:
            yield Heading("The worst disagreements")
            yield Paragraph("The pairs whose rank by the judge is furthest from their rating.")
        for place, (name, judged) in enumerate(self.pictured.items()):
            cards: list[Block] = [
                self._card(name, *both) for both in worst(self.rated.pairs, judged.rows)
            ]
            cards = cards or [Paragraph("The judge puts no pair out of order.")]
            yield Details(name, [Section("grid", cards)], is_open=place == 0)

    def _card(self, judge: str, pair: Pair, row: Score) -> Block:
        lines: list[Block] = []
        if pair.prompt and self.rated.rubric.roles.prompt is not None:
            lines.append(Paragraph(f"Prompt: {shortened(pair.prompt, 1000)}", style="plain"))
        score = f"{judge}: {shown(row.score)}{listed_dimensions(row)}"
        lines += verdict_lines(score, row.explanation, row.picture)
        for rating in pair.ratings[:_MAX_RATINGS_SHOWN]:
            score = f"{shortened(rating.rater, 120)}: {rating.score:g}{listed_dimensions(rating)}"
            lines += verdict_lines(score, rating.explanation)
        if (count := len(pair.ratings)) > _MAX_RATINGS_SHOWN:
            lines.append(Paragraph(f"The mean of {count} ratings is {shown(pair.mean_rating)}."))
        caption = joined(pair.id, pair.subject, pair.generator)
        references = copied_first(pair.marked_references, pair.generated if row.is_copy else None)
        link = gallery_link(image=pair.id, score=judge)
        return pair_card(link, references, pair.generated, caption, lines)

    def _sources(self) -> Iterator[Block]:
        rows = [
            (name, origin, held_out(self.alignment.overlap.get(name)))
            for name, origin in self.alignment.origins.items()
        ]
        columns = ["Judge", "Scores", "Pairs held out from its training"]
        yield Heading("Sources")
        yield TableBlock(Table(columns, rows), max_rows=len(rows))
        yield _made_from(self.alignment)


def _calibration(calibration: Calibration) -> Iterator[Block]:
    levels, counts = list(map(str, calibration.levels)), calibration.confusion
    table = Table(["", *levels], [[level, *row] for level, row in zip(levels, counts, strict=True)])
    most = max(map(max, counts))
    shades = {
        (i, j): (count / most, "")
        for i, row in enumerate(counts)
        for j, count in enumerate(row, start=1)
        if count
    }
    caption = Paragraph("Ratings, by the rater's score (down) and the judge's (across)")
    yield Section("stack", [TableBlock(table, style="confusion", shades=shades), caption])
    if calibration.note:
        yield Paragraph(f"{calibration.note.capitalize()}.")
        return
    yield Picture(
        _reliability_chart(calibration.reliability),
        "A calibrated judge lies on the dashed line. This one is "
        f"{100 * (calibration.error or 0):.0f} percentage points off, on average.",
    )
    caption_of_triage = "Agreement if the raters score the judge's least certain pairs"
    yield Picture(_triage_chart(calibration.triage), caption_of_triage)


def _scatter_chart(ratings: Values, scores: Values) -> str:
    """A judge's scores against the ratings, with horizontal jitter to make ties visible."""
    axes = new_axes("Mean rating", "Judge's score")
    jitter = np.random.default_rng(0).uniform(-0.02, 0.02, len(ratings)) * np.ptp(ratings)
    alpha = max(0.04, min(0.5, 8 / len(ratings) ** 0.5))
    axes.scatter(ratings + jitter, scores.clip(-1e300, 1e300), 16, BLUE, alpha=alpha, linewidths=0)
    return chart_url(axes)


def _reliability_chart(bins: Sequence[Bin]) -> str:
    axes = new_axes("Judge's confidence", "Ratings matched")
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    largest = max(b.n for b in bins)
    sizes = [10 + 110 * b.n / largest for b in bins]
    axes.scatter([b.confidence for b in bins], [b.right for b in bins], sizes, BLUE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    return chart_url(axes)


def _triage_chart(steps: Sequence[TriageStep]) -> str:
    axes = new_axes("Pairs sent to raters", "Kendall τ of all pairs")
    shares, taus, chance = np.array([(s.share, s.together, s.at_random) for s in steps], float).T
    axes.plot(shares, taus, "o-", color=BLUE, markersize=4, label="least certain")
    axes.plot(shares, chance, "--", color=GREY, label="at random")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.legend(frameon=False)
    return chart_url(axes)


def send_to_wandb(alignment: Alignment, out: Path) -> None:
    with start_wandb_run(out, job_type="alignment", config=alignment.made_from) as run:
        import wandb  # after `start_wandb_run` has disabled its error reports

        for name, table in tabulate(alignment).items():
            columns, *rows = table.flat()
            distinct = [f"{c}{' ' * columns[:index].count(c)}" for index, c in enumerate(columns)]
            run.log({name.replace("%", "_"): wandb.Table(columns=distinct, data=rows)})
        parts = {f"{name}/": part for name, part in alignment.rubrics.items()} or {"": alignment}
        taus = {}
        for prefix, part in parts.items():
            for name, judge in part.judges.items():
                taus[key := f"kendall/{prefix}{name}"] = judge.kendall
                taus |= {f"{key}/{d}": result.kendall for d, result in judge.dimensions.items()}
        run.log(taus)


def _gallery(title: str, rated: RatedPairs, judges: Mapping[str, JudgeScores]) -> Gallery:
    items, cases, choices = {}, dict[object, str](), choices_in(rated.labelled)
    counts, scale = Counter[str](), "{:g} to {:g}".format(*rated.scale)
    for pair in rated.labelled:
        references, name = pair.marked_references, pair.subject or "Case"
        if (key := (*references, pair.subject, pair.prompt)) not in cases:
            counts[name] += 1
            cases[key] = f"{name} {counts[name]}"
        names = pair.id, cases[key], pair.subject or "", pair.generator or ""
        item = items[pair.id] = GalleryItem(*names, pair.generated, references, pair.prompt, {})
        item.scores |= {_RATERS: pair.mean_rating} if pair.ratings else {}
        item.remarks += [
            (f"{r.rater}: {r.score:g} ({scale}){listed_dimensions(r)}", r.explanation)
            for r in pair.ratings
        ]
    for first, second, preference, share in choices:
        for own, other, won in (first, second, share), (second, first, 1 - share):
            items[own.id].remarks.append((f"{preference.rater} {_VERBS[won]} {other.id}", None))
    for item in items.values():
        item.remarks[_MAX_REMARKS:] = []
        item.remarks.append((f"Pair {item.key}", None))
    scales = {}
    for judge, judged in judges.items():
        rows = [row for row in judged.by_id.values() if row.id in items]
        scores = {row.id: row.score for row in rows if row.score is not None}
        low, high = min(scores.values(), default=0), max(scores.values(), default=0)
        has_levels = any(row.level is not None for row in rows)
        on_rubric = has_levels and judged.rubric_scale[0] <= low and high <= judged.rubric_scale[1]
        scales[judge] = (
            "{} to {}".format(*judged.rubric_scale)
            if on_rubric
            else f"seen: {low:.3g} to {high:.3g}"
        )
        for row in rows:
            item = items[row.id]
            item.is_copy |= row.is_copy
            if (text := row.explanation or row.error) or row.dimensions:
                item.remarks.append((judge + listed_dimensions(row), text))
            item.scores |= {judge: scores[row.id]} if row.id in scores else {}
        gaps = _misses(choices, scores) | {
            p.id: gap for p, _, gap in rating_gaps(rated.pairs, rows)
        }
        for name, gap in gaps.items():
            items[name].disagreements[judge] = gap
    scales |= {_RATERS: scale} if rated.pairs else {}
    return Gallery(title, list(items.values()), scales, _DISAGREEMENT)


def _misses(choices: list[PairChoice], scores: Mapping[str, float]) -> dict[str, float]:
    misses: dict[str, float] = defaultdict(float)
    for choice in choices:
        first, second = choice.key
        if first in scores and second in scores and choice.preference.result != "tie":
            missed = 1 - float(preference_hits(scores[first] - scores[second], choice.share))
            misses[first] += missed
            misses[second] += missed
    return misses
