"""The training settings that earlier releases recorded in `judge.json` and `run.json`."""

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]

_WHITENING = "lora_whitening"
# By recipe: a setting that the first release lacked, and those whose built-in values it had apart.
_REVISED = {
    "smolvlm-cpu": ("subject_crop", ("epochs", "lite_pairs", "subject_crop")),
    **dict.fromkeys(
        ["qwen2.5-vl-7b", "qwen2.5-vl-7b-ordinal", "qwen2.5-vl-7b-1gpu"],
        ("init_from", ("group_size",)),
    ),
}
_FIRST_RECIPES = {
    "Qwen/Qwen2.5-VL-7B-Instruct": "qwen2.5-vl-7b",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "smolvlm-cpu",
}
_OFF_WHEN_OFFLINE = {"lite_pairs": 0.0, "subject_crop": False}


def without_removed(recorded: Settings) -> dict[str, Any]:
    """A whitened adapter was saved as an ordinary one, so its judge needs no such setting."""
    return {key: value for key, value in recorded.items() if key != _WHITENING}


def was_whitened(recorded: Settings) -> bool:
    """Such a checkpoint cannot be resumed: its optimiser's state is for other coordinates."""
    return bool(recorded.get(_WHITENING))


def revised_since(recipe: str, recorded: Settings) -> tuple[str, ...]:
    """The settings that a built-in recipe has changed since these were recorded."""
    added, revised = _REVISED.get(recipe, ("model", ()))
    return () if added in recorded else revised


def dropped_offline(recorded: Settings) -> dict[str, Any]:
    """The options that training may have gone without, because it started offline."""
    return {key: off for key, off in _OFF_WHEN_OFFLINE.items() if not recorded.get(key)}


def first_release_recipe(recorded: Settings) -> str | None:
    """The first `run.json` has no recipe and no settings. Its judge's model tells the recipe."""
    return _FIRST_RECIPES.get(recorded["model"])


def first_release_given(given: Settings, recorded: Settings) -> dict[str, Any]:
    """What the user gave at that time, of the settings that they give today."""
    return {
        key: value if key == "lite_pairs" and not recorded[key] else recorded[key]
        for key, value in given.items()
    }
