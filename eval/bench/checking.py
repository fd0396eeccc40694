"""What can be told of a suite and its outputs before any scoring."""

from collections.abc import Sequence

from sics.progress import counted, log
from sics.rubric import Rubric
from sics.tables import Table

from . import notes
from .cases import count_subjects
from .outputs import Entry, inspect, unreadable_references
from .suites.base import Case, Suite


def check_data(cases: Sequence[Case]) -> bool:
    """Warns of what the cases lack. Returns whether a judge can still be asked about each."""
    if unreadable := unreadable_references(cases):
        log.warning(f"{counted(len(unreadable), 'reference')} cannot be read: {unreadable[0]}")
    if blank := [case for case in cases if not case.prompt]:
        log.warning(f'{counted(len(blank), "case")} without a "prompt". The first: {blank[0].id}')
    asked = [ask.of for case in blank for ask in case.asks.values()]
    return not (unreadable or any(isinstance(of, Rubric) and of.roles.prompt for of in asked))


def check(suite: Suite, cases: Sequence[Case], entries: Sequence[Entry]) -> bool:
    """Prints what is there. Returns whether every case can be scored for every model."""
    subjects = counted(count_subjects(cases), "subject")
    print(f"{suite.title}: {counted(len(cases), 'case')} of {subjects}")
    rows, lacking = [], int(not check_data(cases))
    for entry in entries:
        inspect(entry, cases)
        counts = entry.counts(len(cases))
        rows.append([entry.name, *counts.values()])
        lacking += counts["missing"] + counts["broken"]
        for note in notes.on_files(entry, suite, cases):
            log.warning(note)
    if rows:
        print(Table(["Model", *map(str.capitalize, counts)], rows).text())  # type: ignore[arg-type]
    return not lacking
