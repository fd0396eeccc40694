"""How often the 95% intervals contain the true value, and how often equal judges seem to differ.

With --decisions: how often a close call is settled by as many subjects as the report asks for.
A subject shifts its pairs' quality, and each judge has its own bias for each subject.
From the repository's root: python -m scripts.simulate_intervals
"""

import argparse

import numpy as np

from sics.eval.alignment.decision import NEGLIGIBLE, groups_to_settle
from sics.eval.bootstrap import Bootstrap, Codes, Interval
from sics.statistics import Values, correlate, kendall

_FIGURES = ("kendall", "spearman", "pearson")


def study(
    random: np.random.Generator, subjects: int, uneven: bool, edge: float = 0
) -> tuple[Codes, Values, list[Values]]:
    """Each pair's subject, its two raters' mean, and two judges' scores.

    The first judge's noise is smaller than the second's by the share `edge`.
    """
    sizes = 2 + random.geometric(0.1, subjects) if uneven else np.full(subjects, 12)
    subject = np.repeat(np.arange(subjects), sizes)

    def noise(per_subject: float, per_pair: float) -> Values:
        shared = random.normal(0, per_subject, subjects)[subject]
        return shared + random.normal(0, per_pair, len(subject))

    quality = 2.5 + noise(0.8, 1.1)
    ratings = np.mean([(quality + noise(0, 0.6)).round().clip(0, 5) for _ in "ab"], axis=0)
    return subject, ratings, [quality + noise(0.6, 0.8) * share for share in (1 - edge, 1)]


def simulate(subjects: int, uneven: bool, trials: int, seed: int = 0) -> dict[str, float]:
    random = np.random.default_rng(seed)
    _, ratings, (scores, _) = study(random, 50_000, uneven)
    truth, hits = correlate(scores, ratings), []
    for trial in range(trials):
        subject, ratings, judges = study(random, subjects, uneven)
        bootstrap = Bootstrap(subject, trial)
        first, second = (correlate(scores, ratings) for scores in judges)
        resampled = [bootstrap.correlations(scores, ratings) for scores in judges]
        row = []
        for name, values in zip(_FIGURES, resampled[0], strict=True):
            low, high = bootstrap.interval(getattr(first, name), values)
            row.append(low <= getattr(truth, name) <= high)
        lead = first.kendall - second.kendall
        low, high = bootstrap.interval(lead, resampled[0][0] - resampled[1][0], limit=2)
        hits.append([*row, not low <= 0 <= high])
    return dict(zip([*_FIGURES, "called different"], np.mean(hits, axis=0), strict=True))


def simulate_decisions(subjects: int, edge: float, trials: int, seed: int = 0) -> dict[str, float]:
    """Each close call gets as many more subjects as it asks for, and is then decided again."""
    random = np.random.default_rng(seed)

    def lead_in(subject: Codes, ratings: Values, judges: list[Values]) -> tuple[float, Interval]:
        bootstrap = Bootstrap(subject)
        first, second = (bootstrap.correlations(scores, ratings)[0] for scores in judges)
        lead = kendall(judges[0], ratings) - kendall(judges[1], ratings)
        return lead, bootstrap.interval(lead, first - second, limit=2)

    _, ratings, judges = study(random, 20_000, False, edge)
    truth, asked, settled, wrong = np.subtract(*(kendall(j, ratings) for j in judges)), [], [], []
    for _ in range(trials):
        subject, ratings, judges = study(random, subjects, False, edge)
        lead, (low, high) = lead_in(subject, ratings, judges)
        if low <= 0 and high >= NEGLIGIBLE:
            asked.append(groups_to_settle(lead, (low, high), subjects) - subjects)
            new_subject, new_ratings, new_judges = study(random, asked[-1], False, edge)
            both = np.r_[subject, new_subject + subjects], np.r_[ratings, new_ratings]
            _, (low, high) = lead_in(*both, list(np.c_[judges, new_judges]))
            settled.append(low > 0 or high < NEGLIGIBLE)
        wrong.append((low > 0 and edge <= 0) or (low <= 0 and high < NEGLIGIBLE < truth))
    return {
        "true lead": truth,
        "close calls": len(asked) / trials,
        "median subjects asked for": np.median(asked),
        "then settled": np.mean(settled),
        "wrong": np.mean(wrong),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, nargs="+", default=[5, 10, 30, 100])
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--decisions", action="store_true")
    options = parser.parse_args()
    for subjects in options.subjects:
        if options.decisions:
            for edge in (-0.1, 0, 0.1, 0.2, 0.4):
                figures = simulate_decisions(subjects, edge, options.trials)
                print(f"{subjects} subjects:", *(f"{n} {x:.3g};" for n, x in figures.items()))
            continue
        for uneven in (False, True):
            rates = simulate(subjects, uneven, options.trials)
            shares = ", ".join(f"{name} {share:.1%}" for name, share in rates.items())
            print(f"{subjects} subjects, {'uneven' if uneven else 'even'}: {shares}", flush=True)


if __name__ == "__main__":
    main()
