from collections import Counter
from dataclasses import replace

import pytest

from sics import InputError, build_dataset, read_pairs
from sics.runtime.ranks import Ranks
from sics.train.data.dataset import read_training_data
from tests.helpers import pair_rows, picture, rating, read_lines, sics, write_rows

SUBJECTS = {f"{name}{n}": name for name in ("dog", "cat", "car", "mug", "hat") for n in (1, 2, 3)}


def photo_list(folder, subjects=SUBJECTS, each=2):
    lines = ["Image;Subject;Class;Set"]
    for subject, name in subjects.items():
        for number in range(each):
            picture(5000 + len(lines)).save(folder / f"{subject}-{number}.png")
            lines.append(f"{subject}-{number}.png;{subject};{'' if number else name};home")
    (path := folder / "photos.csv").write_text("\n".join(lines))
    return path


def owner(path):
    return str(path).rpartition("/")[2].partition("-")[0]


def test_each_photo_meets_its_subject_and_its_look_alikes(tmp_path):
    path = photo_list(tmp_path, {"rex": "dog", "bella": "Dog", "max": "dog", "jug": "vase"}, 5)
    pairs = read_pairs(path)
    assert len({pair.id for pair in pairs}) == len(pairs) == 120
    for pair in pairs:
        (given,), other = pair.ratings, owner(pair.generated)
        expected = 5 if other == pair.subject else 0 if pair.subject == "jug" else 2
        assert (given.score, given.source, pair.others["set"]) == (expected, "constructed", "home")
        assert pair.other_subjects == ([] if expected == 5 else [other])
        assert pair.generated.exists() and pair.generated != pair.reference[0]
        assert expected != 2 or (other != "jug" and "another dog" in given.explanation.lower())
    first = [pair for pair in pairs if pair.reference[0].name == "rex-0.png"]
    assert Counter(pair.others["kind"] for pair in first) == {"photo": 3, "look-alike": 3}
    assert {owner(pair.generated) for pair in first} == {"rex", "bella", "max"}
    assert read_pairs(path) == pairs != read_pairs(path, seed=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,subject,score\na.png,a,3\nb.png,b,1", "sics data import"),
        ("file,name\na.png,a", "columns image and subject"),
        ("image,subject\na.png,a\nb.png,A", "two subjects or more"),
        ("image,subject\na.png,a\nb.png,", "csv:3: no subject"),
        ("image,subject\na.png,a\n./a.png,b", "csv:3: ./a.png is already at"),
        ("image,subject,class\na.png,a,dog\nb.png,a,cat", "csv:3: 'a' has another class"),
        ("image,subject\na.png,a\nb.png,b,c", "csv:3: more cells"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(tmp_path, text, message):
    (path := tmp_path / "photos.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(path)


def test_a_missing_photo_is_reported_once_on_its_own_line(tmp_path):
    path = photo_list(tmp_path)
    (tmp_path / "dog3-1.png").unlink()
    with pytest.raises(InputError) as error:
        build_dataset(path, tmp_path / "data")
    assert [problem.partition(": ")[0] for problem in error.value.problems] == [f"{path}:7"]


@pytest.mark.parametrize("classes", [SUBJECTS, dict.fromkeys(SUBJECTS, "thing")])
def test_a_held_out_subject_keeps_look_alikes_and_leaks_no_photo(tmp_path, classes):
    info = build_dataset(photo_list(tmp_path, classes), tmp_path / "data")
    train, held_out = (
        {image for row in read_lines(tmp_path / f"data/{name}.jsonl") for image in row["images"]}
        for name in ("train", "validation")
    )
    assert train.isdisjoint(held_out) and len(train | held_out) == 30
    assert info.splits["validation"].levels[2] and info.splits["validation"].levels[5]


def test_a_list_of_one_small_class_is_split_by_subject(tmp_path):
    info = build_dataset(photo_list(tmp_path, dict.fromkeys("abc", "dog")), tmp_path / "data")
    assert len(info.splits["train"].subjects) == 2


def test_several_inputs_make_one_dataset_that_marks_the_constructed_examples(tmp_path):
    rows = pair_rows(tmp_path)
    rows[0]["ratings"].append(rating(1, rater="rule", source="constructed"))
    files = [write_rows(tmp_path / name, rows) for name in ("a.jsonl", "b.jsonl")]
    result = sics("data", "build", *files, photo_list(tmp_path), "--out", tmp_path / "data")
    assert result.returncode == 0, result.stderr
    data = read_training_data(tmp_path / "data", Ranks())
    assert {"1/s0-1", "2/s0-1"} <= {item.id for item in data.items}
    assert all(item.constructed == (item.subject in SUBJECTS) for item in data.items)
    assert {row.get("constructed") for row in read_lines(tmp_path / "data/train.jsonl")} == {
        None,
        True,
    }
    unmarked = [replace(item, constructed=False) for item in data.items]
    assert data.digest(unmarked) == data.digest(data.items)
    with pytest.raises(InputError, match="each of them once"):
        build_dataset([files[0], files[0]], tmp_path / "again")


def test_check_and_align_take_a_list(tmp_path):
    path = photo_list(tmp_path)
    assert sics("data", "check", path, "--out", tmp_path / "check").returncode == 0
    scores = [{"id": pair.id, "score": pair.mean_rating} for pair in read_pairs(path)]
    flag = f"--scores=mine={write_rows(tmp_path / 'scores.jsonl', scores)}"
    assert sics("align", path, flag, "--by=class", "--out", tmp_path / "report").returncode == 0
