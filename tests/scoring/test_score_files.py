import json

import pytest

from sics import InputError, Pair
from sics.scoring.score_files import read_scores
from tests.helpers import rating, write_rows

PAIRS = [Pair(id=i, ratings=[rating(score)]) for i, score in enumerate([1, 4, 2])]


def predictions(folder, replies, labels=(1, 4, 2)):
    rows = [
        {"prompt": "?", "predict": reply, "label": json.dumps({"score": label})}
        for reply, label in zip(replies, labels, strict=False)
    ]
    return write_rows(folder / "generated_predictions.jsonl", rows)


@pytest.mark.parametrize(
    "text",
    [
        "id,score\n0,0.5\n1,\n",
        "\ufeffMy scores\r\n\r\n ID ;Score;\r\n0;0,5;\r\n1;N/A;\r\n",
        "id\tscore\tClipI\n0\t9\t.5\n1\t9\tnan\n",
        "score,id\n0.5,0\n,1\n0.5,Total\n",
        "```csv\nid,score\n0,0.5\n1,\nTotal,0.5\nMean (n=1):,0.5\n```\n",
        "| id | score |\n|:--|--:|\n| 0 | 0.5 |\n| 1 | |\n| **Average** | 0.5 |\n",
    ],
)
def test_a_table_gives_the_judges_own_column_or_else_score(text, tmp_path):
    (path := tmp_path / "scores.CSV").write_bytes(text.encode())
    rows = read_scores(path, "clip-i", PAIRS)
    assert [(row.id, row.score) for row in rows] == [("0", 0.5), ("1", None)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id,dino\n0,1\n", "has the columns id, dino"),
        ("id,score\n0,high\n", r"csv:2: .*not a number"),
        ("id,score\n0,1e999\n", r"csv:2: .*finite"),
        ("id,score\n0,1\n0,2\n", r"csv:3: .*twice"),
        ("id,score\n,1\n", "csv:2: id"),
        ("id,score\n", "no rows"),
    ],
)
def test_a_bad_table_is_refused_by_its_line(text, said, tmp_path):
    (path := tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match=said):
        read_scores(path, "mine", PAIRS)


def test_predictions_join_in_order_and_an_unreadable_one_gets_no_score(tmp_path):
    replies = ['{"score": 2}', '```json\n{"explanation": "Alike", "score": "5"}\n```', "Sorry"]
    rows = read_scores(predictions(tmp_path, replies), "mine", PAIRS)
    assert [(row.id, row.level) for row in rows] == [("0", 2), ("1", 5), ("2", None)]
    assert (rows[1].explanation, rows[2].score) == ("Alike", None)


@pytest.mark.parametrize(
    ("labels", "said"), [((1, 4), "2 rows for 3 pairs"), ((1, 2, 4), "jsonl:2: its label is not")]
)
def test_predictions_for_other_pairs_are_refused(labels, said, tmp_path):
    with pytest.raises(InputError, match=said):
        read_scores(predictions(tmp_path, ['{"score": 1}'] * 3, labels), "mine", PAIRS)


def test_a_pair_may_be_named_like_a_total(tmp_path):
    (path := tmp_path / "scores.md").write_text("id,score\nmean,2\nTotal,2\n")
    assert [row.id for row in read_scores(path, "mine", [Pair(id="mean")])] == ["mean"]


def test_predictions_with_images_join_by_them_in_any_order_and_from_any_machine(tmp_path):
    images = {"a": ("dog", "a/0"), "b": ("dog", "b/0"), "cat": ("cat", "a/0")}
    pairs = [
        Pair(id=name, reference=tmp_path / f"{ref}.png", generated=tmp_path / f"{out}.png")
        for name, (ref, out) in images.items()
    ]

    def read(*replies):
        rows = [
            {"response": reply, "labels": None, "logprobs": None, "messages": []}
            | {"images": [{"bytes": None, "path": f"/gpu/data/{name}.png"} for name in names]}
            for reply, *names in replies
        ]
        return read_scores(write_rows(tmp_path / "result.jsonl", rows), "mine", pairs)

    other = ('{"score": 0}', "dog", "c/0")
    rows = read(other, ("3", "cat", "a/0"), ('{"score": 2}', "dog", "b/0"), (None, "dog", "a/0"))
    assert [(row.id, row.score) for row in rows[1:]] == [("cat", 3), ("b", 2), ("a", None)]
    assert rows[0].id not in images
    with pytest.raises(InputError, match="no row has the images of a pair"):
        read(other)
    with pytest.raises(InputError, match="jsonl:2: 'b' already has a prediction"):
        read(*[("1", "dog", "b/0")] * 2)
