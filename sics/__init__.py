"""SICS: does a generated image still show the same subject as its reference?

docs/python-api.md lists the public API.
"""

import os
from pkgutil import resolve_name
from typing import Any

from sics.errors import InputError, PairError, SicsError
from sics.judges.base import Judge
from sics.judges.registry import load_judge
from sics.lite.config import load_lite_config
from sics.pairs import read_pairs, write_pairs
from sics.recipe import load_recipe
from sics.records import Pair, Rating, Score, Verdict
from sics.references import Reference
from sics.reward import Reward
from sics.rubric import Rubric, load_rubric
from sics.runtime.processes import serve_judge
from sics.scoring.run import score_pairs
from sics.scoring.runner import JudgeInput

# The hub client reads this when it is first imported, which none of the imports above does.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# A stage is imported at its first use.
_STAGE_MODULES = {
    "ReadOptions": "sics.data_prep.importing.columns",
    "RatingOptions": "sics.data_prep.importing.ratings",
    "import_pairs": "sics.data_prep.importing.run",
    "check_pairs": "sics.data_prep.checks",
    "build_dataset": "sics.data_prep.sft.build",
    "train_judge": "sics.train.train",
    "train_lite": "sics.train.lite.train",
    "export_judge": "sics.train.export",
    "align": "sics.eval.alignment.run",
    "run_benchmark": "sics.eval.bench.run",
    "compare_outputs": "sics.eval.bench.compare.run",
}
__all__ = ["InputError", "Pair", "PairError", "Rating", "Rubric", "Score", "SicsError", "Verdict"]
__all__ += ["Judge", "JudgeInput", "load_judge", "score_pairs", "serve_judge", *_STAGE_MODULES]
__all__ += ["load_lite_config", "load_recipe", "load_rubric", "read_pairs", "write_pairs"]
__all__ += ["Reward"]
__all__ += ["Reference"]


def __getattr__(name: str) -> Any:
    if name in _STAGE_MODULES:
        return resolve_name(f"{_STAGE_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_STAGE_MODULES]
