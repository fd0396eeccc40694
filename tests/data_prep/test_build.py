import json
from collections import Counter

import pytest
from PIL import Image

from sics import InputError, Rating, check_pairs, import_pairs, read_pairs
from sics.chat.prompts import Reply
from sics.data_prep.sft.build import build_dataset
from sics.data_prep.sft.examples import target
from sics.runtime.ranks import Ranks
from sics.train.data.dataset import read_training_data
from tests.helpers import pair_rows, rating, read_lines, sics, textured, write_rows


@pytest.mark.parametrize(
    ("ratings", "reply"),
    [
        ([(5, "five"), (1, "one"), (3, "three")], Reply(3, "three")),
        ([(4, "four"), (2, "two")], Reply(2, "two")),
        ([(3, None), (3, "second"), (5, "five")], Reply(3, "second")),
        ([(2, " "), (4, "four")], Reply(2, None)),
        ([(3.6, "near four")], Reply(4, "near four")),
    ],
)
def test_the_target_is_the_lower_median_in_the_words_of_a_rater_who_gave_it(ratings, reply):
    assert target([Rating(**rating(*given)) for given in ratings]) == reply


def test_examples_hold_their_images_and_put_the_score_first(data):
    row = read_lines(data / "train.jsonl")[0]
    assert set(row) == {"id", "subject", "images", "prompt", "completion"}
    assert row["images"] == [f"../{row['subject']}.png", f"../{row['id']}.png"]
    assert list(json.loads(row["completion"][0]["content"][0]["text"])) == ["score", "explanation"]


def test_a_held_out_image_under_another_name_and_format_is_dropped(tmp_path):
    rows, tested = pair_rows(tmp_path), pair_rows(tmp_path, subjects=1, first=9)
    Image.open(tmp_path / tested[0]["generated"]).save(tmp_path / "copy.bmp")
    rows[0]["generated"], rows[1]["subject"] = "copy.bmp", "S9"
    pairs, test = write_rows(tmp_path / "p.jsonl", rows), write_rows(tmp_path / "t.jsonl", tested)
    out = tmp_path / "out"
    result = sics("data", "build", pairs, "--test", test, "--out", out, "--validation-share=0")
    assert [row["id"] for row in read_lines(out / "train.jsonl")] == [r["id"] for r in rows[2:]]
    assert "dropped: 1 pair, because of a held-out image" in result.stdout
    assert [pair.id for pair in read_pairs(out / "test.jsonl")] == [row["id"] for row in tested]


def test_pairs_with_no_subject_are_grouped_by_their_reference(tmp_path):
    rows = [row | {"subject": None} for row in pair_rows(tmp_path)]
    Image.open(tmp_path / rows[0]["reference"]).save(tmp_path / "copy.bmp")
    rows[0]["reference"] = "copy.bmp"
    info = build_dataset(write_rows(tmp_path / "p.jsonl", rows), tmp_path / "out")
    assert [(split.pairs, len(split.subjects)) for split in info.splits.values()] == [
        (12, 4),
        (3, 1),
    ]


def test_bad_rows_are_reported_together_and_the_old_build_stays(tmp_path):
    rows = pair_rows(tmp_path)
    pairs, out = write_rows(tmp_path / "p.jsonl", rows), tmp_path / "out"
    build_dataset(pairs, out)
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    rows[0]["generated"] = "gone.png"
    (tmp_path / rows[1]["generated"]).write_text("not an image")
    rows[2]["ratings"] = [rating(7)]
    rows[3]["id"] = rows[0]["id"]
    rows[4]["ratings"] = []
    pairs.write_text(write_rows(pairs, rows[:5]).read_text() + '{"id": "cut\n')

    result = sics("data", "build", pairs, "--out", out)
    assert result.returncode == 2
    causes = ["does not exist", "not a readable", "0 to 5", "on line 1", "no rating", "not JSON"]
    reported = [line for line in result.stderr.splitlines() if "p.jsonl:" in line]
    for number, (line, cause) in enumerate(zip(reported, causes, strict=True), start=1):
        assert f"p.jsonl:{number}: " in line and cause in line
    assert "Traceback" not in result.stderr
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before


def test_too_few_subjects_are_refused(tmp_path):
    pairs = write_rows(tmp_path / "p.jsonl", pair_rows(tmp_path, subjects=2))
    with pytest.raises(InputError, match=r"p\.jsonl: too few subjects"):
        build_dataset(pairs, tmp_path / "out", test_share=0.2)


@pytest.mark.parametrize(("prompts", "unit"), [(6, "prompt"), (1, "output")])
def test_one_subject_is_split_by_prompt_or_by_output(tmp_path, prompts, unit):
    rows = pair_rows(tmp_path, subjects=1, each=5) * 4
    rows = [
        row | {"id": n, "generated": f"{n}.png", "prompt": f"at {n % prompts}"}
        for n, row in enumerate(rows)
    ]
    for n in range(20):
        textured(n // 2 if unit == "output" else n).save(tmp_path / f"{n}.png")
    info = build_dataset(write_rows(tmp_path / "p.jsonl", rows), tmp_path / "out", test_share=0.2)
    key = (lambda n: n // 2) if unit == "output" else (lambda n: n % prompts)
    files = (read_lines(tmp_path / f"out/{name}.jsonl") for name in info.splits)
    parts = [{key(int(row["id"])) for row in file} for file in files]
    assert info.split_by == unit and len(parts) == 3
    assert sum(map(len, parts)) == len(set().union(*parts))


def test_a_users_own_train_file_is_never_replaced(tmp_path):
    rows = pair_rows(tmp_path)
    same_name = write_rows(tmp_path / "train.jsonl", rows)
    for pairs in (same_name, write_rows(tmp_path / "other.jsonl", rows)):
        with pytest.raises(InputError, match=r"train\.jsonl"):
            build_dataset(pairs, tmp_path)
    assert read_lines(same_name) == rows


def test_an_earlier_test_split_does_not_outlive_its_build(pairs_file, tmp_path):
    build_dataset(pairs_file, tmp_path, test_share=0.2)
    assert (tmp_path / "test.jsonl").exists()
    build_dataset(pairs_file, tmp_path)
    assert not (tmp_path / "test.jsonl").exists()


def test_soft_targets_hold_every_raters_vote_and_reach_the_trainer(tmp_path):
    rows = pair_rows(tmp_path)
    teacher = rating(0, rater="c") | {"probabilities": [0.6, 0.4, 0, 0, 0, 0]}
    rows[0]["ratings"] = [rating(4), rating(3.75, rater="b"), teacher, rating(4, rater="d")]
    pairs, out = write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data"
    build_dataset(pairs, out, validation_share=0, soft_targets=True)
    first = read_training_data(out, Ranks()).train[0]
    assert first.probabilities == (0.15, 0.1, 0, 0.0625, 0.6875, 0)


def test_balancing_repeats_rare_levels_in_training_alone_and_the_card_counts(tmp_path):
    rows = pair_rows(tmp_path, subjects=4, each=8)
    for index, row in enumerate(rows):
        row["ratings"] = [rating([0, 3, 3, 5, 5, 5, 5, 5][index % 8], rater="a|<b>")]
    rows.append({"id": "unrated"})
    pairs, out = write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data"
    build_dataset(pairs, out, balance=True, skip_unrated=True)
    data = read_training_data(out, Ranks())
    assert Counter(item.reply.score for item in data.train) == {0: 12, 3: 15, 5: 15}
    assert len(data.validation) == 8
    card = (out / "card.md").read_text()
    assert "| train | 24 | 3 | 3 | 0 | 0 | 6 | 0 | 15 |" in card and "| no rating | 1 |" in card
    assert r"| human | a\|\<b\> | 32 | 0 |" in card


def resized(folder, name):
    Image.open(folder / name).resize((150, 150)).transpose(0).save(folder / f"small-{name}.jpg")
    return f"small-{name}.jpg"


def test_whatever_the_check_calls_a_leak_is_not_trained_on(tmp_path):
    rows, tested = pair_rows(tmp_path), pair_rows(tmp_path, subjects=1, first=9)
    rows[0]["generated"], rows[3]["subject"] = resized(tmp_path, "s9-1.png"), "S 9"
    rows[6]["reference"] = resized(tmp_path, "s9.png")  # so s2 is a second name of s9
    pairs, test = write_rows(tmp_path / "p.jsonl", rows), write_rows(tmp_path / "t.jsonl", tested)
    assert build_dataset(pairs, tmp_path / "data", test=test).dropped == {
        "a subject of the test file": ["s1-1"],
        "a held-out image": ["s0-1", "s2-1"],
        "a held-out subject under another name": ["s2-2", "s2-3"],
    }
    leaks = check_pairs(pairs, tmp_path / "check", test).findings["leak"]
    assert {pair.id for leak in leaks for pair in leak.pairs} == {"s0-1", "s1-1", "s2-1"}


def test_no_split_has_a_resized_copy_of_anothers_image(tmp_path):
    rows = pair_rows(tmp_path, subjects=2)
    rows[0]["generated"] = resized(tmp_path, rows[3]["generated"])
    info = build_dataset(write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data")
    assert info.splits["train"].pairs == 2 and len(info.dropped["a held-out image"]) == 1


def test_one_name_in_two_files_is_one_subject_only_if_the_files_or_the_user_say_so(tmp_path):
    rows, other = pair_rows(tmp_path, subjects=2), pair_rows(tmp_path, subjects=1, first=9)
    first = write_rows(tmp_path / "a.jsonl", rows)
    other = [row | {"subject": "S1"} for row in other]
    files = [first, write_rows(tmp_path / "b.jsonl", other)]

    def subjects(out, **options):
        return (
            build_dataset(files, tmp_path / out, validation_share=0, **options)
            .splits["train"]
            .subjects
        )

    for command in build_dataset, import_pairs:
        with pytest.raises(InputError, match=r"different references: s1\. Add --namesakes"):
            command(files, tmp_path / "refused")
    assert subjects("same", namesakes="same") == ["s0", "s1"]
    assert subjects("different", namesakes="different") == ["2/S1", "s0", "s1"]
    sics("data", "import", *files, "--namesakes=different", "--out", tmp_path / "both.jsonl")
    assert {pair.subject for pair in read_pairs(tmp_path / "both.jsonl")} == {"2/S1", "s0", "s1"}
    tested = [row | {"subject": "s1"} for row in pair_rows(tmp_path, subjects=1, first=7)]
    test = write_rows(tmp_path / "t.jsonl", tested)
    assert subjects("tested", namesakes="different", test=test) == ["s0"]
    write_rows(files[1], [other[0] | {"reference": resized(tmp_path, "s1.png")}, *other[1:]])
    assert subjects("shared") == ["s0", "s1"]


def test_a_models_labels_are_no_target_where_people_have_rated(tmp_path):
    rows = pair_rows(tmp_path)
    for row in rows:
        row["ratings"] = [rating(0, "No.", name, "model") for name in "xy"] + [rating(4)]
    votes = [("x", "model", "loss"), ("a", "human", "win")]
    rows[0]["preferences"] = [
        {"rater": rater, "source": source, "against": rows[1]["id"], "result": result}
        for rater, source, result in votes
    ]
    pairs, out = write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data"
    info = build_dataset(pairs, out, validation_share=0, soft_targets=True)
    first, *_, compared = read_training_data(out, Ranks()).train
    assert (first.reply, first.probabilities) == (Reply(4), (0, 0, 0, 0, 1, 0))
    assert (compared.preference, info.label_sources) == (1, ["human"])
    report = check_pairs(pairs, tmp_path / "check")
    assert "4: 15" in report.summary[1]
    assert [finding.text[:12] for finding in report.findings["rater"]] == [
        "against a, y",
        "against a, x",
    ]


def test_doubtful_pairs_alone_make_no_test_split(tmp_path):
    rows = [row | {"selected_for": {"doubt": 1}} for row in pair_rows(tmp_path)]
    with pytest.raises(InputError, match="no fair test"):
        build_dataset(write_rows(tmp_path / "p.jsonl", rows), tmp_path / "data", test_share=0.2)
