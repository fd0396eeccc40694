"""`sics run --recipe lite`, which tests a judge on all the pairs by cross-validation."""

import json
import shutil

import pytest

from sics import load_judge, read_pairs
from tests.helpers import blends, read_lines, sics_process, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def run(siglip, warm_sics, tmp_path):
    def run(*more):
        words = "in/pairs.jsonl", "--out=out", "--recipe=lite", "directions=4", "folds=2"
        result = sics_process(
            "run", *words, "edited_photos=2", *more, command=warm_sics, cwd=tmp_path
        )
        assert result.returncode == 0, result.stderr
        report = json.loads((tmp_path / "out/alignment.json").read_text())
        assert result.stdout.splitlines()[-1] == report["decision"]["sentence"]
        return report

    return run


def test_one_subjects_pairs_are_each_scored_by_a_judge_that_did_not_see_their_prompt(run, tmp_path):
    rows = read_lines(blends(tmp_path / "in", range(2)))
    rows = [row | {"subject": "mine", "prompt": f"at {n // 2}"} for n, row in enumerate(rows)]
    write_rows(tmp_path / "in/pairs.jsonl", rows)
    report = run()
    assert {judge["n"] for judge in report["judges"].values()} == {12} and "lite" in report[
        "judges"
    ]
    assert report["decision"]["sentence"].endswith("This holds for this subject only.")
    assert "tuned is cross-validated" in report["remarks"][0]
    scores = read_lines(tmp_path / "out/scores/tuned.jsonl")
    folds = [row["judge"] for row in scores]
    assert folds[::2] == folds[1::2] and set(folds) == {"fold-0", "fold-1"}
    pair = read_pairs(tmp_path / "in/pairs.jsonl")[0]
    assert load_judge(tmp_path / "out/judge").score(*pair.images).score != scores[0]["score"]
    shutil.rmtree(tmp_path / "out/folds")
    assert run()["decision"] == report["decision"]


def test_a_share_can_be_held_out_instead(run, tmp_path):
    blends(tmp_path / "in", range(5))
    assert run("--test-share=0.2")["labels"]["pairs"] == 6
    assert run()["labels"]["pairs"] == 6  # a finished run is not made a cross-validation
