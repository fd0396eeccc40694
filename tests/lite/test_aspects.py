"""The measures, the head and the explanation of a version 2 lite judge."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pytest import approx

import sics
from sics.lite import localiser
from sics.lite.config import HEAD_FILE, judge_files
from sics.lite.explanation import describe, draw_differences
from sics.lite.features import SubjectFeatures, unit
from sics.lite.model import MEASURE_NAMES, RESPECT_OF_MEASURE, LiteParameters
from sics.train.lite.head_fit import HeadData, PreferenceData, fit_head
from tests.helpers import picture, served
from tests.serve.calls import call, pair_body

SHIPPED = LiteParameters.load(judge_files("lite").folder / HEAD_FILE)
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
    return SHIPPED.matcher.measure(reference, generated, cosines)


def score(measures, head=SHIPPED.head):
    return head(measures) @ np.arange(6)


@pytest.mark.parametrize(
    ("other", "limits", "words"),
    [
        (subject(), (4.5, 5), "match the reference"),
        (subject(colour=GREEN), (0, 2), "colours differ"),
        (subject(colour=GREY), (0, 2), "colours differ"),
        (subject(seed=1), (0, 1.5), "Little of|details differ"),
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
        output = np.asarray(drawn)[24:344, -320:]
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
        assert (model["id"], model["sics"]["version"]) == ("lite", "lite@2")
        for name in "lite", "lite@2":
            verdict = call(url, "/v1/score", pair_body(*pair) | {"model": name})[1]
            assert (
                verdict["judge"] == sics.load_judge(url, model=name).score(*pair).judge == "lite@2"
            )
        assert call(url, "/v1/score", pair_body(*pair) | {"model": "lite@1"})[0] == 404


def test_a_report_says_which_version_ran(siglip, pairs_file, tmp_path):
    report = sics.align(pairs_file, tmp_path, judges={"lite": "lite"})
    assert report.judges["lite"].versions == ["lite@2"]
    assert "the scores are from lite@2" in (tmp_path / "report.html").read_text()
