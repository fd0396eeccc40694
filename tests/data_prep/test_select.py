import pytest

from sics import InputError, Pair, read_pairs
from sics.data_prep.labelling.select import at_least, most_worth_rating, opinions_on
from sics.records import Score
from tests.helpers import rating, read_lines, sics, write_rows

SURE, UNSURE = [0, 0, 1, 0, 0, 0], [0.5, 0, 0, 0, 0, 0.5]


def picked(pairs, scores, count):
    return [pair.id for pair in most_worth_rating(pairs, opinions_on(pairs, scores), count)]


def test_doubt_comes_first_spread_over_subjects_and_without_what_people_rated():
    probabilities = {
        "a1": UNSURE,
        "a2": UNSURE,
        "b1": SURE,
        "b2": [0, 0.5, 0, 0, 0.5, 0],
        "c1": UNSURE,
    }
    pairs = [
        Pair(id=key, subject=key[0], ratings=[rating(1)] if key == "c1" else [])
        for key in probabilities
    ]
    scores = {
        "j": [Score(id=key, score=2, probabilities=probabilities[key]) for key in probabilities]
    }
    assert picked(pairs, scores, 9) == ["a1", "b2", "a2", "b1"]


def test_judges_on_different_scales_disagree_by_rank():
    pairs = [Pair(id=str(i), ratings=[rating(i, source="model")]) for i in range(6)]
    cosines = [Score(id=str(i), score=s) for i, s in enumerate([0.1, 0.2, 0.9, 0.4, 0.5, 0.6])]
    assert picked(pairs, {"cosine": cosines}, 1) == ["2"]
    with pytest.raises(InputError, match="or two judges"):
        picked(pairs, {}, 1)


def test_each_threshold_says_how_many_it_dropped(tmp_path):
    dimensions = [{"SI": 5, "PF": 4}, {"SI": 2, "PF": 4}, {"SI": 2, "PF": 1}, {"SI": 5}]
    rows = [{"id": i, "ratings": [rating(3) | {"dimensions": d}]} for i, d in enumerate(dimensions)]
    write_rows(tmp_path / "p.jsonl", rows)
    write_rows(tmp_path / "clip.jsonl", [{"id": i, "score": 0.3} for i in range(4)])
    words = ["data", "select", "p.jsonl", "--out=out.jsonl", "--scores=clip.jsonl"]
    result = sics(*words, "--min=SI=4", "--min=pf=4", "--min=clip=0.3", cwd=tmp_path)
    assert result.stdout.splitlines() == [
        "SI: 2 below 4, 0 with no value",
        "pf: 1 below 4, 1 with no value",
        "clip: 0 below 0.3, 0 with no value",
        "kept 1 of 4 pairs",
    ]
    assert [pair.id for pair in read_pairs(tmp_path / "out.jsonl")] == ["0"]
    assert "They have: a, clip, pf, score, si" in sics(*words, "--min=VQ=1", cwd=tmp_path).stderr
    assert "is left. Try a lower --min" in sics(*words, "--min=SI=6", cwd=tmp_path).stderr


def test_samples_are_seeded_keep_their_strata_and_carry_their_scores(tmp_path):
    rows = [{"id": f"p{n}", "generator": "ab"[n < 20], "subject": "s"} for n in range(100)]
    write_rows(tmp_path / "pairs.jsonl", rows)
    write_rows(tmp_path / "j.jsonl", [{"id": f"p{n}", "score": n} for n in range(100)])

    def picked(*flags):
        words = ["pairs.jsonl", "--scores=j.jsonl", "--out=out.jsonl", *flags]
        assert sics("data", "select", *words, cwd=tmp_path).returncode == 0
        return [row["judge_scores"]["j"] for row in read_lines(tmp_path / "out.jsonl")]

    assert [score // 10 for score in picked("-n10")] == [*range(2, 10), 0, 1]
    first, again, other = (picked("-n10", "--mode=random", f"--seed={s}") for s in (0, 0, 1))
    assert first == again != other and len(set(first)) == 10
    assert picked("--min=j=3", "--max=j=5") == [3, 4, 5]


def test_a_threshold_reads_only_peoples_scores_where_they_have_rated():
    ratings = [rating(1) | {"dimensions": {"SI": 1}}]
    ratings += [rating(5, rater="t", source="model") | {"dimensions": {"SI": 5, "PF": 5}}]
    scores = {"j": [Score(id="a", score=5, dimensions={"SI": 5})]}
    limits = dict.fromkeys(["score", "SI", "PF", "t"], 2)
    _, dropped = at_least([Pair(id="a", ratings=ratings)], scores, limits)
    assert [name for name in dropped if dropped[name].below] == ["score", "SI"]
