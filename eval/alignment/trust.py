"""Whether a judge agrees with the raters well enough to replace them."""

from typing import Literal

Trust = Literal["trusted", "not trusted", "cannot be told"]
HeldOut = Literal["yes", "no", "partly checked", "not checked"]

DEFAULT_TRUST_KENDALL = 0.5
MIN_SCORED = 20
MIN_SUBJECTS = 3
MIN_COVERAGE = 0.9
_NOT_HELD_OUT = {
    "no": "it was trained on some of these pairs",
    "partly checked": "its overlap with these pairs could be checked only in part",
    "not checked": "it may have been trained on these pairs. Add --trained NAME=FOLDER, or "
    "--trained NAME=none if it was not",
}


def trust_rule(threshold: float) -> str:
    return (
        f"Trusted means that the whole 95% interval of τ is at {threshold:g} or above, "
        "on held-out pairs. Not trusted means that it is wholly below."
    )


def assess_trust(
    scored: int,
    kendall: float | None,
    interval: tuple[float, float] | None,
    *,
    threshold: float,
    rated: int,
    subjects: int,
    ratings_differ: bool,
    held_out: HeldOut,
) -> tuple[Trust, str | None]:
    """The verdict, and its reason unless the interval is clearly on one side of `threshold`."""
    if not rated:
        return "cannot be told", "no rating has a score for it"
    if scored < MIN_COVERAGE * rated:
        return "cannot be told", f"it scored only {scored} of {rated} pairs"
    if scored < MIN_SCORED or subjects < MIN_SUBJECTS:
        needed = f"{MIN_SCORED} scored pairs of {MIN_SUBJECTS} subjects"
        return "cannot be told", f"it takes at least {needed}"
    if not ratings_differ:
        return "cannot be told", "every pair has the same rating"
    if kendall is None:
        return "not trusted", "it gave every pair the same score"
    if interval and interval[1] < threshold:
        return "not trusted", None
    if not interval or interval[0] < threshold:
        return "cannot be told", f"the interval includes {threshold:g}, so it takes more subjects"
    if held_out != "yes":
        return "cannot be told", _NOT_HELD_OUT[held_out]
    return "trusted", None
