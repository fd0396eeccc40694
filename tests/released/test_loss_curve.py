"""A seeded training gives the losses that the first release gave."""

import pytest

from tests.helpers import losses

ORDINAL = {"digit_weight": 0.25, "squared_error_weight": 0.1}
CURVES = [
    ("qwen", {"group_size": 1}, [5.7679, 5.7844, 5.0658, 4.5278, 4.1578, 3.9982]),
    (
        "qwen",
        ORDINAL | {"reply_order": "explanation-first", "group_size": 2},
        [6.6418, 6.667, 5.6782, 5.4577, 4.9645, 4.8722],
    ),
    (
        "smolvlm",
        ORDINAL | {"explanations": False, "group_size": 1},
        [6.3904, 6.4486, 6.8795, 4.8864, 5.3981, 5.448],
    ),
]


@pytest.mark.slow
@pytest.mark.parametrize(("family", "settings", "released"), CURVES)
def test_the_losses_are_as_released(family, settings, released, train, request):
    judge = train(model=str(request.getfixturevalue(family)), max_steps=6, **settings)
    assert losses(judge) == pytest.approx(released, abs=1e-3)
