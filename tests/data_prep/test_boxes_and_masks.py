"""The data commands keep, check or apply the boxes and masks of references."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import sics
from tests import helpers
from tests.helpers import pair_rows, rating, read_lines, write_rows
from tests.marked import BLUE, DOG, DUCK, RED, save_images

MOVED = [
    DUCK | {"image": "../in/ref.png"},
    DOG | {"image": "../in/ref.png", "mask": "../in/dog-mask.png"},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    return save_images(tmp_path / "in")


def row(name, reference, *scores):
    ratings = [rating(score, source="model") for score in scores]
    return {"id": name, "reference": reference, "generated": "no-dog.png", "ratings": ratings}


@pytest.mark.parametrize(
    "command",
    [
        "import",
        "label --judge=tests.marked:FindsColour",
        "select --judge=c=tests.marked:FindsColour --min=c=0",
    ],
)
def test_a_command_that_rewrites_pairs_keeps_the_boxes(command, folder):
    pairs = write_rows(folder / "pairs.jsonl", [row("a", [DUCK, DOG], 3)])
    result = helpers.sics("data", *command.split(), pairs, "--out=out/pairs.jsonl")
    assert result.returncode == 0, result.stderr
    assert read_lines(folder.parent / "out/pairs.jsonl")[0]["reference"] == MOVED
    result = helpers.sics("data", *command.split(), pairs, "--out=in/dog-mask.png")
    assert result.returncode == 2 and Image.open(folder / "dog-mask.png").size == (80, 60)


def test_rows_of_a_table_with_different_boxes_are_different_pairs(folder):
    with (folder / "table.csv").open("w", newline="") as file:
        rows = [[json.dumps(r), "no-dog.png", s] for r, s in [(DUCK, 5), ([DOG], 0), (DUCK, 4)]]
        csv.writer(file).writerows([["reference", "generated", "score"], *rows])
    summary = sics.import_pairs(folder / "table.csv", "out/pairs.jsonl")
    assert [pair.mean_rating for pair in summary.pairs] == [4.5, 0]
    assert [pair["reference"] for pair in read_lines(folder.parent / "out/pairs.jsonl")] == MOVED


def test_one_id_with_two_boxes_is_refused(folder):
    pairs = write_rows(folder / "pairs.jsonl", [row("a", DUCK), row("a", DOG)])
    with pytest.raises(sics.InputError, match="has another reference"):
        sics.import_pairs(pairs, "out/pairs.jsonl")


def test_raters_see_the_cut_reference_and_their_ratings_come_back_with_its_boxes(folder):
    pairs = write_rows(folder / "pairs.jsonl", [row("a", DOG)])
    assert helpers.sics("data", "tasks", pairs, "--out=project").returncode == 0
    (task,) = json.loads((folder.parent / "project/tasks.json").read_text())
    shown = Image.open("project/" + task["data"]["reference"].partition("?d=")[2])
    assert shown.size == (40, 60) and np.allclose(shown, BLUE, atol=3)
    answer = {"from_name": "score", "value": {"choices": ["1"]}}
    export = task | {"id": 1, "annotations": [{"completed_by": 7, "result": [answer]}]}
    sics.import_pairs(write_rows(folder / "export.jsonl", [export]), "out/pairs.jsonl")
    assert read_lines(folder.parent / "out/pairs.jsonl")[0]["reference"] == MOVED[1]


def test_two_subjects_of_one_photo_are_no_duplicates_but_a_bad_box_is_found(folder):
    rows = [row("a", DUCK, 5) | {"subject": "duck"}, row("b", DOG, 0) | {"subject": "dog"}]
    rows += [row("c", DUCK | {"box": [0, 0, 900, 9]}, 5)]
    pairs = write_rows(folder / "pairs.jsonl", rows)
    findings = sics.check_pairs(pairs, "check").findings
    assert list(findings) == ["unusable pair"] and len(findings["unusable pair"]) == 1
    with pytest.raises(sics.InputError, match=r"pairs.jsonl:3: the box .* is not inside"):
        sics.build_dataset(pairs, "data")
    assert not (folder.parent / "data").exists()


def test_build_trains_on_cut_references_and_counts_pairs_with_several_subjects(folder):
    rows = [row("duck", DUCK, 5), row("dog", DOG, 0), row("both", [DUCK, DOG], 0)]
    pairs = write_rows(folder / "pairs.jsonl", rows)
    test = pair_rows(folder, subjects=1, each=1)
    test[0]["reference"] = [DUCK | {"image": "s0.png"}, DOG | {"image": "s0.png"}]
    options = {"test": write_rows(folder / "test.jsonl", test), "validation_share": 0}
    info = sics.build_dataset(pairs, data := folder.parent / "data", sharegpt=True, **options)
    assert info.dropped == {"one rating for several named subjects": ["both"]}
    for file in ("train.jsonl", "train.sharegpt.jsonl"):
        references = [Image.open(data / row["images"][0]) for row in read_lines(data / file)]
        assert [image.getcolors() for image in references] == [[(2400, RED)], [(2400, BLUE)]]
    held_out = read_lines(data / "test.jsonl")[0]["reference"]
    assert held_out == [reference | {"image": "../in/s0.png"} for reference in MOVED]
