"""A user's own subclass of `Judge`, named as `file.py:Class` or `package.module:Class`."""

import re
import sys
from importlib import import_module
from pathlib import Path

from sics.errors import InputError
from sics.judges.base import Judge
from sics.statistics import rescale

_ROUNDING = 0.01


def is_custom(judge: object) -> bool:
    """Whether it is a judge, a judge's class, or the name of such a class."""
    is_class_name = bool(re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d]\w*", str(judge)))
    return isinstance(judge, Judge | type) or (is_class_name and not Path(str(judge)).exists())


def find_class(name: str) -> type[Judge]:
    module_name, _, class_name = name.rpartition(":")
    file = Path(f"{module_name.removesuffix('.py')}.py").expanduser().resolve()
    if file.is_file():
        module_name = file.stem
        # Appended last, so that the user's other files cannot hide an installed package.
        sys.path.append(str(file.parent))
    elif module_name.endswith(".py"):
        raise InputError(f"no judge {name!r}: {file} does not exist.")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import the judge {name!r}: {error}.") from error
    if file.is_file() and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise InputError(f"{file} has the same name as another module. Rename the file.")
    judge_class = getattr(module, class_name, None)
    if not (isinstance(judge_class, type) and issubclass(judge_class, Judge)):
        raise InputError(f"{module_name} has no subclass of sics.Judge named {class_name}.")
    return judge_class


def share_of_scale(judge: Judge, score: float) -> float:
    """A score from 0 to 1. A judge with no rubric gives a cosine, and a negative one counts as 0.

    A score beyond the scale is refused, because clipping would make different scores equal.
    """
    share = rescale(score, judge.rubric.scale if judge.rubric else (0, 1), (0, 1))
    if not (0 if judge.rubric else -1) - _ROUNDING <= share <= 1 + _ROUNDING:
        raise off_its_scale(judge, score)
    return min(max(share, 0), 1)


def off_its_scale(judge: Judge, score: float) -> InputError:
    low, high = judge.rubric.scale if judge.rubric else (0, 1)
    return InputError(
        f"{judge.name} gave {score:g}, but its scale is taken to be {low} to {high}. Map its "
        "scores onto that, or set its trained_for to a rubric with its scale, such as "
        'sics.load_rubric("sics").'
    )
