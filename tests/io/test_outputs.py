"""The rule for outputs, for every command that writes: only --overwrite may destroy work."""

import errno
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import sics as api
from sics.cli.app import build_app
from sics.data_prep.curation.tracks import CHARACTERISTICS
from sics.eval.bench.suites import SUITES
from sics.io.files import scratch_in, write_text
from sics.io.outputs import claim
from tests import curator
from tests.endpoint import in_turn, says
from tests.eval.bench.runs import custom_suite, outputs, save
from tests.eval.bench.test_builder import describe, photo
from tests.helpers import TINY, pair_rows, picture, rating, read_lines, sics, write_rows

TRAINING = " ".join(f"{key}={value}" for key, value in TINY.items())
# By command: its arguments, and a file that it would write. The test puts other work in that file.
WRITERS = {
    "run": ("p.jsonl --recipe=lite --out=out", "out/report.html"),
    "data import": ("unrated.jsonl --out=out/x.jsonl", "out/x.jsonl"),
    "data label": ("unrated.jsonl --judge=URL --out=out/x.jsonl", "out/x.jsonl"),
    "data caption": ("scored.jsonl --judge=URL --out=out/x.jsonl", "out/x.jsonl"),
    "data select": ("unrated.jsonl --count=1 --judge=URL --out=out/x.jsonl", "out/x.jsonl"),
    "data check": ("p.jsonl --out=out", "out/findings.csv"),
    "data synth": ("photos --out=out", "out/pairs.jsonl"),
    "data tasks": ("p.jsonl --out=out", "out/tasks.json"),
    "data build": ("p.jsonl --out=out", "out/test.jsonl"),
    "data sample": ("--subjects=1 --out=out", "out/pairs.jsonl"),
    "train": (f"qwen2.5-vl-7b model=QWEN data=DATA output_dir=out {TRAINING}", "out/metrics.jsonl"),
    "train lite": ("data=DATA output_dir=out", "out/README.md"),
    "export": ("JUDGE --out=out", "out/README.md"),
    "rate": ("unrated.jsonl --out=out/x.jsonl", "out/x.jsonl"),
    "score": ("--pairs=p.jsonl --judge=URL --out=out/x.jsonl", "out/x.jsonl"),
    "align": ("p.jsonl --judge=URL --out=out", "out/report.html"),
    "compare": ("suite m --judge=URL --out=out", "out/report.html"),
    "bench custom": ("--data=suite --outputs=m --judge=URL --out=out", "out/scores/m.jsonl"),
    "bench custom --cases": ("out/x.jsonl --data=suite", "out/x.jsonl"),
    "bench build": ("photos --judge=URL --min-side=64 --out=out", "out/cases.csv"),
    "bench review": ("suite", "suite/review.html"),
    "doctor": ("--full --out=out/x.json", "out/x.json"),
}
# These write nothing, or only caches. tests/cli/test_machine.py covers `cache clear`.
NO_OUTPUT = {"serve", "fetch", "cache clear"}
# With --overwrite, these would train or serve. Their own tests cover that.
SLOW = {"run", "train", "train lite", "export", "rate", "doctor"}
NEED_MODELS = {"train", "train lite", "export", "data synth"}
FIXTURES = {"QWEN": "qwen", "DATA": "data", "JUDGE": "judge"}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pair_rows(tmp_path)
    write_rows(Path("p.jsonl"), rows)
    write_rows(Path("unrated.jsonl"), [row | {"ratings": []} for row in rows])
    label = rating(9, source="model") | {"dimensions": dict.fromkeys(CHARACTERISTICS, 9)}
    write_rows(Path("scored.jsonl"), [{"id": "a", "generated": "s0.png", "ratings": [label]}])
    outputs(Path("m"), [[1, 2]] * 4)
    custom_suite(Path("suite"), difficulty="easy")
    for tier in range(2):
        save(Path(f"photos/s{tier}/0.png"), photo(tier))
        save(Path(f"photos/s{tier}/1.png"), picture(tier))


@pytest.fixture
def asked(mock):
    return in_turn(mock, says('{"score": 4, "explanation": "Alike."}'))


@pytest.fixture
def run(mock, asked):
    def run(line, status=0):
        result = sics(*line.replace("URL", mock.url).split())
        assert result.returncode == status, result.stderr
        return result

    return run


def commands_of(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_of(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_every_command_is_covered_or_has_no_output():
    commands = dict(commands_of(get_command(build_app())))
    suites = {f"bench {name}" for name in SUITES}  # one function serves them all
    assert len({commands[name].callback.__wrapped__ for name in suites}) == 1
    assert commands.keys() - WRITERS.keys() - suites == NO_OUTPUT
    for name, command in commands.items():
        options = {option.name for option in command.params}
        assert not options & {"out", "overwrite"} if name in NO_OUTPUT else "overwrite" in options


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] if n in NEED_MODELS else []) for n in WRITERS]
)
def test_other_work_is_replaced_only_on_request_and_the_same_inputs_resume(
    name, run, mock, asked, request
):
    arguments, file = WRITERS[name]
    for word, fixture in FIXTURES.items():
        if word in arguments:
            arguments = arguments.replace(word, str(request.getfixturevalue(fixture)))
    if name in ("train lite", "data synth"):
        request.getfixturevalue("siglip")
    line, theirs = f"{name} {arguments}", {"id": "z", "generated": "z.png", "ratings": [rating(5)]}
    write_text(Path(file), json.dumps(theirs))
    before = contents(".")
    assert "add --overwrite" in run(line, status=2).stderr
    assert (contents("."), asked) == (before, [])
    if name in SLOW:
        return
    if answer := {"data caption": curator.answer, "bench build": describe}.get(name):
        mock.answer = lambda body: asked.append(body) or answer(body)
    run(f"{line} --overwrite")
    assert contents(".").get(Path(file)) != before[Path(file)]
    calls = len(asked)
    run(line)
    assert len(asked) == calls and not [*Path().rglob(".sics-*"), *Path().rglob(".*.lock")]


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"train"}))
def test_a_second_run_on_one_output_is_refused(name, run, asked):
    arguments, file = WRITERS[name]
    held = {"run": "run.json", "bench custom": "report.html"}.get(name, Path(file).name)
    held = "judge.json" if name in ("train lite", "export") else held
    with claim(Path(Path(file).parts[0], held), overwrite=False):
        assert "another command is writing" in run(f"{name} {arguments} --overwrite", 2).stderr
    assert asked == [] and not Path("out").exists()


@pytest.mark.parametrize(
    ("function", "file"),
    [
        (lambda url, **o: api.import_pairs("unrated.jsonl", "out/x.jsonl", **o), "x.jsonl"),
        (lambda url, **o: api.check_pairs("p.jsonl", "out", **o), "suspects.html"),
        (lambda url, **o: api.build_dataset("p.jsonl", "out", **o), "train.jsonl"),
        (lambda url, **o: api.align("p.jsonl", "out", judges={"j": url}, **o), "scores/j.jsonl"),
        (
            lambda url, **o: api.compare_outputs(
                "suite", {"m": "m"}, "out", judges={"j": url}, **o
            ),
            "tables/leaderboard.md",
        ),
        (
            lambda url, **o: api.run_benchmark(
                "custom", "suite", {"m": "m"}, "out", judges={"j": url}, **o
            ),
            "gallery.html",
        ),
    ],
)
def test_the_functions_for_notebooks_follow_the_same_rule(function, file, mock, asked):
    write_text(path := Path("out", file), rated := Path("p.jsonl").read_text())
    with pytest.raises(api.InputError, match="overwrite"):
        function(mock.url)
    assert (contents("out"), asked) == ({path: rated.encode()}, [])
    function(mock.url, overwrite=True)
    assert path.read_text() != rated


ALIGN, COMPARE = "align p.jsonl --judge=URL --out=out", "compare suite m --judge=URL --out=out"
SCORE = "score --pairs=p.jsonl --judge=URL --out=out/x.jsonl"
LABEL = "data label unrated.jsonl --judge=t=URL --out=out/x.jsonl"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (COMPARE, ALIGN, "contains a leaderboard"),
        (ALIGN, COMPARE, "contains an alignment report"),
        (COMPARE, COMPARE.replace("URL", "other=URL"), "8 ratings that would be lost"),
        (COMPARE.replace(" m ", " m n=m "), COMPARE, "8 ratings that would be lost"),
        (COMPARE, "data sample --subjects=1 --out=out", "did not write it"),
        (LABEL, LABEL.replace("=t=", "=other="), "15 ratings that would be lost"),
        (LABEL, SCORE, "15 ratings that would be lost"),
        (SCORE, f"{SCORE} --model=other", "15 scores that would be lost"),
        (SCORE, "score s0.png s1.png --judge=URL --out=out/x.jsonl", "15 scores"),
        ("data import unrated.jsonl --out=out/x.jsonl", SCORE, "did not write it"),
        ("data build p.jsonl --out=out", "data import p.jsonl --out=out/test.jsonl", "a dataset"),
    ],
)
def test_one_commands_results_are_safe_from_the_next(first, second, cause, run, asked):
    run(first)
    before, calls = contents("out"), len(asked)
    assert cause in run(second, status=2).stderr
    assert (contents("out"), len(asked)) == (before, calls)
    if second == ALIGN:  # the leaderboard's results must not stay beside the new page
        run(f"{second} --overwrite")
        assert [path.name for path in Path("out").glob("*.json")] == ["alignment.json"]


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        (COMPARE, COMPARE.replace(" m ", " m n "), 8),
        (COMPARE, f"{COMPARE} --judge=other=URL", 8),
        (ALIGN, f"{ALIGN} --judge=other=URL", 15),
        (LABEL, f"{LABEL} --judge=other=URL", 15),
    ],
)
def test_adding_a_model_or_a_judge_needs_no_flag_and_no_second_request(
    first, second, calls, run, asked
):
    outputs(Path("n"), [[3, 4]] * 4)
    run(first)
    asked.clear()
    run(second)
    assert len(asked) == calls


def test_a_new_name_for_one_url_is_a_new_model(run, mock):
    run(ALIGN.replace("URL", "first=URL"))
    in_turn(mock, says('{"score": 1}'))
    run(ALIGN.replace("URL", "next=URL"))
    assert {row["score"] for row in read_lines(Path("out/scores/next.jsonl"))} == {1}


def test_people_keep_their_ratings_of_a_constructed_pair(run):
    run(line := "data sample --subjects=1 --out=out")
    run(f"{line} --seed=1")
    rows = read_lines(file := Path("out/pairs.jsonl"))
    rows[0]["ratings"].append(rating(2))
    write_rows(file, rows)
    assert "ratings that would be lost" in run(line, status=2).stderr


def test_an_import_may_add_ratings_but_not_change_a_persons(run):
    rows = read_lines(source := Path("p.jsonl"))
    run(line := "data import p.jsonl --out=out/x.jsonl")
    rows[0]["ratings"].append(rating(1, rater="b"))
    write_rows(source, rows)
    run(line)
    rows[0]["ratings"][1]["score"] = 0
    write_rows(source, rows)
    assert "1 rating that would be lost" in run(line, status=2).stderr


def test_a_capped_run_with_overwrite_still_gets_to_its_end(run, asked):
    run(f"{LABEL} --max-calls=10 --overwrite", status=3)
    run(f"{LABEL} --max-calls=10 --overwrite")
    assert len(asked) == 15


def test_a_link_is_written_through_and_a_private_file_stays_private(run):
    Path("real.jsonl").touch(0o600)
    Path("link.jsonl").symlink_to("real.jsonl")
    run("data import p.jsonl --out=link.jsonl")
    assert Path("link.jsonl").is_symlink() and len(read_lines(Path("real.jsonl"))) == 15
    assert stat.S_IMODE(Path("real.jsonl").stat().st_mode) == 0o600
    Path("m/far.jsonl").symlink_to("../real.jsonl")
    assert "link to another folder" in run("data import p.jsonl --out=m/far.jsonl", 2).stderr


KILLED_SWAP = """
import os, shutil, sys
from pathlib import Path
from sics.io.files import staged, write_text

for moves in range(9):
    folder = Path(f"killed/{moves}")
    for name in "index", "a", "sub/b", "gone":
        write_text(folder / name, "old")
    if os.fork():
        os.wait()
        continue
    left, move = iter(range(moves)), shutil.move
    shutil.move = lambda *paths: os._exit(0) if next(left, None) is None else move(*paths)
    with staged(folder, last="index", remove=[folder / "gone"]) as scratch:
        for name in "index", "a", "sub/b":
            write_text(scratch / name, "new")
        if moves == 8:
            os._exit(0)
    os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it kills forked processes")
def test_the_next_run_finishes_a_change_that_was_killed_at_any_move():
    subprocess.run([sys.executable, "-P", "-c", KILLED_SWAP], check=True)
    write_text(newer := Path("killed/2/a"), "written since")
    os.utime(newer, (2**32, 2**32))
    for moves in range(9):
        with claim((folder := Path(f"killed/{moves}")) / "index", overwrite=False):
            found = {path.name: text for path, text in contents(folder).items() if text}
        if moves == 2:
            assert found["a"] == b"written since"
        elif moves == 8:  # it was killed before the first move
            assert found == dict.fromkeys(["index", "a", "b", "gone"], b"old")
        else:
            assert found == dict.fromkeys(["index", "a", "b"], b"new"), moves


def test_a_leaderboard_that_was_killed_while_it_wrote_resumes(run, monkeypatch):
    run(COMPARE)
    move = shutil.move

    def copy_at_the_first_move(source, target):
        move(source, target)
        if source == Path("out/leaderboard.json"):
            shutil.copytree("out", "killed")

    monkeypatch.setattr(shutil, "move", copy_at_the_first_move)
    run(f"{COMPARE} --judge=other=URL")
    assert not Path("killed/leaderboard.json").exists()
    for folder in "killed", "killed/gallery-pictures":
        write_text(Path(folder, ".sics-partial-0a1b2c3d/file"), "from the last release")
    run(f"{COMPARE} --judge=other=URL --judge=third=URL --out=killed")
    assert {len(row["ratings"]) for row in read_lines(Path("killed/pairs.jsonl"))} == {3}
    assert not list(Path("killed").rglob(".sics-partial-*"))


def test_a_run_leaves_the_files_of_a_run_on_another_output_alone():
    with scratch_in(Path(), "b.jsonl") as theirs, claim(Path("a.jsonl"), overwrite=False):
        assert theirs.exists()


def test_a_disk_without_locks_can_be_written(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with claim(Path("out/a"), overwrite=False):
        write_text(Path("out/a"), "text")
    assert list(contents("out")) == [Path("out/a")]
