"""The public API, as docs/python-api.md describes it."""

import inspect
import json
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

import sics
from tests import helpers
from tests.helpers import manual_code, pair_rows, picture, write_rows

PAGE = (Path(__file__).parents[1] / "docs/python-api.md").read_text()
METHODS = [sics.Judge.score, sics.Judge.score_batch, sics.Judge.judge_pair, sics.Judge.judge_batch]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with pairs, and the manual's own judge."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path, subjects=8))
    (tmp_path / "my_judge.py").write_text(manual_code("python-api.md", "class MeanColour"))
    yield tmp_path
    sys.modules.pop("my_judge", None)


def test_the_page_lists_exactly_what_the_package_exports():
    assert set(re.findall(r"`sics\.(\w+)", PAGE)) == set(sics.__all__)


def test_each_public_name_documents_its_arguments_and_gives_an_example():
    for value in [*(getattr(sics, name) for name in sics.__all__), *METHODS]:
        assert ">>> " in value.__doc__, value
        if inspect.isfunction(value):
            arguments = inspect.signature(value).parameters.keys() - {"self"}
            assert [
                name for name in arguments if not re.search(rf"\b{name}[:,]", value.__doc__)
            ] == []


@pytest.mark.slow
def test_the_pages_notebook_trains_and_measures_a_judge(folder, siglip, capsys):
    exec(manual_code("python-api.md", "sics.train_lite"), {})
    report = json.loads((folder / "report/alignment.json").read_text())
    assert float(capsys.readouterr().out) == report["judges"]["mine"]["kendall"]
    assert report["judges"]["dinov2"]["n"] == 6


def test_a_table_is_imported_and_checked_with_paths_as_strings(folder):
    (folder / "study.csv").write_text("ref,Result,score\ns0.png,s0-1.png,5\ns0.png,gone.png,1\n")
    options = sics.ReadOptions({"generated": "Result"}), sics.RatingOptions(scale=(1, 5))
    sics.import_pairs(["study.csv"], "study.jsonl", *options)
    assert [pair.mean_rating for pair in sics.read_pairs("study.jsonl")] == [5, 0]
    assert list(sics.check_pairs("study.jsonl", "check").findings) == ["unreadable image"]


@pytest.mark.slow
def test_a_judge_is_served_for_the_length_of_a_block(siglip):
    with sics.serve_judge("lite") as server:
        remote = sics.load_judge(server.url, api_key=server.api_key).score(picture(1), picture(2))
    local = sics.load_judge("lite").score(picture(1), picture(2))
    assert remote.score == pytest.approx(local.score, abs=1e-4)
    with pytest.raises(sics.SicsError, match="cannot reach"):
        sics.load_judge(server.url)


@pytest.mark.parametrize("name", ["my_judge.py:MeanColour", "my_judge:MeanColour"])
def test_the_pages_own_judge_scores_from_the_command_line(name, folder):
    for file, grey, side in [("a.png", 0, 32), ("b.png", 51, 32), ("tiny.png", 0, 8)]:
        Image.new("L", (side, side), grey).save(file)
    result = helpers.sics("score", "a.png", "b.png", "tiny.png", "--judge", name)
    scored, refused = map(json.loads, result.stdout.splitlines())
    assert (scored["score"], scored["judge"]) == (pytest.approx(0.8), "MeanColour")
    assert (refused["error"], result.returncode) == ("the image is too small", 3)


@pytest.mark.slow
def test_an_own_judge_is_named_after_its_class_in_a_report(folder):
    result = helpers.sics("align", "pairs.jsonl", "--judge=my_judge.py:MeanColour", "--out=out")
    assert result.returncode == 0, result.stderr
    assert (
        json.loads((folder / "out/alignment.json").read_text())["judges"]["MeanColour"]["n"] == 24
    )


class Width(sics.Judge):
    def judge_pair(self, pair, explain):
        return pair.generated.width / 200


@pytest.mark.slow
def test_an_instance_is_taken_by_both_reports(folder):
    report = sics.align("pairs.jsonl", "report", judges={"width": Width()})
    assert report.judges["width"].n == 24
    write_rows(folder / "cases.jsonl", [{"id": "s0-1", "reference": "s0.png"}])
    board = sics.run_benchmark("custom", ".", {"mine": "."}, "board", judges={"width": Width()})
    assert board.models["mine"].value("sp") == pytest.approx(56 / 200)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.py:Mine", "gone.py does not exist"),
        ("no_such.module:Mine", "cannot import the judge"),
        ("my_judge.py:Other", "no subclass of sics.Judge named Other"),
        ("my_judge.py:np", "no subclass of sics.Judge named np"),
        ("json.py:Mine", "same name as another module"),
    ],
)
def test_a_class_that_cannot_be_found_is_refused(name, cause, folder):
    (folder / "json.py").touch()
    with pytest.raises(sics.InputError, match=cause):
        sics.load_judge(name)


def test_an_own_judge_sets_each_optional_attribute_that_the_page_lists(folder, monkeypatch):
    monkeypatch.setenv("SICS_CACHE", str(folder / "cache"))
    batches = []

    class Batched(sics.Judge):
        name, batch_size, max_pixels, identity = "mine", 2, 24 * 18, "one"
        explain_adds, trained_for, reads_prompt = ("explanation",), sics.load_rubric("sics"), True

        def judge_batch(self, pairs, explain):
            batches.append([pair.references[0].size for pair in pairs])
            return [sics.Verdict(score=4, explanation=pair.prompt) for pair in pairs]

    pairs = sics.read_pairs("pairs.jsonl")[:4]
    for pair in pairs[:3]:
        pair.prompt = "a dog"
    *rows, unprompted = sics.score_pairs(Batched(), pairs, explain=True)
    assert [(row.judge, row.explanation) for row in rows] == [("mine", "a dog")] * 3
    assert '"prompt"' in unprompted.error
    plain = sics.score_pairs(Batched(), pairs[:3])
    assert [(row.score, row.explanation) for row in plain] == [(4, None)] * 3
    assert batches == [[(24, 18)] * 2, [(24, 18)]]
    assert sics.Reward(Batched()).of(plain[0]) == pytest.approx(0.8)
