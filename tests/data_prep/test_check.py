import csv
import re
from random import Random

import pytest
import skimage.data
from PIL import Image, ImageOps

from sics import InputError, Pair, check_pairs, read_pairs
from sics.data_prep.checks import check_ratings
from sics.images.duplicates import Sketch, group_copies
from sics.rubric import load_rubric
from sics.statistics import krippendorff_alpha
from tests.helpers import pair_rows, rating, sics, textured, write_rows
from tests.pages import MARKUP, offline_page


def copy(folder, name, change, new):
    change(Image.open(folder / name)).save(folder / new, quality=70)
    return new


def ids(checked, kind):
    return [[pair.id for pair in finding.pairs] for finding in checked.findings.get(kind, [])]


def test_planted_faults_are_found_and_nothing_else(tmp_path):
    rows, test = pair_rows(tmp_path, subjects=6), pair_rows(tmp_path, subjects=2, first=8)
    rows[0]["generated"] = copy(tmp_path, "s8-1.png", lambda i: i.resize((200, 300)), "big.jpg")
    rows[1]["generated"] = copy(tmp_path, "s9.png", ImageOps.mirror, "mirrored.png")
    rows[2]["other_subjects"] = ["S 9"]
    rows[3]["generated"] = copy(tmp_path, "s1-2.png", Image.Image.copy, "again.bmp")
    rows[6]["generated"] = copy(tmp_path, "s5-3.png", Image.Image.copy, "again.jpg")
    rows[7]["generated"] = copy(tmp_path, "s5-2.png", ImageOps.grayscale, "recoloured.png")
    rows[9]["subject"] = "another name"
    (tmp_path / rows[12]["generated"]).write_text("<html>")
    rows[13]["ratings"] = [rating(9)]
    files = write_rows(tmp_path / "p.jsonl", rows), write_rows(tmp_path / "test.jsonl", test)
    checked = check_pairs(files[0], tmp_path / "out", files[1])
    assert {kind: ids(checked, kind) for kind in checked.findings} == {
        "unusable pair": [[]],
        "unreadable image": [["s4-1"]],
        "leak": [["s0-3"], ["s0-1"], ["s0-2"]],
        "subject with two names": [["s3-1", "s3-3"]],
        "duplicate pair": [["s1-1", "s1-2"]],
        "exact duplicate": [["s1-1", "s1-2"]],
        "near duplicate": [["s2-1", "s5-3"]],
    }
    assert (tmp_path / "out/suspects.html").read_text().count("data:image/jpeg") > 12


def test_a_cropped_test_image_is_a_leak(tmp_path):
    rows, test = pair_rows(tmp_path, subjects=2), pair_rows(tmp_path, subjects=2, first=8)
    textured(0, (300, 300)).save(tmp_path / test[0]["generated"])
    textured(0, (300, 300)).crop((0, 40, 240, 300)).save(tmp_path / rows[1]["generated"])
    files = write_rows(tmp_path / "p.jsonl", rows), write_rows(tmp_path / "test.jsonl", test)
    assert ids(check_pairs(files[0], tmp_path / "out", files[1]), "leak") == [["s0-2"]]


def test_a_small_crop_is_found_before_and_after_its_original():
    photo = Image.fromarray(skimage.data.coffee())
    both = [Sketch.of(photo.crop((0, 0, 360, 240))), Sketch.of(photo)]
    assert len(set(group_copies(both))) == len(set(group_copies(both[::-1]))) == 1


def test_a_problem_fails_the_gate_and_users_text_stays_text(tmp_path):
    rows = pair_rows(tmp_path)
    rows[0] |= {"id": "=1+1", "ratings": [rating(1, "<script> Score: 4", rater="@a")]}
    words = ["data", "check", write_rows(tmp_path / "p.jsonl", rows), "--out", tmp_path]
    assert sics(*words).returncode == 0
    assert "&lt;script&gt;" in (tmp_path / "suspects.html").read_text()
    _, row = csv.reader((tmp_path / "findings.csv").open())
    assert (row[1], row[3][:3]) == ("'=1+1", "'@a")
    (tmp_path / "s0.png").unlink()
    assert sics(*words).returncode == 4


def findings(ratings, kind):
    pairs = [Pair(id=str(index), ratings=given) for index, given in enumerate(ratings)]
    return [finding.text for finding in check_ratings(pairs, load_rubric()) if finding.kind == kind]


@pytest.mark.parametrize(
    ("explanation", "flagged"),
    [
        ("I would rate it a 2.", True),
        ("Close, 4/5", True),
        ("A score of 1 is fair", True),
        ("Score: 3, nearly 4 out of 5", False),
        ("It has 4 legs, and 2 out of 5 stripes", False),
        ("The score 98 on its shirt", False),
    ],
)
def test_an_explanation_that_states_another_score(explanation, flagged):
    assert bool(findings([[rating(3, explanation)]], "explanation")) == flagged


def test_an_explanation_is_held_to_its_raters_own_scale():
    mapped = rating(3.75, "3/4") | {"original": {"score": 3, "scale": [0, 4]}}
    assert findings([[mapped]], "explanation") == []


@pytest.mark.parametrize(
    ("third", "cause"),
    [
        (lambda i, truth: truth, None),
        (lambda i, truth: min(5, truth + 2), "scores +1."),
        (
            lambda i, truth: min(5, max(0, truth + (1 if i < 30 else -1))),
            "in the file's first half",
        ),
        (lambda i, truth: 5 - truth, "has a correlation of -0."),
    ],
)
def test_only_the_rater_who_drifts_is_named(third, cause):
    random = Random(0)

    def careful(truth):
        return min(5, max(0, truth + random.choice([-1, 0, 0, 0, 1])))

    scores = [(careful(i % 6), careful(i % 6), third(i, i % 6)) for i in range(60)]
    ratings = [[rating(s, rater=n) for n, s in zip("abc", row, strict=True)] for row in scores]
    texts = findings(ratings, "rater")
    assert ["the others, c " in text and cause in text for text in texts] == (
        [True] if cause else []
    )


def test_a_skewed_spread():
    assert findings([[rating(i % 6)] for i in range(30)], "skew") == []
    (text,) = findings([[rating(min(5, 1 + i))] for i in range(40)], "skew")
    assert text.startswith("0% of the pairs score 0, 90% of the pairs score 5")


def test_alpha_is_that_of_krippendorffs_worked_example():
    units = [
        "111",
        "2232",
        "3333",
        "3333",
        "2222",
        "1234",
        "4444",
        "1121",
        "2222",
        "555",
        "11",
        "3",
    ]
    assert krippendorff_alpha([list(map(int, unit)) for unit in units]) == pytest.approx(
        0.849, abs=5e-4
    )
    assert krippendorff_alpha([[1], [2]]) is krippendorff_alpha([[1, 1], [1, 1]]) is None


def test_the_sheet_tells_problems_from_suspects_and_says_what_to_keep(tmp_path):
    rows = pair_rows(tmp_path, subjects=2)
    twin, lost = rows[0] | {"id": "twin"}, rows[1] | {"id": "lost", "generated": "gone.png"}
    check_pairs(write_rows(tmp_path / "pairs.jsonl", [*rows, twin, lost]), tmp_path)
    text = " ".join(re.sub("<.*?>", " ", (tmp_path / "suspects.html").read_text()).split())
    problems, suspects = text.split("Suspects Look at these")
    assert "lost · score 2 · pairs.jsonl, line 8" in problems
    assert "Keep s0-1 · score 1 · pairs.jsonl, line 1 Remove twin" in suspects


@pytest.fixture
def flawed(tmp_path):
    """The first of three duplicates is a leak. The test file's broken pair has a good pair's id."""
    rows, test = pair_rows(tmp_path, subjects=2), pair_rows(tmp_path, subjects=1, first=8)
    twin = rows[0] | {"id": "twin"}
    third = rows[0] | {"id": MARKUP, "ratings": [rating(5), rating(3, rater="b")]}
    rows[0] |= {"other_subjects": ["s8"]}
    rows[1] |= {"ratings": [rating(9)]}
    test[0] |= {"id": "s1-1", "generated": "gone.png"}
    pairs = write_rows(tmp_path / "pairs.jsonl", [*rows, twin, third])
    return pairs, tmp_path / "out", write_rows(tmp_path / "test.jsonl", test)


def test_the_cleaned_file_has_no_finding_and_a_users_edit_of_it_is_kept(flawed):
    (_, out, test), checked = flawed, check_pairs(*flawed)
    assert checked.removed == {"s0-1": "leak", "s0-2": "unusable pair", MARKUP: "duplicate of twin"}
    kept = read_pairs(cleaned := out / "cleaned.jsonl")
    assert [pair.id for pair in kept] == ["s0-3", "s1-1", "s1-2", "s1-3", "twin"]
    assert [(r.rater, r.score) for r in kept[-1].ratings] == [("a", 1), ("b", 3)]
    assert (
        check_pairs(cleaned, out).findings == {} and check_pairs(cleaned, out, test).removed == {}
    )
    check_pairs(*flawed)
    cleaned.write_text(cleaned.read_text().replace("twin", "mine"))
    with pytest.raises(InputError, match="--overwrite"):
        check_pairs(*flawed)
    check_pairs(*flawed, overwrite=True)
    check_pairs(write_rows(test, pair_rows(test.parent)), out)
    assert not cleaned.exists()


@pytest.mark.slow
def test_the_sheet_gives_each_pair_one_verdict_and_lists_all_to_remove(flawed):
    removed = check_pairs(*flawed).removed
    with offline_page(flawed[1] / "suspects.html", 390) as page:
        lines = page.locator("p:has(strong)").all_inner_texts()
        verdicts = {line.split(" · ")[0] for line in lines if line.startswith(("Keep", "Remove"))}
        assert verdicts == {"Remove s0-1", "Keep twin", f"Remove {MARKUP}"}
        assert page.locator("td:first-child").all_inner_texts() == list(removed)
        assert page.get_by_role("link").get_attribute("href") == "cleaned.jsonl"
