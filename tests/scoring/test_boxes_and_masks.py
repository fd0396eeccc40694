"""References with a box, a mask or a name, in the Python API, pairs files and `sics score`."""

import json
import pickle
from pathlib import Path

import pytest

import sics
from sics import Reference
from sics.scoring.run import ScoringRun
from sics.scoring.runner import UNASKED, ScoringRequest
from sics.scoring.score_files import read_scores
from tests import helpers
from tests.helpers import manual_code, read_lines, write_rows
from tests.marked import BLUE, DOG, DOG_BOX, DUCK, DUCK_BOX, RED, FindsColour, halves, save_images

JUDGE = "--judge=tests.marked:FindsColour"
BOTH = [Reference(**DUCK), Reference(**DOG)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(save_images(tmp_path))
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    return tmp_path


def pairs_file(*references, generated="no-dog.png"):
    rows = [{"id": i, "reference": r, "generated": generated} for i, r in enumerate(references)]
    return write_rows(Path("pairs.jsonl"), rows)


def test_a_judge_gets_the_cut_reference_and_the_whole_generated_image():
    judge, boxed = FindsColour(), Reference(halves(RED, BLUE), box=DUCK_BOX)
    references = [boxed, "ref.png", Reference("ref.png", name="duck"), [boxed, "ref.png"]]
    verdicts = judge.score_batch((reference, "both.png") for reference in references)
    assert [verdict.score for verdict in verdicts] == [5, 0, 0, 0]
    assert [pair.marked for pair in judge.inputs] == [True, False, False, False]
    assert [image.size for image in judge.inputs[0].images] == [(40, 60), (80, 60)]
    assert "subjects" not in verdicts[0].model_dump()
    assert (verdicts[2].subjects, verdicts[2].lowest_subject) == ({"duck": 0}, None)


def test_each_subject_gets_a_score_and_the_lost_one_is_named():
    outputs = ["no-dog.png", "both.png", "no-duck.png"]
    no_dog, both, no_duck = FindsColour().score_batch((BOTH, output) for output in outputs)
    assert (no_dog.score, no_dog.subjects) == (0, {"duck": 5, "dog": 0})
    assert (no_dog.lowest_subject, no_dog.explanation) == ("dog", "looked for [  0   0 255]")
    assert (no_duck.score, no_duck.lowest_subject, both.score) == (0, "duck", 5)


def test_references_with_one_name_are_views_of_one_subject():
    judge, names = FindsColour(), ["Caf\u00e9", "dog", "cafe\u0301 "]
    verdict = judge.score([Reference("ref.png", DUCK_BOX, name=name) for name in names], "both.png")
    assert list(verdict.subjects) == names[:2]
    assert [len(pair.references) for pair in judge.inputs] == [2, 1]


def test_a_box_on_the_generated_image_is_refused():
    assert "only a reference" in FindsColour().score("ref.png", BOTH[0]).error


def test_a_bad_box_or_mask_is_an_error_on_its_row_alone():
    too_wide = DUCK | {"box": [0, 0, 400, 60]}
    file = pairs_file([DUCK, DOG], [DOG, too_wide], [DUCK, "ref.png"], DOG | {"mask": "x"}, DUCK)
    result = helpers.sics("score", "--pairs", file, JUDGE)
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["score"] for row in rows] == [0, None, None, None, 5]
    assert rows[1]["error"].startswith("duck: the box [0, 0, 400, 60] is not inside")
    assert rows[1]["subjects"] == {"dog": 0, "duck": None} and "lowest_subject" not in rows[1]
    assert "Name all of them" in rows[2]["error"] and "x does not exist" in rows[3]["error"]
    assert result.returncode == 3 and "The first is pairs.jsonl:2" in result.stderr


def test_malformed_references_are_reported_by_line():
    references = [DUCK | {"box": [1, 2]}, {"image": "a", "bbox": DUCK_BOX}, {"box": DUCK_BOX}]
    with pytest.raises(sics.InputError) as refused:
        sics.read_pairs(pairs_file(*references, DOG | {"mask": [[0, 1]]}, [DUCK, 7]))
    causes = ["four numbers", "no field 'bbox'", 'needs an "image"', "an image file", "not int"]
    for line, (problem, cause) in enumerate(zip(refused.value.problems, causes, strict=True), 1):
        assert problem.startswith(f"pairs.jsonl:{line}: ") and cause in problem


def test_the_cache_tells_boxes_masks_and_unmarked_references_apart():
    judge, whole = FindsColour(), {"image": "ref.png", "box": [0, 0, 80, 60]}
    for count, reference in enumerate(["ref.png", whole, DUCK, DOG], start=1):
        sics.score_pairs(judge, pairs_file(reference))
        assert len(judge.inputs) == count
    (row,) = sics.score_pairs(judge, pairs_file([DUCK | {"name": "toy"}, DOG]))
    assert (row.subjects, len(judge.inputs)) == ({"toy": 5, "dog": 0}, 4)
    halves("white", "black").save("dog-mask.png")
    assert sics.score_pairs(judge, pairs_file(DOG))[0].score == 5


def test_a_pair_whose_second_subject_is_over_the_cap_is_left_unasked():
    request = ScoringRequest(tuple(BOTH), "both.png", id="a")
    run = ScoringRun(FindsColour().as_task(), [request], limit=1)
    (row,) = run
    assert (row.score, row.method, run.asked, run.unasked, run.unscored) == (None, UNASKED, 1, 1, 0)


@pytest.mark.parametrize(
    "flags",
    [
        ["--name=duck", "--box=0,0,40,60", "--name=dog", "--box=40,0,80,60"],
        [
            "--name=duck",
            "--name=dog",
            "--box=0,0,40,60",
            "--box=",
            "--mask=",
            "--mask=dog-mask.png",
        ],
    ],
)
def test_the_command_names_the_lost_subject(flags):
    result = helpers.sics("score", "ref.png", "no-dog.png", "no-duck.png", JUDGE, *flags)
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [row["lowest_subject"] for row in rows] == ["dog", "duck"]
    assert rows[0]["subjects"] == {"duck": 5, "dog": 0}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("ref.png both.png --box=1,2,3", "four numbers"),
        ("ref.png both.png --name=a --name=b --box=0,0,9,9", "box: got 1 for 2"),
        ("--pairs=pairs.jsonl --box=0,0,9,9", 'in the "reference" of its row'),
        ("ref.png both.png --mask=dog-mask.png --out=dog-mask.png", "is also an input"),
    ],
)
def test_the_command_refuses_boxes_and_masks_that_it_cannot_use(words, cause):
    result = helpers.sics("score", *words.split(), JUDGE)
    assert result.returncode == 2 and cause in " ".join(result.stderr.split())


def test_a_pair_keeps_its_boxes_and_its_reference_stays_a_list_of_paths(folder):
    (pair,) = sics.read_pairs(pairs_file([DUCK, "both.png", DOG]))
    assert pair.reference == [folder / "ref.png", folder / "both.png", folder / "ref.png"]
    assert pair.marked_references[2] == Reference(
        folder / "ref.png", None, folder / DOG["mask"], "dog"
    )
    dumps = sics.Pair(**pair.model_dump()), sics.Pair.model_validate_json(pair.model_dump_json())
    for copy in (*dumps, pair.model_copy(), pickle.loads(pickle.dumps(pair))):
        assert copy.marked_references == pair.marked_references
    sics.write_pairs("moved/pairs.jsonl", [pair])
    moved = {"image": "../ref.png"}
    assert read_lines(folder / "moved/pairs.jsonl")[0]["reference"] == [
        DUCK | moved,
        "../both.png",
        DOG | moved | {"mask": "../dog-mask.png"},
    ]


def test_a_box_stays_with_its_image_when_a_program_changes_the_paths():
    pair = sics.Pair(id="a", reference=[Reference("a.png", DOG_BOX), "b.png"])
    pair.reference = [Path("c.png"), Path("a.png")]
    assert pair.marked_references == [Path("c.png"), Reference(Path("a.png"), DOG_BOX)]
    with pytest.raises(ValueError, match="must be paths, not Image"):
        sics.Pair(id="a", reference=Reference("a.png", mask=halves(RED, BLUE)))


def test_a_users_own_fields_named_like_a_references_are_only_kept(folder):
    own = {"box": "shelf 3", "mask": True, "name": "x", "marks": 5, "marked_references": [1]}
    row = {"id": "a", "reference": "ref.png", "generated": "both.png"} | own
    pairs = sics.read_pairs(write_rows(folder / "pairs.jsonl", [row]))
    assert (pairs[0].others, pairs[0].marked_references) == (own, [folder / "ref.png"])
    sics.write_pairs("again.jsonl", pairs)
    assert read_lines(folder / "again.jsonl") == [row]
    scores = write_rows(folder / "scores.jsonl", [{"id": "a", "score": 1, "subjects": ["dog"]}])
    assert read_scores(scores, "theirs", pairs)[0].score == 1


def test_the_manuals_example_runs(siglip, capsys):
    halves(RED, BLUE).resize((512, 384)).save("ref.png")
    halves(RED, RED).save("out.png")
    exec(manual_code("scoring.md", "sics.Reference"), scope := {})
    scores = scope["verdict"].subjects
    assert list(scores) == ["duck", "dog"] and scope["verdict"].score == min(scores.values())
