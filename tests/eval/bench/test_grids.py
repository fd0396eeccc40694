"""Outputs that hold several samples."""

import json

import pytest
from PIL import Image
from pytest import approx

from sics import read_pairs
from tests.eval.bench.runs import bench, coloured, custom_suite, refusal, save, score_by_colour
from tests.helpers import picture, read_lines, sics


def grid(path, scores):
    """`scores` has a list per row of tiles."""
    image = Image.new("RGB", (48 * len(scores[0]), 48 * len(scores)))
    for top, row in enumerate(scores):
        for left, score in enumerate(row):
            with Image.open(coloured(path, score)) as tile:
                image.paste(tile, (48 * left, 48 * top))
    return save(path, image)


def test_a_grid_is_split_row_by_row(mock, tmp_path):
    score_by_colour(mock)
    # XVerseBench names a file after its case's number and the start of its prompt.
    data = custom_suite(tmp_path / "data", 1, 1, id="0_A_man_is_smiling.")
    grid(tmp_path / "m/0_A_man_is_smiling..png", [[0, 1, 2], [3, 4, 5]])
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--grid=2x3"]
    for _ in range(2):
        board = bench("custom", data, tmp_path / "out", *flags)
    assert (board["models"]["m"]["n"], board["models"]["m"]["expected"]) == (6, 6)
    rows = read_lines(tmp_path / "out/scores/m.jsonl")
    assert [(row["id"][-1], round(5 * row["sp"])) for row in rows] == [
        (str(n), n) for n in range(6)
    ]
    with Image.open(read_pairs(tmp_path / "out/pairs.jsonl")[0].generated) as tile:
        assert tile.size == (48, 48)


def test_a_missing_or_broken_grid_counts_for_all_its_samples(tmp_path):
    data = custom_suite(tmp_path / "data", 3, 1)
    grid(tmp_path / "m/s0/0_0.png", [[1, 2]])
    coloured(broken := tmp_path / "m/s1/0_0.png", 0).write_text("cut")
    flags = [f"--data={data}", f"--outputs={tmp_path}/m", "--check"]
    said = sics("bench", "custom", *flags, "--grid=1x2").stderr
    assert f"2 images missing. The first: {tmp_path}/m/s2/0_0.png" in said
    assert "2 images broken" in said and str(broken) in said


@pytest.mark.parametrize("text", ["4", "0x2", "2x99", "two"])
def test_a_bad_grid_is_refused(text, tmp_path):
    assert "ROWSxCOLUMNS" in refusal("custom", f"--data={tmp_path}", "--check", f"--grid={text}")


def test_compare_splits_grids(mock, tmp_path):
    score_by_colour(mock)
    photo, _ = save(tmp_path / "dog.png", picture(0)), grid(tmp_path / "m/a.png", [[1, 4]])
    sics(
        "compare",
        photo,
        tmp_path / "m",
        f"--judge={mock.url}",
        "--grid=1x2",
        "--out",
        tmp_path / "out",
    )
    result = json.loads((tmp_path / "out/leaderboard.json").read_text())["models"]["m"]
    assert (result["n"], result["sp"]) == (2, approx(0.5))


def test_compare_leaves_single_pictures_among_the_grids_whole(mock, tmp_path):
    score_by_colour(mock)
    photo = save(tmp_path / "dog.png", picture(0))
    coloured(tmp_path / "m/step0/a.png", 2), grid(tmp_path / "m/step1/a.png", [[1, 4]])
    flags = f"--judge={mock.url}", "--grid=1x2", "--allow-copies", f"--out={tmp_path}/out"
    assert "leaves 1 image whole" in sics("compare", photo, tmp_path / "m", *flags).stderr
    models = json.loads((tmp_path / "out/leaderboard.json").read_text())["models"]
    assert {name: model["n"] for name, model in models.items()} == {"step0": 1, "step1": 2}
