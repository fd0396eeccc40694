import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from sics.runtime.processes import health
from tests.helpers import (
    SICS,
    TINY,
    pair_rows,
    patched_at_start,
    picture,
    rating,
    read_lines,
    sics,
    sics_process,
    write_rows,
)

RESULTS = {
    "data": "data/train.jsonl",
    "judge": "judge/judge.json",
    **{name: f"scores/{name}.jsonl" for name in ("tuned", "untuned", "dinov2", "lite")},
}


@pytest.fixture(scope="module", autouse=True)
def any_digit_share_in_each_stage(tmp_path_factory):
    """The untuned model is random, so its digits have little of its probability."""
    folder = tmp_path_factory.mktemp("patch")
    patched = patched_at_start(folder, "sics.judges.conversation._MIN_DIGIT_SHARE", "0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", patched["PYTHONPATH"])
        yield


@pytest.fixture(scope="module")
def words(qwen, siglip, tmp_path_factory):
    """The arguments of a run, whose working folder holds modules that must not be imported."""
    folder = tmp_path_factory.mktemp("my project")
    for name in ("sics", "train", "eval"):
        (folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    write_rows(folder / "pairs.jsonl", pair_rows(folder, subjects=10))
    settings = [f"{key}={value}" for key, value in (TINY | {"model": qwen}).items()]
    return folder, ["run", "pairs.jsonl", "--out=out", "--recipe=qwen2.5-vl-7b", *settings]


def rewritten(words, *more, command=SICS):
    """Run, and name the results that were written anew."""
    folder, arguments = words
    files = {name: folder / "out" / file for name, file in RESULTS.items()}
    before = {name: file.stat().st_mtime_ns for name, file in files.items() if file.exists()}
    result = sics_process(*arguments, *more, command=command, cwd=folder)
    assert result.returncode == 0, result.stderr
    return {name for name, file in files.items() if file.stat().st_mtime_ns != before.get(name)}


@pytest.fixture(scope="module")
def out(words):
    """A whole run in which each stage is a new interpreter, as it is for a user."""
    assert rewritten(words) == set(RESULTS)
    return words[0] / "out"


def test_four_judges_are_reported_on_a_third_split(out):
    judges = json.loads((out / "alignment.json").read_text())["judges"]
    assert {name: figures["n"] for name, figures in judges.items()} == {
        "tuned": 6,
        "untuned": 6,
        "dinov2": 6,
        "lite": 6,
    }
    assert len({figures["pearson"] for figures in judges.values()}) == 4
    train, validation, test = (
        {row["subject"] for row in read_lines(out / "data" / f"{name}.jsonl")}
        for name in ("train", "validation", "test")
    )
    report = json.loads((out / "alignment.json").read_text())
    assert report["overlap"].keys() == judges.keys()
    assert validation and test.isdisjoint(train | validation)
    assert "Agreement with human ratings" in (out / "report.html").read_text()


def test_a_second_run_redoes_only_what_is_outdated(words, out, warm_sics):
    assert rewritten(words, command=warm_sics) == set()
    assert rewritten(words, "seed=1", "--overwrite", command=warm_sics) == {"judge", "tuned"}
    picture(999).save(out / "data" / read_lines(out / "data/test.jsonl")[0]["generated"])
    assert rewritten(words, "seed=1", command=warm_sics) == set(RESULTS) - {"judge"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_server_stops_with_the_run(words, out, number):
    if number == signal.SIGKILL and not Path("/proc").exists():
        pytest.skip("only Linux ends a child with its parent")
    (out / RESULTS["untuned"]).unlink(missing_ok=True)
    report = (out / "report.html").read_bytes()
    with subprocess.Popen(
        [*SICS, *words[1], "seed=1"], cwd=words[0], stderr=subprocess.PIPE, text=True
    ) as run:
        ready = filter(None, (re.search(r"Ready: .*:(\d+)/v1", line) for line in run.stderr))
        port = int(next(ready)[1])
        run.send_signal(number)
        # The server shares the pipe, so this read ends only when the server has.
        assert "Traceback" not in run.stderr.read()
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    assert not health(port)
    assert (out / "report.html").read_bytes() == report


def test_a_dry_run_passes_the_flags_of_train_on_and_trains_nothing(words, warm_sics, tmp_path):
    flags = [f"--out={tmp_path}", "--processes=2", "--deepspeed=zero3", "--dry-run"]
    result = sics_process(*words[1], *flags, command=warm_sics, cwd=words[0])
    assert re.search("--nproc.per.node=2 .*--deepspeed=zero3", result.stdout), result.stderr
    assert not (tmp_path / "judge").exists()


def test_with_no_pairs_it_draws_a_toy_and_needs_no_lite(
    smolvlm, dinov2, warm_sics, tmp_path, monkeypatch
):
    (hub := tmp_path / "hub").mkdir()
    (hub / dinov2.parents[1].name).symlink_to(dinov2.parents[1])
    monkeypatch.setenv("HF_HUB_CACHE", str(hub))
    settings = [f"model={smolvlm}", "max_steps=2", "reply_order=score-first"]
    refused = sics_process("run", "--out", tmp_path, *settings, "lite_pairs=1", command=warm_sics)
    assert refused.returncode == 2 and "Run `sics fetch lite`" in refused.stderr
    result = sics_process("run", "--out", tmp_path, *settings, command=warm_sics)
    assert result.returncode == 0, result.stderr
    assert "leaves lite out" in result.stderr
    assert "This is a toy" in result.stdout
    assert "This is a toy" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("more", "score", "cause"),
    [
        (["epoch=1"], 3, "Did you mean epochs"),
        ([], 7, "pairs.jsonl:1: the score 7"),
        (["model=nobody/nothing"], 3, "cannot be fetched"),
        (["--test=gone.jsonl"], 3, "cannot read gone.jsonl"),
    ],
)
def test_bad_input_is_refused_before_training(words, more, score, cause, warm_sics, tmp_path):
    rows = pair_rows(tmp_path)
    rows[0]["ratings"] = [rating(score)]
    write_rows(tmp_path / "pairs.jsonl", rows)
    result = sics_process(*words[1], *more, command=warm_sics, cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "out/judge").exists()


def test_a_folder_that_no_run_wrote_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    result = sics("run", "--out", tmp_path)
    assert result.returncode == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
