"""Outputs are checked first and replaced together, and a full disk gets a message."""

import errno
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from sics import InputError, Judge, SicsError, align
from sics.io.files import check_outputs, reporting_full_disk, staged, write_text
from sics.io.hub import fetch_model
from tests.eval.bench.runs import bench, custom_suite, outputs, save, score_by_colour
from tests.helpers import SICS, TINY, pair_rows, picture, read_lines, sics, write_rows

FULL = Path("/dev/full")
needs_full_device = pytest.mark.skipif(not FULL.exists(), reason="it is a device of Linux")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def raising(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "p.jsonl", pair_rows(tmp_path))
    outputs(tmp_path / "m", [[1, 2]] * 4)
    custom_suite(tmp_path / "suite", difficulty="easy")
    for name in "ab":
        save(tmp_path / f"photos/{name}/0.png", picture(ord(name), (400, 400)))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "score --pairs=p.jsonl --judge=URL --out=locked/s.jsonl",
        "align p.jsonl --judge=URL --out=locked",
        "bench custom --data=suite --outputs=m --judge=URL --out=locked",
        "bench custom --data=suite --cases=locked/todo.jsonl",
        "bench build photos --judge=URL --out=locked",
        "bench review suite",
        "data label p.jsonl --also-rated --judge=URL --out=locked/p.jsonl",
        "data select p.jsonl --count=1 --judge=URL --out=locked/p.jsonl",
        "data import p.jsonl --out=locked/p.jsonl",
        "data check p.jsonl --out=locked",
        "data build p.jsonl --out=locked",
        "data tasks p.jsonl --out=locked",
        "data synth photos --out=locked",
        "data sample --out=locked",
        "train smolvlm-cpu data=data output_dir=locked",
        "train lite data=data output_dir=locked",
        "export judge --out=locked",
        "run p.jsonl --out=locked",
    ],
)
def test_a_read_only_folder_is_refused_before_the_work(command, project, mock, monkeypatch):
    requests = score_by_colour(mock)
    # Permissions do not stop root, so the refusal is simulated.
    monkeypatch.setattr(os, "mkdir", raising(errno.EROFS))
    result = sics(*command.replace("URL", mock.url).split())
    assert (result.returncode, requests) == (2, [])
    assert "cannot write" in result.stderr and "Read-only file system" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "blocked"),
    [
        ("align p.jsonl --judge=URL --out=out", "out/scores"),
        ("bench custom --data=suite --outputs=m --judge=URL --out=out", "out/tables"),
        ("bench build photos --judge=URL --out=out", "out/review.html/x"),
        ("run p.jsonl --out=out --overwrite", "out/tables"),
        ("score s0.png s1.png --explain --out=out/s.jsonl", "out/s-pictures"),
    ],
)
def test_the_outputs_that_come_last_are_checked_first(command, blocked, project, mock, siglip):
    requests = score_by_colour(mock)
    write_text(Path(blocked), "mine")
    result = sics(*command.replace("URL", mock.url).split())
    assert (result.returncode, requests) == (2, []) and "but the output" in result.stderr
    assert list(contents(project / "out").values()) == [b"mine"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("link/s", "broken link"), (f"new/{'x' * 300}/s", "too long"), ("pipe", "device or pipe")],
)
def test_a_path_that_cannot_be_written_is_named(name, cause, tmp_path):
    (tmp_path / "link").symlink_to("unmounted")
    os.mkfifo(tmp_path / "pipe")
    check_outputs([tmp_path / "new/../../other/s"])
    with pytest.raises(InputError, match=cause):
        check_outputs([tmp_path / name])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "pipe"]


@pytest.mark.parametrize("error", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("moved", [False, True])
def test_a_set_of_files_is_restored_after_a_failure_at_any_move(
    error, moved, tmp_path, monkeypatch
):
    for name in ("a", "index", "sub/b", "sub/gone", "mine"):
        write_text(tmp_path / name, "old")
    before, move = contents(tmp_path), shutil.move

    def failing_move(source, target):
        fails = next(moves) == failing
        if moved or not fails:
            move(source, target)
        visible = {text for name, text in contents(tmp_path).items() if name[0] not in ".m"}
        assert len(visible) < 2
        if fails:
            raise error

    monkeypatch.setattr(shutil, "move", failing_move)
    for failing in count():
        moves = count()
        try:
            with staged(tmp_path, last="index", remove=[tmp_path / "sub/gone"]) as scratch:
                for name in ("a", "index", "sub/b", "other/c"):
                    write_text(scratch / name, "new")
            break
        except error:
            assert contents(tmp_path) == before, failing
    assert failing == 8
    new = dict.fromkeys(["a", "index", "sub/b", "other/c"], b"new")
    assert contents(tmp_path) == new | {"mine": b"old"}


def test_a_folder_in_the_way_is_not_deleted(tmp_path):
    write_text(tmp_path / "b/mine", "mine")
    with pytest.raises(IsADirectoryError), staged(tmp_path) as scratch:
        for name in "ab":
            (scratch / name).write_text("new")
    assert contents(tmp_path) == {"b/mine": b"mine"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "change"),
    [
        ("align p.jsonl --judge=j=URL", "--by=subject"),
        ("bench custom --data=suite --judge=URL --outputs=m", "--outputs=other=m"),
    ],
)
def test_a_report_that_fills_the_disk_leaves_the_earlier_one_whole(
    command, change, project, mock, monkeypatch
):
    words = [*command.replace("URL", mock.url).split(), "--out=out"]
    mock.answer = lambda _: (200, {"choices": [{"message": {"content": '{"score": 3}'}}]})
    assert sics(*words).returncode == 0
    before = contents(project / "out")
    shutil.rmtree("cache")
    mock.answer = lambda _: (200, {"choices": [{"message": {"content": '{"score": 4}'}}]})
    monkeypatch.setattr(Path, "write_text", raising(errno.ENOSPC))  # the tables, after the scores
    result = sics(*words, change)
    assert result.returncode == 1 and "cannot write to out: the disk is full" in result.stderr
    assert contents(project / "out") == before


class Constant(Judge):
    def __init__(self, score):
        self.value = score

    def judge_pair(self, pair, explain):
        return self.value


@pytest.mark.slow
def test_scores_that_no_cache_has_outlive_a_failed_report(project):
    for score, kept in [(1, "j.jsonl"), (2, "j.unfinished")]:
        with pytest.raises(TypeError):
            align("p.jsonl", "out", judges={"j": Constant(score), "broken": Constant(None)})
        assert read_lines(project / "out/scores" / kept)[0]["score"] == score
        assert read_lines(project / "out/scores/j.jsonl")[0]["score"] == 1
        align("p.jsonl", "out", judges={"j": Constant(score)})
        assert list(contents(project / "out/scores")) == ["j.jsonl"]


def test_a_leaderboard_removes_the_scores_of_earlier_models_and_no_others(project, mock):
    score_by_colour(mock)
    write_text(project / "out/scores/model.jsonl", "mine")
    for name in ("org/model", "next"):
        bench("custom", "suite", project / "out", f"--outputs={name}=m", f"--judge={mock.url}")
    assert contents(project / "out/scores").keys() == {"model.jsonl", "next.jsonl"}


@needs_full_device
@pytest.mark.parametrize("library", ["python", "torch", "tokenizers"])
def test_each_librarys_error_for_a_full_disk_is_recognised(library, tmp_path):
    import tokenizers
    import torch

    write = {
        "python": lambda: FULL.write_text("text"),
        "torch": lambda: torch.save(torch.zeros(10**5), FULL),
        "tokenizers": lambda: tokenizers.Tokenizer(tokenizers.models.BPE()).save(str(FULL)),
    }[library]
    with (
        pytest.raises(SicsError, match="the disk is full") as caught,
        reporting_full_disk(tmp_path),
    ):
        write()
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.ENOSPC


@pytest.mark.slow
@needs_full_device
def test_results_that_cannot_be_printed_get_one_message():
    with FULL.open("w") as full:
        result = subprocess.run([*SICS, "cache"], stdout=full, stderr=subprocess.PIPE, text=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "the disk is full" in message


def test_a_download_that_fills_the_disk_is_not_blamed_on_the_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", raising(errno.EDQUOT))
    with pytest.raises(OSError, match=r"hub: the disk is full"):
        fetch_model("owner/model")


@pytest.mark.slow
@needs_full_device
def test_training_that_fills_the_disk_keeps_its_checkpoint(qwen, data, tmp_path, monkeypatch):
    import torch

    def save(value, path, save=torch.save):
        save(value, FULL if "checkpoint-2" in str(path) else path)

    monkeypatch.setattr(torch, "save", save)
    settings = TINY | {"model": qwen, "data": data, "output_dir": tmp_path, "save_steps": 1}
    result = sics("train", "qwen2.5-vl-7b", *(f"{key}={value}" for key, value in settings.items()))
    assert result.returncode == 1 and f"{tmp_path}: the disk is full" in result.stderr
    assert (tmp_path / "checkpoints/step-1/judge.json").exists()
