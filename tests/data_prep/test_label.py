import json

import pytest

from sics import read_pairs
from tests.endpoint import says
from tests.helpers import pair_rows, rating, sics, write_rows


@pytest.fixture
def label(mock, tmp_path):
    """Labels six pairs. The mock's score is its model's name. It lists what it is asked."""
    rows = [row | {"ratings": []} for row in pair_rows(tmp_path, subjects=2)]
    rows.append(pair_rows(tmp_path, first=3)[0] | {"ratings": [rating(1)]})
    write_rows(tmp_path / "in.jsonl", rows)
    mock.models, mock.asked = ["2", "4"], []
    mock.reply = lambda body: json.dumps({"score": body["model"], "explanation": "Alike"})
    mock.answer = lambda body: mock.asked.append(body) or says(mock.reply(body))

    def run(*more):
        words = ["data", "label", "in.jsonl", "--out=out.jsonl", f"--judge={mock.url}", "--model=2"]
        return sics(*words, *more, cwd=tmp_path)

    return run


def ratings(folder):
    pairs = read_pairs(folder / "out.jsonl")
    return [[(r.rater, r.score, r.source, r.explanation) for r in p.ratings] for p in pairs]


@pytest.mark.slow
def test_a_panel_counts_first_honours_the_cap_and_pays_once(label, mock, tmp_path):
    assert label("--model=4", "--dry-run").stdout.startswith("12 calls to make (6 to 2, 6 to 4)")
    assert mock.asked == [] and not (tmp_path / "out.jsonl").exists()
    assert (label("--model=4", "--max-calls=8").returncode, len(mock.asked)) == (3, 8)
    rest = label("--model=4")
    assert rest.stdout.startswith("4 calls to make") and (rest.returncode, len(mock.asked)) == (
        0,
        12,
    )
    panel = [("2", 2, "model", "Alike"), ("4", 4, "model", "Alike")]
    assert ratings(tmp_path) == [panel] * 6 + [[("a", 1, "human", None)]]


def test_a_missing_score_is_asked_for_once_more_within_the_cap(label, mock, tmp_path):
    mock.reply = lambda body: '{"score": 3}' if "left out" in str(body) else '{"explanation": "Hm"}'
    assert (label("--max-calls=8").returncode, len(mock.asked)) == (3, 8)
    assert label().stdout.startswith("4 calls to make") and len(mock.asked) == 12
    assert ratings(tmp_path)[:6] == [[("2", 3, "model", "Hm")]] * 6


def test_a_refusal_is_kept_with_its_reason_and_not_paid_for_again(label, mock, tmp_path):
    mock.reply = lambda body: "I cannot compare people."
    assert [label().returncode, label().returncode, len(mock.asked)] == [3, 3, 12]
    first = read_pairs(tmp_path / "out.jsonl")[0]
    assert first.ratings == [] and "cannot compare" in first.others["unlabelled"]["2"]


@pytest.mark.slow
def test_a_local_teacher_labels_two_folders_and_a_baseline_cannot(judge, dinov2, tmp_path):
    pair_rows(tmp_path / "outputs", subjects=2)
    (tmp_path / "references").mkdir()
    for name in ("s0.png", "s1.png"):
        (tmp_path / "outputs" / name).rename(tmp_path / "references" / name)
    words = ["data", "label", "--references=references", "--outputs=outputs", "--out=out.jsonl"]
    assert "cannot be a teacher" in sics(*words, "--judge=dinov2", cwd=tmp_path).stderr
    assert sics(*words, f"--judge={judge}", cwd=tmp_path).returncode == 0
    pairs = read_pairs(tmp_path / "out.jsonl")
    assert [pair.subject for pair in pairs] == ["s0"] * 3 + ["s1"] * 3
    for (label,) in (pair.ratings for pair in pairs):
        assert label.probabilities[int(label.score)] == max(label.probabilities)
