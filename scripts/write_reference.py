"""Rewrite the generated parts of docs/reference.md from the commands' help and the settings."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main
from pydantic import BaseModel

from sics.cli.app import build_app
from sics.lite.config import load_lite_config
from sics.recipe import Recipe

PAGE = Path(__file__).parents[1] / "docs/reference.md"
Row = tuple[str, ...]
_SHARED_BY = 4
"""A flag with one meaning in this many commands is described once."""


def _commands(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    children = getattr(command, "commands", {})
    if not children or (command.invoke_without_command and name != "sics"):
        yield name, command
    for word, child in children.items():
        if not child.hidden:
            yield from _commands(child, f"{name} {word}")


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _row(parameter: Any) -> Row:
    if parameter.param_type_name == "argument":
        name = parameter.metavar or parameter.name.upper()
    elif parameter.is_flag:
        name = " / ".join([parameter.opts[0], *parameter.secondary_opts])
    else:
        name = f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip()
    meaning = parameter.help or ""
    default = getattr(parameter.default, "value", parameter.default)
    if (
        isinstance(default, str | int | float | Path)
        and not isinstance(default, bool)
        and default != ""
    ):
        meaning += f" Default: `{default}`."
    return f"`{_cell(name)}`", _cell(meaning)


def _table(header: Row, rows: Sequence[Row]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ("---",) * len(header), *rows])


def commands() -> str:
    """A section per command. Commands with the same arguments, such as the suites, share one."""
    groups: dict[tuple[Row, ...], dict[str, str]] = defaultdict(dict)
    for name, command in _commands(typer.main.get_command(build_app()), "sics"):
        rows = tuple(_row(parameter) for parameter in command.params if not parameter.hidden)
        groups[rows][name] = _cell(command.help.split("\n\n")[0])
    uses = Counter(row for rows in groups for row in rows if row[0].startswith("`--"))
    shared = sorted(
        row for row, count in uses.items() if count >= _SHARED_BY and row[0] != "`--out`"
    )
    parts = ["### Shared options", _table(("Option", "Meaning"), shared)]
    for rows, summaries in groups.items():
        (name, summary), *others = summaries.items()
        if others:
            name = f"{name.rpartition(' ')[0]} SUITE"
            summary = "\n".join(f"- `{n.split()[-1]}`. {text}" for n, text in summaries.items())
        parts += [f"### `{name}`", summary]
        if own := [row for row in rows if row not in shared]:
            parts.append(_table(("Argument", "Meaning"), own))
        if flags := [row[0].split()[0].strip("`") for row in rows if row in shared]:
            parts.append("Shared options: " + ", ".join(f"`{flag}`" for flag in flags) + ".")
    return "\n\n".join(parts)


def settings(defaults: BaseModel) -> str:
    rows = []
    for name, value in defaults.model_dump(mode="json").items():
        field = type(defaults).model_fields[name]
        shown = ", ".join(value) if isinstance(value, list) else str(value)
        shown = shown.lower() if isinstance(value, bool) else shown
        default = "" if value in (None, "") else f"`{shown}`"
        rows.append((f"`{name}`", default, _cell(field.description or "")))
    return _table(("Key", "Default", "Meaning"), rows)


def updated(page: str) -> str:
    parts = {
        "commands": commands(),
        "recipe": settings(Recipe.model_construct(model="")),
        "lite": settings(load_lite_config()),
    }
    return re.sub(
        r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{parts[found[2]]}\n\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
