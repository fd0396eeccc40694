import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from sics import InputError, load_judge
from tests.helpers import sics_process

ROOT = Path(__file__).parents[1]
STAGES = ("data_prep", "train", "serve", "eval", "pipeline", "doctor")


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "sics" else ("sics", *parts)).removesuffix(".__init__")


FILES = {module_name(p): p for folder in ("sics", *STAGES) for p in (ROOT / folder).rglob("*.py")}
TREES = {name: ast.parse(path.read_text()) for name, path in FILES.items()}


def imports(module):
    """Each module that this one imports, inside functions too, and whether it is relative."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from ((alias.name, False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield name if name in FILES else source, node.level > 0


def stage_of(module):
    return next((s for s in STAGES if f"{module}.".startswith((f"sics.{s}.", f"{s}."))), None)


def test_nothing_imports_a_stage_but_that_stage_itself_relatively():
    crossings = [
        (module, name)
        for module in FILES
        for name, relative in imports(module)
        if (relative or stage_of(name)) and not (relative and stage_of(module) == stage_of(name))
    ]
    assert len(FILES) > 100 and crossings == []


def test_no_import_is_circular_and_none_uses_an_old_path():
    graph = {m: {name for name, _ in imports(m) if name.startswith("sics.")} for m in FILES}
    assert set(TopologicalSorter(graph).static_order()) == set(FILES)


def test_no_package_has_more_than_20_loose_modules():
    sizes = Counter(path.parent for path in FILES.values())
    assert [folder for folder, size in sizes.items() if size > 20] == []


def test_no_two_classes_share_a_name():
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_wheel_holds_every_module_and_config_under_one_name(tmp_path):
    source, expected = tmp_path / "source", set()
    for folder in ("sics", "configs", *STAGES):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
        for file in filter(Path.is_file, (source / folder).rglob("*")):
            expected.add("sics/" + file.relative_to(source).as_posix().removeprefix("sics/"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True, cwd=tmp_path)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected


def test_commands_that_need_no_model_import_no_extra(pairs_file, tmp_path):
    (tmp_path / "scores.jsonl").write_text('{"id": "s0-1", "score": 1}')
    for words, printed in [
        (["--help"], "align"),
        (["data", "build", pairs_file, "--out=."], "train: 12 pairs"),
        (["align", pairs_file, "--scores=scores.jsonl", "--out=."], "1 of 15"),
    ]:
        result = sics_process(
            *words, cwd=tmp_path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        )
        imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
        assert printed in result.stdout and "typer" in imported
        assert imported.isdisjoint({"torch", "transformers", "fastapi", "starlette", "safetensors"})


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r'pip install "sics-judge\[local\]"'):
        load_judge("dinov2")
