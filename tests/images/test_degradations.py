from random import Random

import numpy as np
import pytest

from sics.images.degradations import DEGRADATIONS, NEEDS_COLOUR
from tests.helpers import textured


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_a_degraded_copy_differs_plainly_and_follows_the_seed(name):
    image, degrade = textured(0), DEGRADATIONS[name]
    copies = [degrade(image, Random(seed)) for seed in range(8)]
    assert {(copy.size, copy.mode) for copy in copies} == {(image.size, "RGB")}
    assert min(distance(image, copy) for copy in copies) > 2
    assert len({copy.tobytes() for copy in copies}) > 1
    assert degrade(image, Random(0)).tobytes() == copies[0].tobytes()
    assert image.tobytes() == textured(0).tobytes()


def test_exactly_the_degradations_that_need_colour_leave_a_grey_image_as_it_is():
    grey = textured(0).convert("L").convert("RGB")
    unchanged = [
        name
        for name, degrade in DEGRADATIONS.items()
        if not distance(grey, degrade(grey, Random(0)))
    ]
    assert tuple(unchanged) == NEEDS_COLOUR


@pytest.mark.parametrize("size", [(2, 2), (200, 3)])
def test_a_tiny_or_thin_image_keeps_its_size(size):
    assert {degrade(textured(0, size), Random(0)).size for degrade in DEGRADATIONS.values()} == {
        size
    }
