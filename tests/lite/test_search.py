"""The search for a reference's subject, on tokens that stand for known things."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sics
from sics.lite import search
from sics.lite.backbone import unit
from sics.lite.checks import CheckResult
from sics.lite.search import Outline
from tests.helpers import picture

GROUND, DOG, OTHER_DOG, SOFA = range(4)
_PARTS = unit(np.random.default_rng(0).normal(size=(4, 3, 3, 64)))
_KINDS = unit(np.random.default_rng(1).normal(size=(3, 64)))[[0, 1, 1, 2]]


def scene(*things):
    """Each thing is a kind, a row, a column and a side. The first is the prominent one."""
    patches, shares = np.tile(_KINDS[GROUND], (16, 16, 1)), np.zeros((16, 16))
    for kind, top, left, side in things:
        thirds = np.arange(side) * 3 // side
        patches[top : top + side, left : left + side] = (
            _KINDS[kind] + _PARTS[kind][thirds][:, thirds]
        )
    _, top, left, side = things[0]
    shares[top : top + side, left : left + side] = 1
    patches = unit(patches.reshape(256, -1) + np.random.default_rng(2).normal(0, 0.02, (256, 64)))
    whole = 0, 0, 16, 16
    seen = Outline(whole, patches, np.ones(256), np.zeros((256, 3)), np.ones(256), whole)
    return seen.part(shares.ravel())


REFERENCE = scene((DOG, 3, 3, 9))


@pytest.mark.parametrize("neighbour", [SOFA, OTHER_DOG])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (13, 13), (6, 2)])
def test_a_small_subject_is_found_beside_a_larger_thing(neighbour, top, left):
    found, window = search.search(scene((neighbour, 4, 5, 8), (DOG, top, left, 3)), [REFERENCE])
    assert found.box == (left, top, left + 3, top + 3)
    assert window[0] <= left and window[2] >= left + 3 and window[2] - window[0] < 8


@pytest.mark.parametrize("kind", [DOG, OTHER_DOG, SOFA])
def test_with_nothing_else_in_the_image_its_prominent_thing_is_compared_whole(kind):
    image = scene((kind, 2, 2, 12))
    assert search.search(image, [REFERENCE])[0] is image


def test_a_closer_look_counts_only_if_it_shows_the_subject():
    sofa = scene((SOFA, 2, 2, 12))
    for kind in DOG, SOFA:
        closer = scene((kind, 4, 4, 6))
        assert (search.search_closer(closer, sofa, sofa, [REFERENCE]) is sofa) == (kind == SOFA)


def test_what_several_references_share_is_the_subject():
    crowded = scene((SOFA, 4, 5, 9), (DOG, 0, 0, 3))
    subjects = search.subjects_of([crowded, REFERENCE], marked=False)
    assert [subject.box for subject in subjects] == [(0, 0, 3, 3), REFERENCE.box]


def test_a_marked_reference_is_not_cropped_again():
    assert search.subjects_of([REFERENCE], marked=True)[0].box == (0, 0, 16, 16)


@settings(max_examples=15)
@given(sizes=st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=2, max_size=3))
def test_any_image_gets_a_score_and_a_picture(siglip, sizes):
    *references, generated = [Image.new("RGB", sizes[0]), *(picture(1, s) for s in sizes[1:])]
    verdict = sics.load_judge("lite").score(references, generated, explain=True)
    assert 0 <= verdict.score <= 5 and verdict.picture


def test_a_portrait_without_the_face_model_gets_an_error_and_spares_its_batch(siglip, monkeypatch):
    monkeypatch.delenv("SICS_FACE_MODELS", raising=False)
    answers = iter([True, False])
    monkeypatch.setattr("sics.lite.scorer.shows_person", lambda *_: next(answers))
    monkeypatch.setattr("sics.lite.scorer.map_on_cores", lambda *parts: [*map(*parts)])
    person, thing = sics.load_judge("lite").score_batch([(picture(1), picture(2))] * 2)
    assert person.score is None and "'faces' extra" in person.error and thing.score is not None


def test_a_check_limits_the_verdict_and_explains_it(siglip, monkeypatch):
    monkeypatch.setattr("sics.lite.scorer.shows_person", lambda *_: False)
    judge, pair = sics.load_judge("lite"), (picture(1), picture(1))
    assert judge.score(*pair).score > 3
    judge._scorer._text = lambda *_: CheckResult(0.5, "The label reads B, not A.")
    verdict = judge.score(*pair, explain=True)
    assert verdict.score <= 2.5 and verdict.explanation.startswith("The label reads B")
