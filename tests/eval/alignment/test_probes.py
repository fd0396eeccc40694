import numpy as np
import pytest
from PIL import Image, ImageDraw

import sics
from sics.eval.alignment.explanations import CHANGES, check_explanations, differences, names_change
from sics.eval.alignment.probes import make_probes, run_probes
from sics.eval.alignment.run import align
from sics.judges.specs import JudgeSpec
from sics.records import Rating, Verdict

COLOURS = [(220, 30, 30), (30, 200, 30), (30, 30, 220)]


class Looking(sics.Judge):
    """Compares the colour at one place."""

    name, max_pixels = "looking", 10**6

    def __init__(self, place):
        self.place = place

    def judge_batch(self, pairs, explain):
        seen = np.array([[i.resize((8, 8)).getpixel(self.place) for i in p.images] for p in pairs])
        gaps = np.abs(seen[:, 0] - seen[:, 1]).max(1)
        return [Verdict(score=1 - min(gap / 100, 1)) for gap in gaps]


DEGRADED = ["recoloured copy", "grey copy", "blurred copy"]


@pytest.fixture
def probes(request, tmp_path, monkeypatch):
    subjects = getattr(request, "param", COLOURS)
    mask = Image.new("1", (128, 128))
    ImageDraw.Draw(mask).rectangle((32, 32, 96, 96), 1)
    monkeypatch.setattr(
        "sics.images.segmentation.SubjectSegmenter", lambda: lambda image: np.asarray(mask)
    )
    pairs = [sics.Pair(id="gone", reference=tmp_path / "gone.png")]
    for name, colour, ground in zip("abc", subjects, np.roll(COLOURS, 1, 0), strict=True):
        both = (Image.new("RGB", mask.size, tuple(map(int, c))) for c in (colour, ground))
        Image.composite(*both, mask).save(tmp_path / f"{name}.png")
        pairs.append(sics.Pair(id=name, subject=name, reference=tmp_path / f"{name}.png"))
    return make_probes(pairs, tmp_path, seed=0)


@pytest.mark.parametrize(
    ("place", "failed"), [((4, 4), []), ((0, 0), ["new surround", "recoloured"])]
)
def test_a_judge_of_the_subject_passes_and_one_of_the_scene_fails(place, failed, probes):
    outcomes = run_probes(Looking(place), probes, [], cache=False)
    # The colour at one place shows no blur.
    assert [kind for kind in list(outcomes)[:9] if not outcomes[kind].passed] == [
        *failed,
        DEGRADED[2],
    ]
    assert set(outcomes["itself"].scores) == {"a", "b", "c"}


def test_a_judge_that_sees_nothing_gets_no_credit_for_being_steady(probes):
    blind = Looking((4, 4))
    blind.judge_batch = lambda pairs, explain: [Verdict(score=0.5)] * len(pairs)
    outcomes = run_probes(blind, probes, [Verdict(score=0), Verdict(score=1)], cache=False)
    expected = [False] * 2 + [None] * 3 + [False] * 4 + [None] * 3 + [False, None]
    assert [probe.passed for probe in outcomes.values()] == expected


def test_a_judge_of_sharpness_passes_the_blurred_copy(probes):
    class Sharpness(sics.Judge):
        def judge_pair(self, pair, explain):
            return np.abs(np.diff(np.asarray(pair.generated, int), axis=1)).max()

    outcomes = run_probes(Sharpness(), probes, [], cache=False)
    assert outcomes["blurred copy"].passed and not outcomes["recoloured copy"].passed


@pytest.mark.parametrize(
    ("probes", "colourful"),
    [([(90, 90, 90), COLOURS[1], (250, 245, 240)], {"b"}), ([(90, 90, 90)] * 3, set())],
    indirect=["probes"],
)
def test_a_subject_without_colour_gets_no_grey_or_recoloured_copy(probes, colourful):
    outcomes = run_probes(Looking((4, 4)), probes, [], cache=False)
    assert [set(outcomes[kind].scores) for kind in DEGRADED] == [colourful, colourful, set("abc")]
    assert outcomes["grey copy"].note == (None if colourful else "no subject is colourful")


def test_only_a_judge_that_searches_passes_the_placements(probes):
    class Searching(sics.Judge):
        def judge_pair(self, pair, explain):
            reference, generated = pair.images
            colour = reference.getpixel((40, 40))
            return float((np.asarray(generated) == colour).all(-1).any())

    for judge, passed in ((Searching(), True), (Looking((4, 4)), False)):
        # The rated scores give the range.
        outcomes = run_probes(judge, probes, [Verdict(score=0), Verdict(score=1)], cache=False)
        for kind in ("in a corner", "beside another"):
            assert (outcomes[kind].distance == 0) is passed


def test_a_placement_is_compared_with_the_resized_copy_and_words_with_words(probes):
    class ByName(sics.Judge):
        def judge_pair(self, pair, explain):
            return scores[names[pair.generated.tobytes()]]

    scores = dict.fromkeys(probes, 3) | {"itself": 5, "unrelated": 0, "beside another": 1}
    probes = {kind: pairs[:1] for kind, pairs in probes.items()}
    names = {
        Image.open(pairs[0].generated).tobytes(): kind for kind, pairs in probes.items() if pairs
    }
    outcomes = run_probes(ByName(), probes, [], cache=False)
    assert outcomes["in a corner"].passed and outcomes["beside another"].distance == 0.4
    assert outcomes["other words"].distance == 0 and outcomes["other words"].passed is False


def test_the_two_labels_differ_only_in_their_words(probes):
    same, other = probes["same words"][0], probes["other words"][0]
    assert same.reference == other.reference != probes["itself"][0].reference
    one, two = (np.asarray(Image.open(pair.generated)) for pair in (same, other))
    assert 0 < np.ptp(np.flatnonzero((one != two).any((1, 2)))) < 20


@pytest.mark.parametrize(
    ("subjects", "kind", "count"),
    [
        (["ann", "bo", "cy"], "Young woman", 3),
        (["person_1", "Man 2", "dog"], None, 2),
        (["man1", "man2", "man3"], "toy", 0),
        (["snowman", "clock face", "man's watch"], None, 0),
        (["woman", "dog", "cat"], None, 0),
        ([None] * 3, "person", 0),
    ],
)
def test_only_people_get_the_probe_of_another_person(subjects, kind, count, probes, tmp_path):
    pairs = [
        sics.Pair(id=name, subject=subject, reference=tmp_path / f"{name}.png", **{"class": kind})
        for name, subject in zip("abc", subjects, strict=True)
    ]
    probes = make_probes(pairs, tmp_path, seed=0)
    probe = run_probes(Looking((4, 4)), probes, [], cache=False)["another person"]
    assert len(probe.scores) == count and probe.passed is (True if count else None)
    assert probe.note == (None if count else "fewer than two subjects are people")
    if count:
        lenient = Looking((4, 4))
        lenient.judge_batch = lambda pairs, explain: [Verdict(score=0.7)] * len(pairs)
        rated = [Verdict(score=0), Verdict(score=1)]
        assert run_probes(lenient, probes, rated, cache=False)["another person"].passed is False


@pytest.mark.parametrize(
    ("text", "differs", "named"),
    [
        ("It is the same subject, in another photo.", False, set()),
        ("The colours and the logo match, and only the background differs.", False, set()),
        ("The same mug, with no change in colour or text.", False, set()),
        ("The same mug, but in another pose.", False, set()),
        ("The colour is the same, but the lettering is garbled.", True, {"text"}),
        ("The shape matches; its colours differ from the reference.", True, {"colour"}),
        ("It is like the subject, but it has turned red.", True, {"colour"}),
        ("It has a logo that the reference lacks. The texture matches.", True, {"logo"}),
        ("The handle is missing.", True, {"part"}),
        ("It is another dog, not the same one.", True, set()),
    ],
)
def test_only_a_claimed_difference_names_a_change(text, differs, named):
    assert bool(differences(text)) is differs
    assert {respect for respect in CHANGES.values() if names_change(text, respect)} == named


def test_explanations_are_checked_on_each_change_and_on_a_true_photo(probes, tmp_path):
    class Colourist(Looking):
        def judge_batch(self, pairs, explain):
            return [Verdict(score=1, explanation="The colour differs.") for _ in pairs]

    assert check_explanations(Looking((4, 4)), probes, cache=False) == {}
    assert not probes["true photo"]
    for name in CHANGES:
        reference, changed = (np.asarray(Image.open(path)) for path in probes[name][0].images)
        assert (reference != changed).any() and (reference[:16] == changed[:16]).all()
    a, b, c = (tmp_path / f"{name}.png" for name in "abc")
    pairs = [
        sics.Pair(id=str(score), subject=str(score), reference=reference, generated=c)
        for score, reference in [(5, a), (2, b)]
    ]
    for pair in pairs:
        pair.ratings = [Rating(rater="rule", score=int(pair.id), source="constructed")]
    found = check_explanations(Colourist(None), make_probes(pairs, tmp_path, seed=0), cache=False)
    assert [probe.names_change for probe in found.values()] == [1, 0, 0, 0, None]
    assert found["true photo"].claims_difference == 1 and [*found["true photo"].explanations] == [
        "5"
    ]


@pytest.mark.slow
def test_the_page_shows_each_judges_probes(pairs_file, dinov2, judge, tmp_path):
    judges = {"base": JudgeSpec("dinov2"), "mine": JudgeSpec(str(judge))}
    alignment = align(pairs_file, tmp_path, judges=judges, probes=True)
    assert alignment.probes["base"]["itself"].mean == pytest.approx(1, abs=1e-5)
    assert alignment.probes["mine"]["itself"].passed is False
    page = (tmp_path / "report.html").read_text()
    assert (
        page.count('alt="recoloured"') == page.count('alt="blurred copy"') == 3
        and "mine fails" in page
    )
