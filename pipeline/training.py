"""The second stage of `sics run`. It replaces a judge only after the user has changed an input.

While the folder has a judge or a checkpoint, each setting that the user has not changed keeps its
recorded value, whatever has happened to the hub, the shipped recipes or the machine.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sics.dataset import DATASET_FILE, TRAIN_FILE, VALIDATION_FILE
from sics.errors import InputError
from sics.io.files import file_digest
from sics.io.hub import fetch_model
from sics.io.yaml_config import find_config, read_values, shipped_configs
from sics.judge_folder import (
    ADAPTER_FILE,
    BASE_DIGEST,
    JUDGE_FILE,
    JudgeInfo,
    checkpoints_of,
    read_judge_info,
)
from sics.recipe import CPU_RECIPE, GPU_RECIPE, complete_settings, load_recipe
from sics.runtime.devices import has_gpu
from sics.runtime.gpus import list_gpus
from sics.runtime.logs import log
from sics.runtime.processes import call

from .default_recipe import default_recipe
from .examples import ExampleStage
from .options import RunOptions
from .state import RunState, Stage, TrainingRecord

# On the toy sample, this model learns in one epoch only if it writes the explanation first.
_SAMPLE_SETTINGS = {
    "reply_order": "explanation-first",
    "epochs": "1",
    "global_batch_size": "2",
    "lite_pairs": "0",
    "group_size": "1",
    "subject_crop": "false",
}
_OFFLINE = {"lite_pairs": 0.0, "subject_crop": False}
_REVISION = "model_revision"


class TrainingStage:
    """Checks the recipe on construction, which must come before the examples are built again."""

    def __init__(self, options: RunOptions, state: RunState, examples: ExampleStage) -> None:
        self._options, self._state, self._examples = options, state, examples
        newest = [options.judge, *checkpoints_of(options.judge).values()][-1]
        self._newest_digest, self._newest = file_digest(newest / JUDGE_FILE), _read_info(newest)
        if state.lacks_record and self._newest:
            self._record_released_run(self._newest)
        self._earlier = state.training if self._newest_digest else None
        self.recipe = self._choose_recipe()
        self._record = self._ask_for(self.recipe)
        if self._earlier:
            self._keep_to(self._earlier)

    def dry_run(self) -> int:
        self._find_outdated()
        return call("train", *self._arguments(), results=True)

    def run(self) -> None:
        record, judge = self._record, self._options.judge
        base = fetch_model(record.settings["model"], record.settings[_REVISION], weights=False)
        record.settings[_REVISION] = base.revision or record.settings[_REVISION]
        self._find_outdated()
        self._state.training = record
        self._state.save()
        if self._state.is_done(stage := self._stage(record, base.identity)):
            log.info(f"{judge} is already trained.")
        else:
            call("train", *self._arguments())
        record.outdated = None
        self._state.record(stage)

    def _choose_recipe(self) -> str:
        options, earlier = self._options, self._earlier
        if options.recipe:
            return options.recipe
        if earlier and earlier.is_default and earlier.for_sample == (not options.pairs):
            return str(earlier.recipe)
        return default_recipe(options, list_gpus()) if options.pairs else CPU_RECIPE

    def _ask_for(self, recipe: str) -> TrainingRecord:
        """The record of a run that starts today."""
        options, is_shipped = self._options, recipe in shipped_configs("recipes")
        for_sample = _SAMPLE_SETTINGS if recipe == CPU_RECIPE and not options.pairs else {}
        settings = load_recipe(recipe, {**for_sample, **options.settings}).settings()
        in_file = {} if is_shipped else read_values(find_config(recipe, "recipe", "recipes"))
        return TrainingRecord(
            recipe=recipe if is_shipped else None,
            is_default=not options.recipe,
            for_sample=not options.pairs,
            given={key: settings[key] for key in settings if key in {*in_file, *options.settings}},
            settings=settings,
        )

    def _keep_to(self, earlier: TrainingRecord) -> None:
        record, old = self._record, complete_settings(earlier.settings)
        old_given, new_given = earlier.given, record.given
        unchanged = {
            key: old[key]
            for key in record.settings
            if (key in old_given, old_given.get(key)) == (key in new_given, new_given.get(key))
        }
        same_recipe = (earlier.recipe, earlier.for_sample) == (record.recipe, record.for_sample)
        kept = {key: unchanged[key] for key in unchanged if same_recipe and key != _REVISION}
        if names := [key for key in kept if kept[key] != record.settings[key]]:
            values = (f"{key}={kept[key]} (a new run has {record.settings[key]})" for key in names)
            log.info(f"This run keeps the settings that it started with: {', '.join(values)}.")
        record.settings |= kept
        # A commit belongs to the model, so it outlasts a change of recipe.
        unset = record.settings[_REVISION] is None
        if record.settings["model"] == old["model"] and (unset or _REVISION in unchanged):
            record.settings[_REVISION] = old[_REVISION]

    def _find_outdated(self) -> None:
        record, earlier = self._record, self._earlier
        record.inputs = self._examples.inputs
        changed = earlier and (
            earlier.inputs != record.inputs
            or complete_settings(earlier.settings) != record.settings
        )
        if changed or (self._options.overwrite and not earlier):
            record.outdated = self._newest_digest
        elif earlier:
            record.outdated = earlier.outdated

    def _arguments(self) -> list[str]:
        options, settings = self._options, self._record.settings
        is_outdated = bool(self._newest_digest) and self._record.outdated == self._newest_digest
        if self._newest and not is_outdated:
            # Training may have started offline, without the lite encoders. It resumes that way.
            used = self._newest.settings
            settings = settings | {key: off for key, off in _OFFLINE.items() if not used.get(key)}
        asked = load_recipe(self.recipe, options.settings).settings()
        changes = {**options.settings, **{k: v for k, v in settings.items() if v != asked[k]}}
        flags = replace(options, overwrite=options.overwrite or is_outdated).train_flags
        words = [f"{key}={_as_text(value)}" for key, value in changes.items()]
        folders = f"data={options.data}", f"output_dir={options.judge}"
        return [*flags, "--", self.recipe, *words, *folders]

    def _stage(self, record: TrainingRecord, base: str | None) -> Stage:
        data, judge = self._options.data, self._options.judge
        examples = [file_digest(data / name) for name in (TRAIN_FILE, VALIDATION_FILE)]
        # A setting that a later release adds must not change the digest.
        defaults = complete_settings({"model": record.settings["model"]})
        settings = {key: value for key, value in record.settings.items() if value != defaults[key]}
        given = settings, base, record.inputs, examples
        return Stage("train", given, [judge / JUDGE_FILE, judge / ADAPTER_FILE])

    def _record_released_run(self, info: JudgeInfo) -> None:
        """The first release recorded no settings, but its judge and checkpoints have them."""
        options, used = self._options, complete_settings(info.settings)
        recipes = (n for n in (GPU_RECIPE, CPU_RECIPE) if load_recipe(n).model == used["model"])
        of_its_model = next(recipes, None)
        its_default = GPU_RECIPE if options.pairs and has_gpu() else CPU_RECIPE
        record = self._ask_for(options.recipe or of_its_model or its_default)
        if of_its_model and record.settings["model"] != used["model"]:
            record.recipe = of_its_model
        # The user has changed each given setting that the judge does not have. But training
        # itself sets lite_pairs to 0 when it is offline.
        for key in record.given:
            if key != "lite_pairs" or used[key]:
                record.given[key] = used[key]
        record.settings = used | {_REVISION: info.base_revision or used[_REVISION]}
        record.for_sample = self._examples.were_drawn()
        record.inputs = None if self._examples.were_edited() else self._examples.inputs
        self._state.training = record
        if self._examples.is_built() and not checkpoints_of(options.judge):
            built, trained = options.data / DATASET_FILE, options.judge / JUDGE_FILE
            if trained.stat().st_mtime > built.stat().st_mtime:
                self._state.record(self._stage(record, info.digests.get(BASE_DIGEST)))


def _read_info(folder: Path) -> JudgeInfo | None:
    with suppress(InputError):  # `sics train` reports it
        return read_judge_info(folder)
    return None


def _as_text(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else "" if value is None else str(value)
