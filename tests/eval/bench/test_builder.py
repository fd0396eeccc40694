import csv
import json

import numpy as np
import pytest
from PIL import Image

from sics.eval.bench.builder.build import SCENARIOS
from tests.endpoint import says
from tests.eval.bench.runs import bench, coloured, save, score_by_colour, scores_in
from tests.helpers import picture, read_lines, sics

TIERS = ("easy", "Medium", "hard")


def photo(tier, quality=8, size=(120, 90)):
    """Busier with each tier. Its corner tells the model the tier and the quality."""
    cells = np.random.default_rng(tier).integers(
        256, size=(3**tier * 2,) * 2 + (3,), dtype=np.uint8
    )
    image = Image.fromarray(cells).resize(size, Image.Resampling.NEAREST)
    image.paste((20 * tier, 20 * quality, 0), (0, 0, 45, 30))
    return image


def describe(body):
    tier, quality = scores_in(body)
    prompts = {name: ["=a toy", "a toy, again"] for name in SCENARIOS}
    about = {"name": "toy", "realism": "photorealistic", "kind": "object", "category": "Toy"}
    reply = about | {
        "quality": quality,
        "share": 0.5,
        "difficulty": TIERS[tier],
        "prompts": prompts,
    }
    return says(f"```json\n{json.dumps(reply)}\n```")


@pytest.fixture
def build(mock, tmp_path):
    mock.answer = describe
    flags = [f"--judge={mock.url}", f"--out={tmp_path}/suite", "--min-side=64"]
    return lambda *more: sics("bench", "build", tmp_path / "photos", *flags, *more)


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.slow
def test_photos_become_a_suite_that_custom_runs(build, mock, tmp_path):
    photos = {
        "a/0": photo(0, quality=2),
        "a/1": photo(0),
        "b/0": photo(1),
        "c/0": photo(2),
        "d/0": photo(2),
        "small/0": picture(0, (40, 40)),
        "wide/0": picture(0, (400, 100)),
    }
    for name, image in photos.items():
        save(tmp_path / f"photos/{name}.png", image)
    result, suite = build(), tmp_path / "suite"
    assert result.returncode == 0, result.stderr
    assert [line.split()[-1] for line in result.stdout.splitlines()[-3:]] == ["yes"] * 3
    cases = rows_of(suite / "cases.csv")
    assert {row["subject"]: row["difficulty"] for row in cases} == {
        "a": "easy",
        "b": "mid",
        "c": "hard",
    }
    assert len(cases) == 36 and not cases[0]["prompt"].startswith("=")
    assert Image.open(suite / "images/a.jpg").size == (90, 90)
    causes = {row["subject"]: row["cause"] for row in rows_of(suite / "left-out.csv")}
    wanted = {"a": "--min-quality", "d": "a copy of c", "small": "--min-side", "wide": "crop"}
    assert all(wanted[name] in cause for name, cause in causes.items()) and len(causes) == 4
    built = (suite / "cases.csv").read_text()
    assert build().returncode == 0
    (suite / "cases.csv").write_text(corrected := built.replace("a toy, again", "a robot"))
    assert "--overwrite" in build().stderr and (suite / "cases.csv").read_text() == corrected
    (suite / "cases.csv").write_text(built)

    sics("bench", "custom", f"--data={suite}", f"--cases={tmp_path}/todo.jsonl")
    todo = read_lines(tmp_path / "todo.jsonl")
    assert todo[0]["prompt"] == "=a toy"
    for row in todo:
        coloured(tmp_path / "m" / row["output"], 4)
    score_by_colour(mock)
    board = bench(
        "custom", suite, tmp_path / "out", f"--outputs={tmp_path}/m", f"--judge={mock.url}"
    )
    assert len(board["breakdowns"]["difficulty × scenario"]) == 18


def test_a_reply_that_is_not_as_asked_makes_no_case(build, mock, tmp_path):
    mock.answer = lambda body: describe(body) if scores_in(body)[0] else says('{"name": "toy"}')
    for tier in range(2):
        save(tmp_path / f"photos/s{tier}.png", photo(tier))
    assert build().returncode == 3
    assert {row["subject"] for row in rows_of(tmp_path / "suite/cases.csv")} == {"s1"}
    assert "not as asked" in rows_of(tmp_path / "suite/left-out.csv")[0]["cause"]
