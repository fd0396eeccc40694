"""Tables as crowd, survey and annotation tools export them."""

import base64
import csv
import json

import openpyxl
import pytest

from sics import InputError, RatingOptions, ReadOptions, build_dataset, import_pairs
from tests.helpers import picture, saved, sics, write_rows

SITE = "https://example.org/study"
RIGHT = [("dog_0", "ann", 1), ("dog_0", "bo", 2), ("dog_1", "ann", 3), ("dog_1", "bo", 4)]


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate(["refs/dog.png", "img/dog_0.png", "img/dog_1.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        picture(seed).save(tmp_path / name)
    return tmp_path


def imported(folder, rows, name="t.csv", **layout):
    if name.endswith(".jsonl"):
        write_rows(folder / name, rows)
    elif name.endswith(".xlsx"):
        book = openpyxl.Workbook()
        list(map(book.active.append, rows))
        book.save(folder / name)
    else:
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    options = ReadOptions(**{"images": folder} | layout), RatingOptions(scale=(0, 5))
    return import_pairs(folder / name, folder / "out.jsonl", *options, overwrite=True)


def scores(summary):
    assert all(image.is_file() for pair in summary.pairs for image in pair.images)
    assert summary.read == summary.used + summary.left_out.total()
    return sorted((p.generated.stem, r.rater, r.score) for p in summary.pairs for r in p.ratings)


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("AssignmentStatus", "Submitted", "Rejected"),
        ("ASSIGNMENT:status", "APPROVED", "EXPIRED"),
        ("Status", "AWAITING REVIEW", "TIMED-OUT"),
        ("response_status", "submitted", "draft"),
        ("_tainted", "false", "true"),
        ("was_cancelled", "false", "true"),
        ("Finished", "1", "0"),
        ("Reject", "", "Too fast"),
    ],
)
def test_an_answer_whose_status_withdraws_it_is_counted_and_left_out(folder, column, good, bad):
    rows = [["AssignmentId", "generated", "rater", "score", column, "output_status"]]
    rows += [[1, "img/dog_0.png", "cy", 0, bad, ""]]
    rows += [[2, f"img/{image}.png", who, score, good, "rejected"] for image, who, score in RIGHT]
    summary = imported(folder, [*rows, [], ["", "Total", "", 10]])
    assert scores(summary) == RIGHT and list(summary.left_out.values()) == [1, 1]
    assert len(scores(imported(folder, rows, columns={"status": ""}))) == 5


@pytest.mark.parametrize(
    ("column", "write"),
    [
        ("Answer.score", str),
        ("Answer.score.label", "{} - alike".format),
        ("Answer.taskAnswers", lambda n: json.dumps([{"score": {"0": False, str(n): True}}])),
    ],
)
def test_a_crowd_batch_needs_no_column_names_and_its_urls_are_found(folder, column, write):
    header = ["WorkerId", "Input.reference", "Input.generated", "Input.score", column, "Approve"]
    rows = [
        [who, "https://cdn.example.org/dog.png", f"{SITE}/img%2F{name}.png?sig={who}", 5, write(n)]
        for name, who, n in RIGHT
    ]
    assert scores(imported(folder, [header, *rows])) == RIGHT


def test_a_url_never_stands_for_a_doubtful_file(folder):
    def rows(*urls):
        return [["generated", "score"], *([url, 1] for url in urls)]

    with pytest.raises(InputError, match="could both be"):
        imported(folder, rows(f"{SITE}/a/dog_0.png", f"{SITE}/b/dog_0.png"))
    for key in "model", "seed", "step", "style":
        with pytest.raises(InputError, match="could both be"):
            imported(folder, rows(f"{SITE}/dog_0.png?{key}=a", f"{SITE}/dog_0.png?{key}=b"))
    with pytest.raises(InputError, match="its file is not in"):
        imported(folder, rows(f"{SITE}/../../../refs/dog.png"), images=folder / "img")
    picture(9).save(folder / "refs/dog_0.png")
    with pytest.raises(InputError, match=r"could be .*img.* or .*refs"):
        imported(folder, rows(f"{SITE}/dog_0.png"))
    found = imported(folder, rows("/data/upload/3/0a1b2c3d-dog_1.png"), images=folder / "img")
    assert found.pairs[0].generated == folder / "img/dog_1.png"
    assert imported(folder, rows(f"{SITE}/refs/dog_0.png")).pairs[0].generated.parent.name == "refs"


@pytest.mark.parametrize(
    ("name", "statuses"),
    [("t.csv", ["IP Address", "Survey Preview"]), ("t.csv", [0, 17]), ("t.xlsx", [16, 8])],
)
def test_a_survey_names_its_images_in_a_second_header_row(folder, name, statuses):
    header = ["StartDate", "Status", "ResponseId", "Q1", "Q1", "Q2", "Q3"]
    titles = ["Anfangsdatum", "Antworttyp", "Antwort-ID", "Is dog_0.png like dog.png?"]
    titles += ["Like dog.png? - dog_1.png", "Why? (dog_1.png)", "Email"]
    ids = [[json.dumps({"ImportId": column}) for column in header]] if name == "t.csv" else []
    good, bad = statuses
    rows = [["2025-03-01", good, "ann", 1, 3, "Ears"], ["2025-03-01", bad, "me", 0, 0]]
    rows += [["2025-03-02", good, "bo", 2, 4], ["2025-03-02", good, "cy", -99]]
    layout = {"images": folder / "img", "references": folder / "refs"}
    summary = imported(folder, [["Study 3"], header, titles, *ids, *rows], name, **layout)
    assert scores(summary) == RIGHT and summary.pairs[1].ratings[0].explanation == "Ears"


def test_a_question_may_span_the_columns_of_its_images(folder):
    rows = [["Respondent ID", "How alike?"], ["", "img/dog_0.png", "img/dog_1.png"]]
    assert (
        scores(imported(folder, [*rows, ["ann", 1, 3], ["bo", 2, 4], ["Mean", 1.5, 3.5]])) == RIGHT
    )


def flat(ann, bo):
    return {
        "status": "pending",
        "identity.responses": [ann, 0, bo],
        "identity.responses.users": ["ann", "cy", "bo"],
        "identity.responses.status": ["submitted", "discarded", "submitted"],
        "identity.suggestion.score": 0.5,
        "reason.responses": ["Ears"],
        "reason.responses.users": ["bo"],
    }


def nested(ann, bo):
    answers = [{"value": ann, "user_id": "ann"}, {"value": bo, "user_id": "bo"}]
    reasons = [{"value": "Ears", "user_id": "bo"}]
    return {"fields": {}, "responses": {"identity": answers, "reason": reasons}}


def parallel(ann, bo):
    return {"scores": [ann, bo], "annotators": ["ann", "bo"], "explanations": [None, "Ears"]}


def printed(ann, bo):
    return {"score": f"[{ann}. {bo}.]", "rater": "['ann' 'bo']", "reason": "['' 'Ears']"}


def separated(ann, bo):
    return {"ratings": f"{ann},{bo}", "raters": "ann, bo", "reasons": '["", "Ears"]'}


def columnar(ann, bo):
    return {"ratings": {"score": [ann, bo], "rater": ["ann", "bo"], "explanation": ["", "Ears"]}}


@pytest.mark.parametrize(
    ("write", "name"),
    [
        *((write, "t.jsonl") for write in (flat, nested, parallel, columnar)),
        *((write, "t.csv") for write in (flat, parallel, printed, separated)),
    ],
)
def test_a_row_may_have_the_answers_of_several_raters(folder, write, name):
    rows = [{"generated": f"img/dog_{n}.png"} | write(2 * n + 1, 2 * n + 2) for n in range(2)]
    rows = rows if name == "t.jsonl" else [list(rows[0]), *(row.values() for row in rows)]
    summary = imported(folder, rows, name)
    assert scores(summary) == RIGHT
    assert [rating.explanation for rating in summary.pairs[0].ratings] == [None, "Ears"]
    assert summary.ratings_left_out == ({"status=discarded": 2} if write is flat else {})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scores": [1, 2], "raters": ["ann"]}, "scores has 2 items, and raters has 1"),
        ({"scores": "4,5"}, "add a list of the raters"),
        ({"score": [1, 2], "rater": "ann"}, "not one value"),
        ({"a.responses": [1], "b.responses": [2]}, "no column of scores"),
        ({"score": 1, "status": "draft"}, "Left out for status=draft: 1"),
    ],
)
def test_doubtful_lists_are_refused(folder, fields, cause):
    with pytest.raises(InputError, match=cause):
        imported(folder, [{"generated": "img/dog_0.png"} | fields], "t.jsonl")


def test_a_data_url_is_an_embedded_image(folder):
    url = "data:image/png;base64," + base64.b64encode(content := saved(picture(0))).decode()
    (pair,) = imported(folder, [{"generated": url, "score": 1}], "t.jsonl").pairs
    assert pair.generated.read_bytes() == content


def test_import_rate_and_build_agree_on_an_empty_image(folder):
    (folder / "img/dog_1.png").write_bytes(b"")
    words = "data", "import", "img", "--references=refs", "--out=pairs.jsonl"
    refused, skipped = sics(*words, cwd=folder), sics(*words, "--skip-refused", cwd=folder)
    assert refused.returncode == 2 and "dog_1.png" in refused.stderr
    assert "2 rows = 0 rated + 1 with no score + 1 refused" in skipped.stdout
    rows = [["reference", "generated", "score"], ["refs/dog.png", "img/dog_1.png", 2]]
    assert "cannot be read: 1" in " ".join(imported(folder, rows).notes)
    with pytest.raises(InputError, match="dog_1") as error:
        build_dataset(folder / "out.jsonl", folder / "data")
    rate = sics("rate", folder / "out.jsonl", f"--out={folder / 'rated.jsonl'}")
    assert error.value.problems[0] in rate.stderr


def test_an_annotation_that_a_reviewer_rejected_is_left_out(folder):
    result = [{"from_name": "score", "value": {"rating": 4}}]
    actions = {"ann": "accepted", "bo": "rejected"}
    answers = [{"completed_by": n, "result": result, "last_action": a} for n, a in actions.items()]
    task = {"id": 1, "data": {"generated": f"{SITE}/img/dog_0.png"}, "annotations": answers}
    assert scores(imported(folder, [task], "t.jsonl")) == [("dog_0", "ann", 4)]


def test_ordinary_rows_are_not_taken_for_totals_or_trials(folder):
    rows = [["generator", "id", "score", "respondent_id", "status"]]
    rows += [["SD", 1, 2, 7, 1], ["Overall", "b", 2, 7, 2]]
    assert [pair.id for pair in imported(folder, rows).pairs] == ["1", "b"]


def test_a_raters_own_status_leaves_out_only_that_score(folder):
    rows = [["generated", "rater1", "rater1_status", "rater2", "rater2_status"]]
    rows += [["img/dog_0.png", 5, "approved", 0, "rejected"]]
    for table in rows, [row[:2] + row[3:] for row in rows]:
        assert scores(imported(folder, table)) == [("dog_0", "rater1", 5)]


def test_a_surveys_other_numbers_are_skipped_or_named(folder):
    header = ["StartDate", "ResponseId", "Q1", "Q2", "Q3", "Q4", "Q5_Click Count"]
    titles = ["Start", "Id", "img/dog_0.png", "Why? img/dog_0.png", "img/dog_1.png", "How alike?"]
    titles += ["Timing img/dog_0.png - Click Count"]
    rows = [["2025-03-01", "ann", 1, "Ears", 3, 5, 9], ["2025-03-01", "bo", 2, -99, 4, 5, 9]]
    summary = imported(folder, [header, titles, *rows])
    assert scores(summary) == RIGHT and summary.pairs[0].ratings[1].explanation is None
    assert "names no image: q4" in str(summary.notes)
    assert scores(imported(folder, [row[::-1] for row in (header, titles, *rows)])) == RIGHT
    titles[5] = "How sure are you? img/dog_1.png"
    with pytest.raises(InputError, match="q3 and q4 both have numbers"):
        imported(folder, [header, titles, *rows])
