"""The measures, the head and the explanation of a lite judge."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import sics
from sics.lite import localiser
from sics.lite.checks import CheckResult
from sics.lite.config import HEAD_FILE, judge_files
from sics.lite.explanation import describe, draw_differences
from sics.lite.features import SubjectFeatures, unit
from sics.lite.model import MEASURE_NAMES, RESPECT_OF_MEASURE, LiteParameters
from sics.train.lite.head_fit import HeadData, PreferenceData, fit_head
from tests.helpers import picture, served
from tests.serve.calls import call, pair_body

SHIPPED = LiteParameters.load(judge_files("lite@2").folder / HEAD_FILE, 2)
RED, GREEN, GREY = (0.5, 0.7, 0.5), (0.5, -0.5, 0.4), (0.5, 0, 0)


def subject(seed=0, colour=RED):
    random = np.random.default_rng(seed)
    return SubjectFeatures(
        patches=(SHIPPED.matcher.patches.centre + random.normal(size=(196, 768))).astype("f2"),
        embedding=unit(random.normal(size=768)),
        subject=np.ones(196),
        weights=np.full(196, 1 / 196),
        colours=colour + random.normal(0, 0.05, (196, 3)) * (colour != GREY),
        sharpness=np.zeros(196),
        box=np.array([0, 0, 200, 100]),
        finder_mean=np.zeros(1),
    )


def measure(reference, generated):
    cosines = SHIPPED.matcher.cosines(reference, generated)
    return SHIPPED.matcher.measure(reference, generated, cosines, 2)


def score(measures, head=SHIPPED.head):
    return head(measures) @ np.arange(6)


@pytest.mark.parametrize(
    ("other", "limits", "words"),
    [
        (subject(), (4.5, 5), "like those of the reference"),
        (subject(colour=GREEN), (0, 2), "colours differ"),
        (subject(colour=GREY), (0, 2), "colours differ"),
        (subject(seed=1), (0, 1.5), "not found|details differ"),
    ],
)
def test_a_perfect_layout_does_not_pay_for_a_wrong_colour(other, limits, words):
    measures = measure(subject(), other)
    assert limits[0] <= score(measures) <= limits[1]
    assert any(part in describe(measures, SHIPPED.head) for part in words.split("|"))


def test_damage_limits_the_score_of_an_otherwise_perfect_copy():
    measures = measure(subject(), subject())
    measures[[MEASURE_NAMES.index(name) for name in ("undamaged", "aligned damage")]] = -0.6
    assert score(measures) < 2 and "blurred" in describe(measures, SHIPPED.head)


def test_a_check_limits_the_score_smoothly_and_is_named_first():
    measures, head = measure(subject(), subject()), SHIPPED.head
    scores = np.array(
        [head(measures, ceiling) @ np.arange(6) for ceiling in np.linspace(0, 1, 101)]
    )
    assert (scores <= np.linspace(0, 5, 101) + 0.01).all() and scores[50] == approx(2.5, abs=0.1)
    assert (
        scores[-1] == score(measures) and 0 <= np.diff(scores).min() <= np.diff(scores).max() < 0.1
    )
    assert describe(measures, head, CheckResult(0.3, "Another face.")) == "Another face."
    assert describe(measures, head, CheckResult(1, "Same face.")).endswith("reference. Same face.")


def test_the_fit_learns_that_the_worst_aspect_decides():
    levels = np.random.default_rng(0).integers(6, size=(400, 2))
    measures = levels[:, :1] * (RESPECT_OF_MEASURE == "details") * 1.0
    measures += levels[:, 1:] * (RESPECT_OF_MEASURE == "damage")
    above = levels.min(1)[:, None] > np.arange(5)
    none = PreferenceData(np.empty((0, 2), int), np.empty(0))
    head = fit_head(HeadData(measures, above * 1.0, np.ones((400, 5)), np.zeros(400, bool)), none)
    assert score(measures, head) == approx(levels.min(1), abs=0.5)


def test_the_picture_keeps_proportions_and_marks_only_the_part_that_differs():
    image, reference = Image.new("RGB", (200, 100), "red"), subject()
    right = np.arange(196) % 14 >= 7
    for changed in [
        replace(reference, colours=np.where(right[:, None], GREEN, reference.colours)),
        replace(reference, patches=np.where(right[:, None], subject(1).patches, reference.patches)),
    ]:
        cosines = SHIPPED.matcher.cosines(reference, changed)
        drawn = draw_differences((image, image), (reference, changed), cosines, SHIPPED.head)
        output = np.asarray(drawn)[24:344, 328:648]
        assert (output[:80] == 255).all() and (output[240:] == 255).all()
        is_red = (output[80:240] == (255, 0, 0)).all(2)
        assert is_red[:, :150].all() and 0.4 < is_red[:, 170:].mean() < 0.9


def test_a_marked_subject_is_found_by_its_likeness_and_not_by_its_prominence():
    things = np.zeros((12, 12), int)
    things[4:9, 4:9], things[0:3, 0:3] = 1, 2
    patches = unit(np.eye(8)[things.ravel()] + np.random.default_rng(0).normal(0, 0.05, (144, 8)))
    attention = np.random.default_rng(0).uniform(1, 2, 144) + 20 * (things.ravel() == 1)
    assert things.ravel()[localiser.main_subject(patches, attention).argmax()] == 1
    assert ((localiser.subject_like(patches, np.eye(8)[2]) > 0.5) == (things.ravel() == 2)).all()


@pytest.mark.slow
def test_the_server_keeps_the_name_lite_and_says_which_version_ran(siglip, warm_sics, tmp_path):
    pair = picture(1), picture(2)
    with served(*warm_sics, "serve", "lite") as url:
        (model,) = call(url, "/v1/models")[1]["data"]
        assert (model["id"], model["sics"]["version"]) == ("lite", "lite@3")
        for name in "lite", "lite@3":
            verdict = call(url, "/v1/score", pair_body(*pair) | {"model": name})[1]
            assert (
                verdict["judge"] == sics.load_judge(url, model=name).score(*pair).judge == "lite@3"
            )
        assert call(url, "/v1/score", pair_body(*pair) | {"model": "lite@1"})[0] == 404


def test_a_report_says_which_version_ran(siglip, pairs_file, tmp_path):
    report = sics.align(pairs_file, tmp_path, judges={"lite": "lite"})
    assert report.judges["lite"].versions == ["lite@3"]
    assert "the scores are from lite@3" in (tmp_path / "report.html").read_text()


def test_warm_light_is_excused_only_as_far_as_the_surroundings_show_it():
    inside = (np.abs(localiser.patch_centres(196) - 0.5).max(1) < 0.35) * 1.0
    reference, warm = replace(subject(), subject=inside), np.array([0, 0.09, 0.18])
    lit, painted = (
        replace(reference, colours=reference.colours + warm * where[:, None])
        for where in (np.ones(196), inside)
    )
    cosines, place = SHIPPED.matcher.cosines(reference, reference), MEASURE_NAMES.index("colour")
    same, lit, painted = (
        SHIPPED.matcher.measure(reference, image, cosines, 3)[place]
        for image in (reference, lit, painted)
    )
    assert lit == approx(same, abs=0.2) and painted < same - 1


def test_a_changed_inner_part_is_measured():
    reference, is_logo = subject(), np.abs(localiser.patch_centres(196) - 0.5).max(1) < 0.11
    erased = replace(
        reference, patches=np.where(is_logo[:, None], subject(1).patches, reference.patches)
    )
    same, changed = (
        SHIPPED.matcher.measure(reference, image, SHIPPED.matcher.cosines(reference, image), 3)[-1]
        for image in (reference, erased)
    )
    assert same == approx(0, abs=0.01) and changed < -0.3


def test_no_light_excuses_a_grey_copy():
    reference = subject(colour=(0.5, 0.09, 0.18))
    grey = replace(reference, colours=reference.colours * [1, 0, 0])
    measures = SHIPPED.matcher.measure(reference, grey, SHIPPED.matcher.cosines(reference, grey), 3)
    assert measures[MEASURE_NAMES.index("aligned chroma")] < -2


def test_a_middling_score_claims_no_defect():
    said = {}
    for damage in np.linspace(0, -0.6, 200):
        measures = measure(subject(), subject())
        measures[[MEASURE_NAMES.index(name) for name in ("undamaged", "aligned damage")]] = damage
        said[score(measures)] = describe(measures, SHIPPED.head)
    (text,) = {text for value, text in said.items() if 3 < value < 3.75}
    assert "resembles the reference" in text and "sharpness" in text
