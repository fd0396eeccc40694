"""A run's verdicts as training pairs, and a judge that was trained on what it scores."""

import json

import pytest
from pytest import approx

from sics import Judge, Verdict, read_pairs, run_benchmark
from sics.eval.bench import run, summary
from sics.images.fingerprints import Fingerprints
from sics.judge_folder import TrainedOn
from sics.rubric import Prompting, load_rubric
from sics.subjects import subject_fingerprint
from tests.endpoint import says, token
from tests.eval.bench.runs import (
    NO_SCORE,
    bench,
    by,
    coloured,
    custom_suite,
    dreambench_plus_data,
    outputs,
    refusal,
    save,
    score_by_colour,
)
from tests.helpers import picture, read_lines, sics, write_rows


class Constant(Judge):
    def judge_pair(self, pair, explain):
        return 0.5


def test_each_image_and_rubric_becomes_a_pair_with_the_teachers_rating(mock, tmp_path):
    data = dreambench_plus_data(tmp_path / "data", {"object/00": "mug", "style/00": "pop art"})
    given = {"object_00_mug/0": (4, 2), "object_00_mug/1": (3, NO_SCORE)}
    for name, scores in (given | {"style_00_pop_art/0": (1, 0)}).items():
        coloured(tmp_path / f"m/tgt_image/{name}_0.jpg", *scores)
    requests = score_by_colour(mock, second_for="Prompt:")
    flags = [f"--outputs={tmp_path}/m", f"--judge=teacher={mock.url}"]
    board = bench("dreambench-plus", data, tmp_path / "out", *flags, status=3)
    pairs = {pair.id: pair for pair in read_pairs(tmp_path / "out/pairs.jsonl")}
    assert {name: pair.mean_rating for name, pair in pairs.items()} == {
        "m/object_00_mug/0_0/dreambench-plus-subject": 4,
        "m/object_00_mug/0_0/dreambench-plus-prompt": 2,
        "m/object_00_mug/1_0/dreambench-plus-subject": 3,
        "m/style_00_pop_art/0_0/dreambench-plus-style": 1,
        "m/style_00_pop_art/0_0/dreambench-plus-prompt": 0,
    }
    assert (board["pairs"]["count"], len(requests)) == (5, 6)
    subject, following, *_ = pairs.values()
    assert [path.resolve() for path in subject.reference] == [data / "images/object/00.jpg"]
    assert following.reference == [] and following.subject == subject.subject == "object_00_mug"
    assert following.generated.samefile(tmp_path / "m/tgt_image/object_00_mug/0_0.jpg")
    assert (following.generator, following.prompt) == ("m", "A photo of it")
    assert following.others["category"] == "object"
    assert following.ratings[0].model_dump(exclude_none=True) == {
        "rater": "teacher",
        "score": 2,
        "explanation": "Because.",
        "source": "model",
        "rubric": "dreambench-plus-prompt",
        "scale": (0, 4),
    }


def test_a_panel_gives_a_rating_per_teacher_with_its_probabilities(mock, tmp_path):
    tokens = [{"token": '{"score": ', "logprob": 0}, token("4", _4=0.75, _3=0.25)]
    mock.answer, mock.models = lambda body: says('{"score": 4}', tokens), ["a", "b"]
    data, folder = custom_suite(tmp_path / "data", 1, 1), outputs(tmp_path / "m", [[1]])
    flags = [f"--outputs={folder}", f"--judge={mock.url}", "--model=a", "--model=b"]
    bench("custom", data, tmp_path / "out", *flags, f"--judge={__name__}:Constant")
    (pair,) = read_pairs(tmp_path / "out/pairs.jsonl")
    assert [(rating.rater, rating.score) for rating in pair.ratings] == [("a", 4), ("b", 4)]
    assert pair.ratings[0].probabilities == approx([0, 0, 0, 0.25, 0.75, 0])


def test_dimensions_reach_the_rating_and_the_pairs_are_not_read_as_rows(tmp_path):
    odds = {name: [0, 0, 0, 0.5, 0.5] for name in ("TF", "PF", "VQ")}

    class Local(Judge):
        follows_rubrics, prompting = True, Prompting(rubric=load_rubric("lithe-sc40"))

        def judge_pair(self, pair, explain):
            scores = dict.fromkeys(odds, 4.5)
            return Verdict(score=4.5, dimensions=scores, dimension_probabilities=odds)

    row = {"concept_id": "coat", "prompt_idx": 0, "prompt": "a coat", "rubric": "sc40"}
    write_rows(tmp_path / "rows.jsonl", [row])
    save(tmp_path / "references/coat/0.png", picture(0))
    coloured(tmp_path / "m/coat/0_0.png", 1)
    for _ in range(2):
        run_benchmark("lithe", tmp_path, {"m": tmp_path / "m"}, tmp_path, judges={"j": Local()})
    ((rating,),) = [pair.ratings for pair in read_pairs(tmp_path / "pairs.jsonl")]
    assert (rating.dimensions["TF"], rating.dimension_probabilities) == (4.5, odds)


def test_only_a_leaderboards_own_pairs_are_replaced_or_removed(mock, tmp_path):
    score_by_colour(mock)
    data, folder = custom_suite(tmp_path / "data", 2), outputs(tmp_path / "m", [[1, 2]] * 2)
    pairs = tmp_path / "out/pairs.jsonl"

    def score(judge, *flags, status=0):
        flags = f"--outputs={folder}", f"--judge={judge}", *flags
        return bench("custom", data, pairs.parent, *flags, status=status)

    score(mock.url)
    for smaller in (mock.url, "--only=subject=s0"), (f"{__name__}:Constant",):
        score(*smaller, status=2)
        assert len(read_pairs(pairs)) == 4
    board = score(mock.url, "--only=subject=s0", "--overwrite")
    assert board["pairs"]["count"] == len(read_pairs(pairs)) == 2
    assert score(f"{__name__}:Constant", "--overwrite")["pairs"] is None and not pairs.exists()
    score(mock.url)
    pairs.write_text(edited := pairs.read_text().replace("Because.", "Corrected."))
    for _ in range(2):
        board = score(mock.url)
        assert pairs.read_text() == edited and board["pairs"] is None
    assert any("pairs.jsonl was not replaced" in note for note in board["notes"])


def test_a_judge_of_several_rubrics_is_warned_about_only_for_the_others():
    subject, following, style = (
        load_rubric(f"dreambench-plus-{name}") for name in ("subject", "prompt", "style")
    )
    judge = Constant()
    judge.follows_rubrics, judge.trained_for = True, subject
    judge.prompting = Prompting(rubric=subject, learned=(subject, following))
    assert list(summary.on_judge("j", judge, [following, subject])) == []
    assert list(summary.on_judge("j", judge, [following, style])) == [
        "j was trained on dreambench-plus-subject, dreambench-plus-prompt, "
        "and not trained for dreambench-plus-style. "
        "Its scores under a rubric that it has not learned may mean little."
    ]


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_the_subjects_and_images_that_a_judge_was_trained_on_are_named(
    suffix, mock, tmp_path, monkeypatch
):
    score_by_colour(mock)
    data = custom_suite(tmp_path / "data", each=1)
    folder = outputs(tmp_path / "m", [[5], [5], [None], [1]])
    generated = save(folder / f"s2/0_0{suffix}", picture(9, (800, 600)).point(lambda v: v // 3))
    row = type("Row", (), {"origin": "", "images": [data / "s1.png", generated]})
    (hashes := Fingerprints()).check([row])
    trained = TrainedOn(subjects=[subject_fingerprint("S0")], images=list(hashes.values()))
    monkeypatch.setattr(run, "trained_on", lambda judge: trained)
    flags = [f"--data={data}", f"--outputs={folder}", f"--judge=mine={mock.url}"]
    result = sics("bench", "custom", *flags, f"--out={tmp_path}/out")
    board = json.loads((tmp_path / "out/leaderboard.json").read_text())
    assert board["overlap"] == {
        "mine": {"subjects": ["s0", "s1", "s2"], "references": 1, "images": {"m": 1}}
    }
    assert by(board, "judge training", "sp")["unseen subjects"] == approx(0.2)
    warning = "mine was trained on 3 subjects that it scores here, and on 1 of the reference images"
    page = (tmp_path / "out/report.html").read_text()
    assert warning in board["notes"][0] and warning in result.stderr and warning in page
    only = bench("custom", data, tmp_path / "s3", *flags[1:], "--only=subject=s3")
    assert only["overlap"] == {} and "judge training" not in only["breakdowns"]


def test_a_served_judge_is_checked_against_the_folder_behind_it(mock, tmp_path):
    score_by_colour(mock)
    data, folder = custom_suite(tmp_path / "data", 2, 1), outputs(tmp_path / "m", [[5], [1]])
    rows = read_lines(data / "cases.jsonl")
    write_rows(data / "cases.jsonl", [rows[0] | {"subject": "backpack"}, rows[1]])
    (folder / "s0").rename(folder / "backpack")
    flags = [f"--outputs={folder}", f"--judge=mine={mock.url}"]
    board = bench("custom", data, tmp_path / "out", *flags, "--trained=mine=lite")
    assert board["overlap"]["mine"]["subjects"] == ["backpack"]
    flags += [f"--data={data}", f"--out={tmp_path}/out"]
    assert "no judge is named 'other'" in refusal("custom", *flags, "--trained=other=lite")


def test_rows_in_a_folder_of_the_leaderboard_are_not_taken_for_its_scores(tmp_path):
    scores = dict.fromkeys(("TF", "PF", "VQ"), 3)
    row = {"concept_id": "coat", "prompt_idx": 0, "rubric": "sc40", "method": "m"}
    (tmp_path / "judges").mkdir()
    write_rows(tmp_path / "judges/rows.jsonl", [row | {"judges": {"a": {"scores": scores}}}])
    for _ in range(2):
        assert bench("lithe", tmp_path, tmp_path)["models"]["m"]["llm_avg"] == 3
