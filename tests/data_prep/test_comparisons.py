"""Choices, ranks and forms become labels, and folders of checkpoints become pairs."""

import pytest

from sics import read_pairs
from sics.preferences import choices_in
from tests.helpers import as_preferences, pair_rows, picture, read_lines, sics, write_rows


@pytest.fixture
def imported(tmp_path):
    for seed, name in enumerate(["refs/cat", "refs/dog", "cat_1", "cat_2", "cat_3", "dog_1"]):
        (tmp_path / "refs").mkdir(exist_ok=True)
        picture(seed).save(tmp_path / f"{name}.png")

    def run(text, *flags, status=0):
        (tmp_path / "in.csv").write_text(text)
        result = sics("data", "import", "in.csv", "--out=out.jsonl", *flags, cwd=tmp_path)
        assert result.returncode == status, result.stderr
        return result.stderr if status else read_pairs(tmp_path / "out.jsonl")

    return run


def votes(pairs):
    return sorted((c.preference.rater, *(k[:5] for k in c.key), c.share) for c in choices_in(pairs))


def test_a_winner_is_a_side_a_tie_or_a_file(imported):
    pairs = imported(
        "id,Reference,Image A,Image B,Winner,rater,model_a,model_b\n"
        "1,refs/cat.png,cat_1.png,cat_2.png,A,Ana,flux,sdxl\n"
        "2,refs/cat.png,cat_2.png,cat_1.png, a ,bo,sdxl,flux\n"
        "3,refs/cat.png,cat_1.png,cat_3.png,Tie,ana,flux,uno\n"
        "4,refs/cat.png,cat_2.png,cat_3.png,cat_3.png,bo,sdxl,uno\n"
        "5,refs/cat.png,cat_2.png,cat_3.png,,cy,sdxl,uno\n"
    )
    assert [pair.generator for pair in pairs] == ["flux", "sdxl", "uno"]
    assert votes(pairs) == [
        ("Ana", "cat_1", "cat_2", 1),
        ("Ana", "cat_1", "cat_3", 0.5),
        ("bo", "cat_1", "cat_2", 0),
        ("bo", "cat_2", "cat_3", 0),
    ]


def test_chosen_and_rejected_with_no_rater_are_numbered(imported):
    pairs = imported("reference,chosen,rejected\n" + "refs/cat.png,cat_2.png,cat_1.png\n" * 2)
    assert votes(pairs) == [("rater1", "cat_1", "cat_2", 0), ("rater2", "cat_1", "cat_2", 0)]


def test_rank_1_is_the_best_among_the_images_of_one_reference(imported):
    pairs = imported(
        "reference,generated,rank\nrefs/cat.png,cat_1.png,2\nrefs/dog.png,dog_1.png,1\n"
        "refs/cat.png,cat_2.png,1st\nrefs/cat.png,cat_3.png,2\n"
    )
    assert [row[1:] for row in votes(pairs)] == [
        ("cat_1", "cat_2", 0),
        ("cat_1", "cat_3", 0.5),
        ("cat_2", "cat_3", 1),
    ]


def test_a_form_has_a_column_per_image_with_scores_or_ranks(imported):
    form = (
        "Our survey\nTimestamp,Name,How alike? [cat_1.png],How alike? [cat_2.png],dog_1.png\n"
        "2026/01/02,Ana,1 - Very low,2,3\n2026/01/02,Bo,2,,1\n"
    )
    assert "add --ranks" in imported(form, "--references=refs", status=2)
    pairs = imported(form, "--references=refs", "--scale=0-5")
    assert [(p.subject, p.reference[0].stem, [r.score for r in p.ratings]) for p in pairs] == [
        ("cat", "cat", [1, 2]),
        ("cat", "cat", [2]),
        ("dog", "dog", [3, 1]),
    ]
    ranked = imported(form, "--references=refs", "--ranks", "--overwrite")
    assert votes(ranked) == [("Ana", "cat_1", "cat_2", 1)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["cat_1.png,cat_2.png,maybe"], "in.csv:2: the winner 'maybe'"),
        (["cat_1.png,cat_1.png,A"], "two different images"),
        (["cat_1.png,cat_2.png,A", "cat_2.png,cat_1.png,A"], "in.csv:3: 'ana' has already"),
    ],
)
def test_a_bad_choice_is_refused_by_its_line(rows, cause, imported):
    lines = [f"ana,refs/cat.png,{row}" for row in rows]
    assert cause in imported("\n".join(["rater,ref,image_a,image_b,winner", *lines]), status=2)


@pytest.mark.parametrize(
    ("layout", "sources", "generators"),
    [
        ("{model}/0_{subject}_x.png", ["ckpt-1", "ckpt-2"], ["ckpt-1", "ckpt-2"]),
        ("run/{subject}/{model}/image_0.png", ["run"], ["ckpt-1", "ckpt-2"]),
    ],
)
def test_checkpoints_stay_apart(layout, sources, generators, imported, tmp_path):
    for subject in "cat", "dog":
        for model in "ckpt-1", "ckpt-2":
            path = tmp_path / layout.format(model=model, subject=subject)
            path.parent.mkdir(parents=True, exist_ok=True)
            picture(1).save(path)
    sics("data", "import", *sources, "--references=refs", "--out=out.jsonl", cwd=tmp_path)
    found = sorted((pair.subject, pair.generator) for pair in read_pairs(tmp_path / "out.jsonl"))
    assert found == [(subject, name) for subject in ("cat", "dog") for name in generators]


def test_preferences_are_built_into_examples_and_kept_in_the_test_split(tmp_path):
    rows = as_preferences(pair_rows(tmp_path))
    files = [write_rows(tmp_path / name, rows) for name in ("a.jsonl", "b.jsonl")]
    result = sics("data", "build", *files, "--test-share=0.2", f"--out={tmp_path / 'data'}")
    assert "train: 18 pairs, 3 subjects, 18 comparisons" in result.stdout, result.stderr
    example = read_lines(tmp_path / "data/train.jsonl")[0]
    assert len(example["images"]) == 3 and example["preference"] in (0, 1)
    assert len(choices_in(read_pairs(tmp_path / "data/test.jsonl"))) == 6


def test_a_users_own_field_named_preferences_still_opens_and_a_bad_one_is_named(tmp_path):
    first, second, *_, other = pair_rows(tmp_path)
    own = write_rows(tmp_path / "own.jsonl", [first | {"preferences": ["dark mode"]}])
    assert read_pairs(own)[0].others == {"preferences": ["dark mode"]}
    for against, result, cause in (second, "better", "result"), (other, "win", "same reference"):
        entry = {"rater": "a", "source": "human", "against": against["id"], "result": result}
        write_rows(own, [first | {"preferences": [entry]}, second, other])
        with pytest.raises(ValueError, match=f"own.jsonl:1: .*{cause}"):
            read_pairs(own)


def test_files_of_preferences_are_merged_and_a_rater_can_be_left_out(tmp_path):
    rows = as_preferences(pair_rows(tmp_path, subjects=1, each=2))
    for rater in "abc":
        rows[0]["preferences"][0]["rater"] = rater
        write_rows(tmp_path / f"{rater}.jsonl", rows)
    words = ["a.jsonl", "b.jsonl", "c.jsonl", "--without=rater=b", "--out=out.jsonl"]
    assert sics("data", "import", *words, cwd=tmp_path).returncode == 0
    assert [vote[0] for vote in votes(read_pairs(tmp_path / "out.jsonl"))] == ["a", "c"]


def test_anonymous_rows_are_different_people_and_a_repeat_names_its_own_line(imported):
    header = "Email,cat_1.png,cat_2.png\n"
    pairs = imported(header + "anonymous,0,5\n" * 2)
    assert [rating.rater for rating in pairs[0].ratings] == ["rater1", "rater2"]
    assert "from in.csv:3." in imported(header + "a,1,2\nb,1,2\nb,3,4\n", status=2)
