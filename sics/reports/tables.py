"""A table of results, as text, Markdown, CSV and LaTeX. Users' text is escaped in each."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Cell = str | int | float | tuple[float, float] | None
"""A tuple is an interval, in a column whose name ends in `interval`."""

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def shown(cell: Cell) -> str:
    if isinstance(cell, tuple):
        return " to ".join(map(shown, cell))
    if isinstance(cell, float):
        return f"{cell:z.3f}" if abs(cell) < 1e9 else f"{cell:.3g}"
    text = "n/a" if cell is None else " ".join(str(cell).split())
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f-\x9f]", "\ufffd", text)


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it literally, with no markup, emoji or automatic link."""
    return re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", shown(text))


def no_formula(text: str) -> str:
    """Escape text so that a spreadsheet does not run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def words(self) -> list[list[str]]:
        return [list(map(shown, row)) for row in [self.columns, *self.rows]]

    @property
    def textual(self) -> list[bool]:
        """For each column, whether it contains text and so is left-aligned."""
        return [any(isinstance(row[i], str) for row in self.rows) for i in range(len(self.columns))]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.words, strict=True)]
        pads = [str.ljust if left else str.rjust for left in self.textual]
        lines = (zip(pads, row, widths, strict=True) for row in self.words)
        return "\n".join("  ".join(pad(c, n) for pad, c, n in line).rstrip() for line in lines)

    def markdown(self) -> str:
        head, *body = (list(map(escape_markdown, row)) for row in self.words)
        rule = ["---" if left else "---:" for left in self.textual]
        return "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *body])

    def latex(self) -> str:
        """Needs the `booktabs` package."""
        escapes = str.maketrans(_LATEX)
        head, *body = (" & ".join(c.translate(escapes) for c in row) + r" \\" for row in self.words)
        alignments = "".join("l" if left else "r" for left in self.textual)
        lines = [rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", head, r"\midrule", *body]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def flat(self) -> list[list[Cell]]:
        """The header and the rows, with an interval in two columns."""
        split = [name.endswith("interval") for name in self.columns]
        for row in self.rows:
            split = [s and isinstance(c, tuple | None) for s, c in zip(split, row, strict=True)]

        def cells(row: Sequence[Cell]) -> Iterator[Cell]:
            for is_interval, cell in zip(split, row, strict=True):
                if is_interval and isinstance(cell, str):
                    yield from (f"{cell} low", f"{cell} high")
                elif isinstance(cell, tuple):
                    yield from cell
                else:
                    yield from (cell, cell) if is_interval else (cell,)

        return [list(cells(row)) for row in [self.columns, *self.rows]]

    def csv(self) -> str:
        # Excel reads a CSV file as UTF-8 only if it has a byte-order mark.
        buffer = io.StringIO()
        csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
            [no_formula(cell) if isinstance(cell, str) else cell for cell in row]
            for row in self.flat()
        )
        return "\ufeff" + buffer.getvalue()


FORMS = {".md": Table.markdown, ".csv": Table.csv, ".tex": Table.latex}
