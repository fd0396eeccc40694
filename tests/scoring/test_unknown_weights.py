"""A server that cannot show its weights shares verdicts only within one piece of work."""

import json
from pathlib import Path

import pytest

import sics as api
from tests.endpoint import fails, in_turn, says
from tests.helpers import pair_rows, read_lines, sics, write_rows


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "p.jsonl", pair_rows(tmp_path, subjects=2, each=2))


def restart(mock, score):
    """Serve another model under the same name. Returns the list that collects its requests."""
    return in_turn(mock, says(f'{{"score": {score}}}'))


def score(mock, *flags, out="s.jsonl"):
    result = sics("score", "--pairs=p.jsonl", f"--judge={mock.url}", f"--out={out}", *flags)
    assert result.returncode == 0, result.stderr
    (value,) = {row["score"] for row in read_lines(Path(out))}
    return value


def test_without_an_output_the_new_model_is_asked(mock):
    judge = api.load_judge(mock.url)
    for value in 1, 5:
        restart(mock, value)
        printed = sics("score", "s0.png", "s1.png", f"--judge={mock.url}").stdout
        assert json.loads(printed)["score"] == api.score_pairs(judge, "p.jsonl")[0].score == value


def test_in_python_a_named_piece_of_work_resumes(mock):
    judge = api.load_judge(mock.url)
    for value, work, expected in [(1, "a", 1), (5, "b", 5), (3, "a", 1)]:
        restart(mock, value)
        assert api.score_pairs(judge, "p.jsonl", work=work)[0].score == expected


@pytest.mark.parametrize("change", ["out", "moved", "overwrite", "no cache", "listed path"])
def test_new_work_gets_the_new_models_scores_and_keeps_them(mock, change):
    restart(mock, 1)
    assert score(mock) == 1
    asked, out = restart(mock, 5), "next.jsonl" if change == "out" else "s.jsonl"
    if change == "moved":
        Path("s.jsonl").rename("first.jsonl")
    if change == "listed path":
        mock.about = {"root": "/checkpoints/step-200"}
        refused = sics("score", "--pairs=p.jsonl", f"--judge={mock.url}", f"--out={out}")
        assert refused.returncode == 2 and len(asked) == 4, "the old model's scores are work"
        asked.clear()
    flags = {"out": [], "moved": [], "no cache": ["--no-cache"]}.get(change, ["--overwrite"])
    assert score(mock, *flags, out=out) == score(mock, out=out) == 5
    assert len(asked) == (8 if change == "no cache" else 4)


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_a_stopped_run_resumes_with_no_second_request(mock, flags):
    in_turn(mock, *[says('{"score": 2}')] * 3, fails(402, "Pay first."))
    words = "score", "--pairs=p.jsonl", f"--judge={mock.url}", "--out=new/s.jsonl", *flags
    assert sics(*words, "--concurrency=1").returncode == 1
    asked = restart(mock, 2)
    assert score(mock, *flags, out="new/s.jsonl") == score(mock, out="new/s.jsonl") == 2
    assert len(asked) == 1


def test_a_moved_project_resumes(mock):
    asked = restart(mock, 2)
    score(mock, out="a/s.jsonl")
    Path("a").rename("b")
    assert (score(mock, out="b/s.jsonl"), len(asked)) == (2, 4)


def test_only_an_output_of_the_last_release_reads_that_releases_verdicts(mock):
    restart(mock, 1)
    judge = api.load_judge(mock.url)
    judge.served_as = None  # as it was then
    rows = api.score_pairs(judge, "p.jsonl")
    write_rows(Path("s.jsonl"), [row.model_dump() for row in rows])
    asked = restart(mock, 5)
    assert (score(mock), score(mock), asked) == (1, 1, [])
    assert score(mock, out="new.jsonl") == 5


def test_scores_that_would_change_are_kept_until_overwrite(mock):
    restart(mock, 4), score(mock)
    Path("copy.jsonl").write_bytes(Path("s.jsonl").read_bytes())
    asked = restart(mock, 1)
    result = sics("score", "--pairs=p.jsonl", f"--judge={mock.url}", "--out=copy.jsonl")
    assert result.returncode == 2 and "4 scores that this run would change" in result.stderr
    assert Path("copy.jsonl").read_bytes() == Path("s.jsonl").read_bytes()
    assert score(mock, "--overwrite", out="copy.jsonl") == 1 and len(asked) == 4
