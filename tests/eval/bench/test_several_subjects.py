"""Custom cases whose images show several subjects."""

import json

import pytest
from pytest import approx

from sics import Judge, read_pairs
from tests.endpoint import says
from tests.eval.bench.runs import bench, coloured, parts, refusal, save
from tests.helpers import picture, write_rows


class ByWidth(Judge):
    def judge_pair(self, pair, explain):
        return pair.references[0].width / 100


@pytest.fixture
def two_subjects(tmp_path):
    for name, width in {"duck": 40, "dog": 80}.items():
        save(tmp_path / f"{name}.png", picture(width, (width, 60)))
    coloured(tmp_path / "m/duck+dog/0_0.png", 1)
    coloured(tmp_path / "m/dog/0_0.png", 1)
    return tmp_path


BOXED = [
    {"image": "dog.png", "name": "duck", "box": [0, 0, 40, 60]},
    {"image": "dog.png", "name": "dog"},
]


@pytest.mark.parametrize(
    "row",
    [
        {"reference": "duck.png|dog.png", "subject": "duck | dog"},
        {"reference": ["duck.png", "dog.png"], "subject": ["duck", "dog"]},
        {"reference": BOXED},
        {"reference": json.dumps(BOXED)},
    ],
)
def test_each_subject_of_a_case_has_its_own_score(row, two_subjects):
    write_rows(two_subjects / "cases.jsonl", [row, {"reference": "dog.png"}])
    flags = [f"--outputs={two_subjects}/m", f"--judge={__name__}:ByWidth"]
    result = bench("custom", two_subjects, out := two_subjects / "out", *flags)["models"]["m"]
    assert result["sp"] == approx(0.6)
    assert result["by_subject"] == {
        "dog": {"sp": approx(0.8), "n": 2},
        "duck": {"sp": approx(0.4), "n": 1},
    }
    assert "Each subject alone" in (out / "report.html").read_text()


def test_each_subject_becomes_its_own_training_pair(two_subjects, mock):
    urls = []

    def answer(body):
        urls.append(parts(body, "image_url"))
        return says(json.dumps({"score": len(urls[-1]), "explanation": "Because."}))

    mock.answer = answer
    row = {"reference": "duck.png|dog.png|duck.png", "subject": "duck|dog|Duck"}
    write_rows(two_subjects / "cases.jsonl", [row])
    flags = [f"--outputs={two_subjects}/m", f"--judge={mock.url}"]
    bench("custom", two_subjects, two_subjects / "out", *flags)
    pairs = read_pairs(two_subjects / "out/pairs.jsonl")
    assert [(p.subject, p.other_subjects, len(p.reference), p.mean_rating) for p in pairs] == [
        ("dog", ["duck"], 1, 2),
        ("duck", ["dog"], 2, 3),
    ]
    assert len(urls) == 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"reference": "duck.png|dog.png", "subject": "a|b|c"}, "3 subjects for 2 references"),
        ({"reference": [BOXED[0], "dog.png"]}, "Name all of them"),
        ({"reference": {"image": "dog.png", "mask": "../mask.png"}}, "leads outside"),
    ],
)
def test_bad_subjects_are_refused(row, cause, two_subjects):
    write_rows(two_subjects / "cases.jsonl", [row])
    assert cause in refusal("custom", f"--data={two_subjects}", "--check")
