"""Writes what makes a folder a judge: `judge.json` and a model card, beside its weights."""

import shutil
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from sics.folder import JUDGE_FILE
from sics.rubric import Prompting


def write_card(info: Prompting, folder: Path, template: str, **values: object) -> None:
    templates = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, keep_trailing_newline=True
    )
    card = templates.get_template(template).render(info=info, **values)
    for name, text in {"README.md": card, JUDGE_FILE: info.model_dump_json(indent=2)}.items():
        (folder / name).write_text(text, encoding="utf-8")
    # safetensors writes private files, which a server under another account could not read.
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / JUDGE_FILE, weights)
