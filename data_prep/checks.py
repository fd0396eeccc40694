"""Checks a pairs file before GPU time is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np

from sics.images.duplicates import ImageIndex
from sics.io.files import file_digest, staged
from sics.io.jsonl import to_lines
from sics.io.outputs import NOT_OURS, claim, has_signature, protect
from sics.pairs import absolute_paths, pair_row, read_pairs, scale_of
from sics.preferences import labelled
from sics.records import Pair, Rating, Source, ground_truth
from sics.reports.html import (
    Block,
    Heading,
    Paragraph,
    Phrase,
    Picture,
    Section,
    TableBlock,
    joined,
    render_page,
)
from sics.reports.tables import Table
from sics.rubric import Rubric
from sics.runtime.logs import counted, log
from sics.statistics import krippendorff_alpha, nearest_whole, rescale
from sics.subjects import similar_name_key, subject_of

from .cleaning import clean
from .sft.examples import RubricNames, Rubrics, target, unusable
from .usable import unusable_references

# These would stop a build or invalidate a test result. The other kinds only need a review.
PROBLEMS = ("unusable pair", "unreadable image", "leak")
_CHECK_PATHS = "Check that each of these pairs names the image that it should."
ADVICE = {
    "unusable pair": "Correct each of these rows, or remove it.",
    "unreadable image": "Replace the image or correct its path. Otherwise remove these pairs.",
    "leak": "Keep the test file as it is. Remove these pairs from the training file.",
    "subject with two names": "If they are one subject, keep one name and rename the other pairs.",
    "duplicate pair": "One pair is enough. It can take the ratings of the others.",
    "exact duplicate": _CHECK_PATHS,
    "near duplicate": f"If they show the same picture: {_CHECK_PATHS}",
    "explanation": "Correct the score or the explanation, whichever is wrong.",
    "skew": "Rate more pairs that have the rare scores.",
    "rater": "Go through the rubric with this rater, or remove their ratings.",
}
SHEET_FILE = "suspects.html"
FINDINGS_FILE = "findings.csv"
CLEANED_FILE = "cleaned.jsonl"
_MAX_PICTURED_PER_KIND = 60
_MAX_SHOWN_PER_FINDING = 6
_MIN_PAIRS = 20
_MAX_LEVEL_SHARE = 0.5
_MIN_LEVEL_SHARE = 0.02
_MIN_SHARED_PAIRS = 10
_DRIFT = 0.12  # a fraction of the scale
_STANDARD_ERRORS = 3
_MIN_CORRELATION = 0.3
_NUMBER = r"(\d+(?:\.\d+)?)(?!\.?\d|\s*%)"
_STATED = re.compile(
    rf"\b(?:score|rating)(?:\s+of|\s+is|\s*[:=])?\s*{_NUMBER}"
    rf"|\b(?:rate|score|give)[sd]?\s+(?:it|this)\s+(?:as\s+)?(?:an?\s+)?{_NUMBER}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    pairs: list[Pair] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)

    @property
    def is_problem(self) -> bool:
        return self.kind in PROBLEMS


@dataclass(frozen=True)
class CheckReport:
    summary: list[str]
    alphas: dict[str, float]
    """Krippendorff's α among the raters of each source, and among all if there are several."""
    findings: dict[str, list[Finding]]
    """By kind, problems first."""
    removed: dict[str, str]
    """By id: why a pair is not in the cleaned file."""


def check_pairs(
    pairs: str | Path,
    out: str | Path,
    test: str | Path | None = None,
    rubric: RubricNames = None,
    *,
    overwrite: bool = False,
) -> CheckReport:
    """Find broken images, duplicates, leaks into a test file and doubtful ratings.

    Args:
        pairs: A pairs file.
        out: The folder for `suspects.html`, which shows the images, `findings.csv`, and
            `cleaned.jsonl`, which has the pairs to keep if any should be removed.
        test: A pairs file whose subjects and images must not appear in `pairs`.
        rubric: The rubric or rubrics, as for `build_dataset`.
        overwrite: Allow other work in `out` to be replaced.

    Returns:
        A summary, the agreement among raters, the findings by kind, and the pairs to remove.

    Example:
        >>> report = sics.check_pairs("pairs.jsonl", "check", test="test.jsonl")
        >>> report.findings.get("leak")
    """
    pairs, out, test = Path(pairs), Path(out), Path(test) if test else None
    files, inputs = (out / FINDINGS_FILE, out / SHEET_FILE), filter(None, [pairs, test])
    with claim(*files, inputs=inputs, overwrite=overwrite, signature='"line","finding"'):
        return _check(pairs, out, test, rubric, overwrite)


def _check(
    pairs: Path, out: Path, test: Path | None, rubric: RubricNames, overwrite: bool
) -> CheckReport:
    rubrics = Rubrics(rubric)
    rows, test_rows = read_pairs(pairs), read_pairs(test) if test else []
    groups = rubrics.group(rubrics.one_per_pair(rows))
    # A file with no images at all is for `sics align --scores`.
    usable_by = groups.items() if any(pair.images for pair in rows) else ()
    faults = [text for own, group in usable_by for text in unusable(group, own, need_rating=False)]
    unsorted = [Finding("unusable pair", text) for text in [*faults, *unusable_references(rows)]]
    unsorted += check_images(rows, test_rows)
    unsorted += [finding for own, group in groups.items() for finding in check_ratings(group, own)]
    findings: dict[str, list[Finding]] = {}
    for finding in sorted(unsorted, key=lambda finding: not finding.is_problem):
        findings.setdefault(finding.kind, []).append(finding)
    alphas = {
        f"{own.name} {panel}" if len(groups) > 1 else panel: alpha
        for own, group in groups.items()
        for panel, alpha in _alphas(group).items()
    }
    duplicates = (finding.pairs for finding in findings.get("duplicate pair", []))
    kept, removed = clean(rows, _problems_by_id(rows, unsorted), duplicates)
    report = CheckReport(_summary(rows, groups, alphas), alphas, findings, removed)
    cleaned = out / CLEANED_FILE
    is_input = cleaned.resolve() in {path.resolve() for path in (pairs, test) if path}
    # The sheet records the cleaned file's digest, so that a user's edits are never replaced.
    is_ours = has_signature(out / SHEET_FILE, _stamp(cleaned))
    if (is_offered := bool(removed and kept) and not is_input) and cleaned.exists() and not is_ours:
        protect(cleaned, f"{NOT_OURS} as it is", overwrite)
    page = render_page(f"Problems and suspects in {pairs.name}", _page(report, rows, is_offered))
    is_stale = is_ours and not (is_offered or is_input)
    with staged(out, last=FINDINGS_FILE, remove=[cleaned] if is_stale else []) as scratch:
        if is_offered:
            absolute = absolute_paths(pairs)
            lines = to_lines(pair_row(pair, out, absolute) for pair in kept)
            (scratch / CLEANED_FILE).write_text(lines, encoding="utf-8")
            page += _stamp(scratch / CLEANED_FILE)
        elif is_ours and is_input:
            page += _stamp(cleaned)
        (scratch / SHEET_FILE).write_text(page, encoding="utf-8", errors="backslashreplace")
        (scratch / FINDINGS_FILE).write_text(_table(report).csv(), "utf-8", "backslashreplace")
    if is_offered:
        log.info(f"The file without the {counted(len(removed), 'pair')} to remove: {cleaned}")
    return report


def _stamp(cleaned: Path) -> str:
    return f"<!-- {CLEANED_FILE} {file_digest(cleaned)} -->\n"


def _problems_by_id(rows: Sequence[Pair], findings: Iterable[Finding]) -> dict[str, str]:
    """An unusable pair's finding starts with its line. Others may include the test file's pairs."""
    kinds: dict[int | str, str] = {}
    for finding in (finding for finding in findings if finding.is_problem):
        for key in [*map(id, finding.pairs), *re.findall(r"^.*?:\d+(?=: )", finding.text)]:
            kinds.setdefault(key, finding.kind)
    return {p.id: kind for p in rows if (kind := kinds.get(id(p)) or kinds.get(p.origin))}


def _removals(report: CheckReport, rows: Sequence[Pair], is_offered: bool) -> Iterator[Block]:
    yield Heading(f"Pairs to remove: {len(report.removed)}")
    if is_offered:
        yield Paragraph(
            f"{CLEANED_FILE} is your file without them. A duplicate's ratings are moved to the "
            "pair that stays, unless that rater has rated both. Your own file is unchanged.",
            style="plain",
        )
    lines = [
        (pair.id, pair.origin.rpartition(":")[2], reason)
        for pair in rows
        if (reason := report.removed.get(pair.id))
    ]
    yield TableBlock(Table(["Pair", "Line", "Reason"], lines), max_rows=len(lines))


def _page(report: CheckReport, rows: Sequence[Pair], is_offered: bool) -> Iterator[Block]:
    removed = {id(pair) for pair in rows if pair.id in report.removed}
    yield Section("stack", list(map(Paragraph, report.summary)))
    if is_offered:
        link, count = Phrase("a", CLEANED_FILE, CLEANED_FILE), counted(len(removed), "pair")
        yield Paragraph(link, f" leaves out the {count} listed at the end.", style="plain")
    if not report.findings:
        yield Paragraph("Nothing was found.", style="plain")
    for is_problem, kinds in groupby(report.findings, key=lambda kind: kind in PROBLEMS):
        yield Heading("Problems" if is_problem else "Suspects")
        yield Paragraph(
            "Fix these. They stop a build, or make a test result too good."
            if is_problem
            else "Look at these. They may be correct as they are."
        )
        for kind in kinds:
            findings = report.findings[kind]
            yield Heading(f"{kind.capitalize()}: {len(findings)}", 3)
            yield Paragraph(ADVICE[kind], style="plain")
            if len(findings) > _MAX_PICTURED_PER_KIND:
                yield Paragraph(
                    f"The first {_MAX_PICTURED_PER_KIND} are shown here. "
                    f"{FINDINGS_FILE} lists all of them."
                )
            yield Section("grid", [_card(f, removed) for f in findings[:_MAX_PICTURED_PER_KIND]])
    if removed:
        yield from _removals(report, rows, is_offered)


def _card(finding: Finding, removed: set[int]) -> Block:
    photos = [Picture(image, image.name) for image in finding.images[:_MAX_SHOWN_PER_FINDING]]
    blocks: list[Block] = [Section("photos", photos), Paragraph(finding.text, style="plain")]
    for pair in finding.pairs[:_MAX_SHOWN_PER_FINDING]:
        action = "Remove " if id(pair) in removed else "Keep " * (finding.kind == "duplicate pair")
        score = f"score {round(pair.mean_rating, 2):g}" if pair.ratings else "no score"
        file, _, line = pair.origin.rpartition(":")
        text = joined(pair.id, score, f"{Path(file).name}, line {line}")
        blocks.append(Paragraph(Phrase("strong", action), text))
    if more := finding.pairs[_MAX_SHOWN_PER_FINDING:]:
        blocks.append(Paragraph(f"and {len(more)} more, in {FINDINGS_FILE}"))
    return Section("problem" if finding.is_problem else "suspect", blocks)


def _alphas(pairs: list[Pair]) -> dict[str, float]:
    sources = [s for s in get_args(Source) if any(r.source == s for p in pairs for r in p.ratings)]
    panels = {source: [source] for source in sources} | ({"all": sources} if sources[1:] else {})
    alphas = {
        name: krippendorff_alpha([r.score for r in p.ratings if r.source in panel] for p in pairs)
        for name, panel in panels.items()
    }
    return {name: alpha for name, alpha in alphas.items() if alpha is not None}


def _by_score(pairs: list[Pair], rubric: Rubric, named: bool) -> str:
    levels = Counter(target(pair.ratings).score for pair in pairs if pair.ratings)
    counts = ", ".join(f"{level}: {levels[level]}" for level in rubric.levels)
    return f"Pairs by {f'{rubric.name} ' if named else ''}score: {counts}"


def _summary(
    pairs: list[Pair], groups: dict[Rubric, list[Pair]], alphas: dict[str, float]
) -> list[str]:
    subjects = {subject_of(pair) for pair in pairs if pair.subject}
    agreement = ", ".join(f"{alpha:.3f} among {name} raters" for name, alpha in alphas.items())
    return [
        f"Pairs: {len(pairs)}. Unrated: {len(pairs) - len(labelled(pairs))}. "
        f"With no images: {sum(not pair.images for pair in pairs)}. Subjects: {len(subjects)}.",
        *(_by_score(group, rubric, len(groups) > 1) for rubric, group in groups.items()),
        "Krippendorff's α (interval): "
        + (agreement or "undefined. It needs pairs with two ratings, and scores that differ."),
    ]


def _table(report: CheckReport) -> Table:
    rows = [
        (finding.kind, *place, finding.text)
        for findings in report.findings.values()
        for finding in findings
        for place in [(pair.id, pair.origin) for pair in finding.pairs] or [("", "")]
    ]
    return Table(["kind", "id", "line", "finding"], rows)


class _ImagesInPairs:
    """Each image of the pairs, decoded once."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.users: dict[Path, list[Pair]] = defaultdict(list)
        for pair in pairs:
            for image in dict.fromkeys(pair.images):
                self.users[image].append(pair)
        self.exact = ImageIndex()
        self.exact.check(pairs)
        self.errors, self.near = self.exact.errors, self.exact.pictures()

    def group_of(self, path: Path) -> int | Path:
        """The number that an image shares with its copies. A mask stands for itself."""
        return self.near.get(path, path)

    def closeness(self, paths: Iterable[Path]) -> str:
        return "exact" if len({self.exact[path] for path in paths}) == 1 else "near"


def check_images(pairs: Sequence[Pair], test: Sequence[Pair]) -> Iterator[Finding]:
    index = _ImagesInPairs([*pairs, *test])
    for path, error in index.errors.items():
        yield Finding("unreadable image", error, index.users[path])
    yield from _leaks(pairs, test, index)
    readable = [p for p in pairs if p.images and index.errors.keys().isdisjoint(p.images)]
    yield from _subjects_with_two_names(readable, index)
    yield from _duplicates(readable, index)


def _leaks(pairs: Sequence[Pair], test: Sequence[Pair], index: _ImagesInPairs) -> Iterator[Finding]:
    subjects = {similar_name_key(pair.subject) for pair in test if pair.subject}
    pairs_by_subject: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        for subject in filter(None, [pair.subject, *pair.other_subjects]):
            if similar_name_key(subject) in subjects:
                pairs_by_subject[subject].append(pair)
    for subject, leaked in pairs_by_subject.items():
        text = f"the subject {subject!r} is in the test file"
        yield Finding("leak", text, leaked, leaked[0].images)
    test_images = {index.near[i]: i for pair in test for i in pair.images if i in index.near}
    training_ids = set(map(id, pairs))
    for path, group in index.near.items():
        leaked = [pair for pair in index.users[path] if id(pair) in training_ids]
        if group in test_images and leaked:
            both = [path, test_images[group]]
            kind = "the same as" if index.closeness(both) == "exact" else "a near copy of"
            yield Finding("leak", f"{path.name} is {kind} the test's {both[1].name}", leaked, both)


def _groups(pairs: Iterable[Pair], key: Callable[[Pair], Hashable]) -> Iterator[list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[key(pair)].append(pair)
    return (group for group in groups.values() if len(group) > 1)


def _subjects_with_two_names(pairs: Sequence[Pair], index: _ImagesInPairs) -> Iterator[Finding]:
    named, reported = [pair for pair in pairs if pair.subject and pair.reference], set()
    reasons: dict[str, Callable[[Pair], Hashable]] = {
        "share a reference": lambda pair: str(pair.reference_items(index.group_of)),
        "are spelled alike": lambda pair: similar_name_key(str(pair.subject)),
    }
    for reason, key in reasons.items():
        for group in _groups(named, key):
            by_subject = {subject_of(pair): pair for pair in group}
            if len(by_subject) > 1 and frozenset(by_subject) not in reported:
                reported.add(frozenset(by_subject))
                firsts = list(by_subject.values())
                text = f"{' and '.join(repr(pair.subject) for pair in firsts)} {reason}"
                yield Finding("subject with two names", text, firsts, [p.images[0] for p in firsts])


def _duplicates(pairs: Sequence[Pair], index: _ImagesInPairs) -> Iterator[Finding]:
    def images_of(pair: Pair) -> Hashable:
        return str(pair.reference_items(index.group_of)), index.near[pair.images[-1]]

    for group in _groups(pairs, images_of):
        scores = sorted({rating.score for pair in group for rating in ground_truth(pair.ratings)})
        text = f"{len(group)} pairs show the same images"
        text += f", scored {scores[0]:g} to {scores[-1]:g}" if len(scores) > 1 else ""
        yield Finding("duplicate pair", text, group, [i for pair in group for i in pair.images])
    copies = defaultdict(list)
    for path in dict.fromkeys(image for pair in pairs for image in pair.images):
        copies[index.near[path]].append(path)
    generated = {pair.generated for pair in pairs}
    for paths in copies.values():
        # Many layouts keep a copy of the reference beside each output.
        if len(paths) > 1 and (index.closeness(paths) == "near" or generated.intersection(paths)):
            users = {id(pair): pair for path in paths for pair in index.users[path]}
            names = ", ".join(path.name for path in paths[:6]) + (", ..." if len(paths) > 6 else "")
            yield Finding(f"{index.closeness(paths)} duplicate", names, [*users.values()], paths)


def check_ratings(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    rated = [pair for pair in pairs if pair.ratings]
    yield from _skew(rated, rubric)
    for pair in rated:
        for rating in pair.ratings:
            if (stated := _contradicting_score(rating, rubric)) is not None:
                text = f"{rating.rater} gave {rating.score:g}, and wrote {stated:g}: "
                text += f"{rating.explanation:.300}"
                yield Finding("explanation", text, [pair], pair.images)
    yield from _drifting_raters(rated, rubric)


def _skew(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    if len(pairs) < _MIN_PAIRS:
        return
    counts = Counter(target(pair.ratings).score for pair in pairs)
    shares = {level: counts[level] / len(pairs) for level in _reachable_levels(pairs, rubric)}
    max_share = max(_MAX_LEVEL_SHARE, 1.6 / len(shares))
    skewed = {n: share for n, share in shares.items() if not _MIN_LEVEL_SHARE <= share <= max_share}
    if skewed:
        text = ", ".join(f"{share:.0%} of the pairs score {n}" for n, share in skewed.items())
        # --balance only repeats the pairs that exist.
        can_balance = any(skewed.values()) and len(counts) > 1
        advice = "Add pairs, or build with --balance." if can_balance else "Add pairs."
        yield Finding("skew", f"{text}. {advice}")


def _reachable_levels(pairs: Sequence[Pair], rubric: Rubric) -> list[int]:
    """Whole scores that were mapped from a coarser scale never round to some of the levels."""
    originals = [rating.original for pair in pairs for rating in ground_truth(pair.ratings)]
    scales = {raw.scale if raw and raw.score.is_integer() else rubric.scale for raw in originals}
    levels: set[float] = set()
    for scale in scales:
        closest = nearest_whole(rescale(np.array(rubric.levels, float), rubric.scale, scale))
        levels.update(nearest_whole(rescale(closest, scale, rubric.scale).round(9)))
    return [level for level in rubric.levels if level in levels]


def _contradicting_score(rating: Rating, rubric: Rubric) -> float | None:
    """The score that the explanation states, on the rater's scale, if it is not the rating's."""
    score = (rating.original or rating).score
    low, high = rating.original.scale if rating.original else scale_of(rating, rubric)
    fraction = rf"(?<![\d.]){_NUMBER}\s*(?:/|out of)\s*{high:g}\b(?!\s+(?:of|[a-z]+s)\b)"
    text = rating.explanation or ""
    stated = [float(match[1] or match[2]) for match in _STATED.finditer(text)]
    stated = [n for n in stated + list(map(float, re.findall(fraction, text))) if low <= n <= high]
    return stated[0] if stated and score not in stated else None


def _drifting_raters(pairs: Sequence[Pair], rubric: Rubric) -> Iterator[Finding]:
    """Exclude the worst rater before checking the rest, because that rater shifts the mean."""
    limit, excluded = _DRIFT * (rubric.scale[1] - rubric.scale[0]), set()
    while True:
        shared: dict[str, list[tuple[float, float, Pair]]] = defaultdict(list)
        panels: dict[str, set[str]] = defaultdict(set)
        for pair in pairs:
            scores = {r.rater: r.score for r in pair.ratings if r.rater not in excluded}
            truth = [r.rater for r in ground_truth(pair.ratings) if r.rater in scores]
            for rater, score in scores.items():
                if panel := [name for name in truth if name != rater]:
                    shared[rater].append((score, fmean(scores[name] for name in panel), pair))
                    panels[rater].update(panel)
        faults = [
            (fmean(abs(score - others) for score, others, _ in rows), rater, fault)
            for rater, rows in shared.items()
            if (fault := _describe_drift(np.array([row[:2] for row in rows]), limit))
        ]
        if not faults:
            return
        _, rater, fault = max(faults)
        excluded.add(rater)
        # With only two raters, either could be the one who drifts.
        others_name = min(panels[rater]) if len(panels[rater]) == 1 else "the others"
        worst = max(shared[rater], key=lambda row: abs(row[0] - row[1]))[2]
        yield Finding("rater", f"against {others_name}, {rater} {fault}", [worst], worst.images)


def _describe_drift(scores: np.ndarray, limit: float) -> str | None:
    if len(scores) < _MIN_SHARED_PAIRS:
        return None
    gaps, over = scores[:, 0] - scores[:, 1], f"over {len(scores)} pairs"
    noise = _STANDARD_ERRORS * gaps.std(ddof=1) / np.sqrt(len(gaps))
    if abs(gaps.mean()) > max(limit, noise):
        return f"scores {gaps.mean():+.1f} on average, {over}"
    early, late = (half.mean() for half in np.array_split(gaps, 2))
    if abs(late - early) > max(limit, 2 * noise):
        return f"goes from {early:+.1f} in the file's first half to {late:+.1f}, {over}"
    if len(scores) >= _MIN_PAIRS and scores[:, 1].std() > limit:
        correlation = np.corrcoef(scores.T)[0, 1] if scores[:, 0].std() else 0
        if correlation < _MIN_CORRELATION:
            return f"has a correlation of {correlation:.2f}, {over}"
    return None
