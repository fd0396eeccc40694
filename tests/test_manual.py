import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer.main

from sics.cli.app import build_app
from sics.judge_folder import JudgeInfo
from sics.records import Example, Pair, Rating, Score

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    found = set()
    for title in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        found.add(f"{anchor}-1" if anchor in found else anchor)
    return found


def test_the_reference_is_what_the_code_generates():
    page, updated = PAGE.read_text(), runpy.run_path(ROOT / "scripts/write_reference.py")["updated"]
    assert page == updated(page), "run python -m scripts.write_reference"
    assert not re.findall(r"^.*\|  \|$", page, re.MULTILINE), "each flag and setting has a meaning"


@pytest.mark.parametrize("record", [Pair, Rating, Example, Score, JudgeInfo])
def test_the_reference_names_every_stored_field(record):
    formats = PAGE.read_text().partition("<!-- generated")[0]
    stored = record.model_fields.keys() - {"verify_format"}  # set only when a model is loaded
    assert [name for name in stored if f"`{name}`" not in formats] == []


def test_every_link_has_a_target():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_command_in_a_code_block_has_the_flags_that_it_uses():
    root, unknown = typer.main.get_command(build_app()), []
    blocks = re.findall(r"```sh\n(.*?)```", "".join(p.read_text() for p in PAGES), re.DOTALL)
    lines = re.findall(r"^sics (.*)", "".join(blocks).replace("\\\n", ""), re.MULTILINE)
    for words in (shlex.split(line, comments=True) for line in lines):
        command = root
        while words and words[0] in getattr(command, "commands", ()):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        unknown += [(command.name, w) for w in words if w.startswith("--") and w not in flags]
    assert len(lines) > 40 and unknown == []
