"""What can be told of a suite and its outputs before any scoring."""

from collections.abc import Sequence

from sics.progress import counted, log
from sics.tables import Table

from . import notes
from .cases import count_subjects
from .outputs import Entry, inspect, unreadable_references
from .suites.base import Case, Suite


def check(suite: Suite, cases: Sequence[Case], entries: Sequence[Entry]) -> bool:
    """Prints what is there. Returns whether every case can be scored for every model."""
    subjects = counted(count_subjects(cases), "subject")
    print(f"{suite.title}: {counted(len(cases), 'case')} of {subjects}")
    if unreadable := unreadable_references(cases):
        log.warning(f"{counted(len(unreadable), 'reference')} cannot be read: {unreadable[0]}")
    rows, lacking = [], len(unreadable)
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
