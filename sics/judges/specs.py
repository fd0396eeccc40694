"""Judges that are named but not loaded: `[NAME=]VALUE` arguments, and what each judge learned."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sics.chat.api_keys import check_one_service
from sics.errors import InputError
from sics.io.hub import BASELINES
from sics.judge_folder import TrainedOn, read_judge_info
from sics.judges.base import Judge
from sics.judges.registry import is_custom, is_endpoint, load_judge, trained_on
from sics.lite.config import judge_files, read_lite_info
from sics.rubric import Rubric

NOT_TRAINED = "none"
UNRECORDED_VALIDATION = (
    "its folder does not record the validation pairs that chose its checkpoint, "
    "so any overlap with them is unknown."
)


class JudgeSpec(NamedTuple):
    judge: str | Judge
    model: str | None = None

    def load(self, **options: Any) -> Judge:
        return load_judge(self.judge, model=self.model, **options)


JudgeArgument = str | Path | Judge | JudgeSpec


def name_judges(words: Sequence[str], models: Sequence[str] = ()) -> dict[str, JudgeSpec]:
    """Name each judge, and assign the models to the URLs in order.

    A single URL gets all the models, and a single model goes to all the URLs.
    """
    entries = list(map(split_name, words))
    urls = [index for index, (_, judge) in enumerate(entries) if is_endpoint(judge)]
    check_one_service(entries[index][1] for index in urls)
    if models and not urls:
        raise InputError("--model picks one of an endpoint's models, and no judge is a URL.")
    if len(urls) > 1 and len(models) not in (0, 1, len(urls)):
        raise InputError(f"give one --model, or one for each of the {len(urls)} URLs, in order.")
    specs = []
    for index, (name, judge) in enumerate(entries):
        if not (models and index in urls):
            specs.append((name or default_name(judge), JudgeSpec(judge)))
        elif len(urls) == 1 and len(models) > 1:
            specs += [(model, JudgeSpec(judge, model)) for model in models]
        else:
            model = models[urls.index(index) if len(models) > 1 else 0]
            specs.append((name or model, JudgeSpec(judge, model)))
    return _by_unique_name(specs)


def is_named_by_host(name: str, named: JudgeSpec) -> bool:
    """Whether the name is only a URL's host, in which case the model's name is more useful."""
    return is_endpoint(named.judge) and name == default_name(str(named.judge))


def name_files(words: Sequence[str]) -> dict[str, Path]:
    files = [(name or default_name(file), file) for name, file in map(split_name, words)]
    return {name: Path(file).expanduser() for name, file in _by_unique_name(files).items()}


def split_name(word: str) -> tuple[str | None, str]:
    """Split `[NAME=]VALUE`. A path may contain `=`, as in `runs/lr=0.1/judge`."""
    if is_endpoint(word) or "=" not in word:
        return None, word
    parts = word.split("=")
    splits = [("=".join(parts[:at]), "=".join(parts[at:])) for at in range(1, len(parts))]
    for name, value in splits:
        if name and value and _exists(value):
            return name, value
    # A missing file in an existing folder is then reported by its whole path.
    if _exists(word) or ("=" in str(folder := Path(word).parent) and _exists(folder)):
        return None, word
    if not all(splits[0]):
        raise InputError(f"{word!r}: write NAME=VALUE.")
    return splits[0]


def _exists(path: str | Path) -> bool:
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111


def default_name(word: str) -> str:
    if is_endpoint(word):
        return word.partition("://")[2].partition("/")[0].rpartition("@")[2]
    if is_custom(word):
        return word.rpartition(":")[2]
    return Path(word).absolute().name.removesuffix(".jsonl").removesuffix(".csv")


def _by_unique_name(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in entries]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"two are named {name!r}. Write NAME=VALUE, with different names.")
    return dict(entries)


def as_specs(
    judges: Mapping[str, JudgeArgument], api_key: str | None = None
) -> dict[str, JudgeSpec]:
    values = {name: str(j) if isinstance(j, Path) else j for name, j in judges.items()}
    specs = {name: j if isinstance(j, JudgeSpec) else JudgeSpec(j) for name, j in values.items()}
    check_one_service((str(s.judge) for s in specs.values() if is_endpoint(s.judge)), api_key)
    return specs


def stated_training(folder: str | Path) -> TrainedOn:
    """What `--trained` says that a judge has seen."""
    if folder == NOT_TRAINED:
        return TrainedOn(subjects=[], images=[])
    if not (data := trained_on(str(folder))):
        raise InputError(f"--trained: {folder} has no judge.json. Give a judge folder, or none.")
    return data


def learned_references(spec: JudgeSpec, api_key: str | None = None) -> int | None:
    """The most references that a tuned VLM is known to have learned from. None for other judges."""
    if isinstance(spec.judge, Judge) or is_endpoint(spec.judge):
        judge = spec.load(api_key=api_key)
        return 1 if judge.trained_for and judge.follows_rubrics else None
    if is_custom(spec.judge) or spec.judge in BASELINES:
        return None
    folder = judge_files(spec.judge, weights=False).folder
    info = None if read_lite_info(folder) else read_judge_info(folder)
    return (info.max_references or 1) if info else None


def learned_rubrics(spec: JudgeSpec, api_key: str | None = None) -> tuple[Rubric, ...]:
    """The rubrics that a judge is known to be trained on, without loading any weights."""
    if isinstance(spec.judge, Judge) or is_endpoint(spec.judge):
        return spec.load(api_key=api_key).learned
    if is_custom(spec.judge) or spec.judge in BASELINES:
        return ()
    folder = judge_files(spec.judge, weights=False).folder
    info = read_lite_info(folder) or read_judge_info(folder)
    return (info.learned or (info.rubric,)) if info else ()
