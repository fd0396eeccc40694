"""The second stage of `sics run`. `sics train` decides whether a judge may be replaced.

While the folder has a judge or a checkpoint, each setting that the user has not changed keeps its
recorded value, whatever has happened to the hub, the shipped recipes or the machine.
"""

from collections.abc import Sequence
from contextlib import suppress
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
    kind_of,
    read_judge_info,
)
from sics.lite.config import HEAD_FILE, LITE, load_lite_config
from sics.migrations.training_settings import (
    dropped_offline,
    first_release_given,
    first_release_recipe,
)
from sics.recipe import CPU_RECIPE, GPU_RECIPE, complete_settings, load_recipe
from sics.runtime.devices import Gpu, has_gpu, list_gpus, refuse_unusable_gpu
from sics.runtime.logs import counted, log
from sics.runtime.processes import StageError, call

from .examples import ExampleStage
from .state import RunOptions, RunState, Stage, TrainingRecord

MULTI_GPU_RECIPE = "qwen2.5-vl-7b-multi-gpu"
ONE_GPU_RECIPE = "qwen2.5-vl-7b-1gpu"
QLORA_RECIPE = "qwen2.5-vl-7b-16gb"

# A card reports less than its nominal size: an A100 39.4 GiB, an L4 22.0 and a T4 14.6.
_40_GB, _24_GB, _16_GB = 38, 21, 14
# On the toy sample, this model learns in one epoch only if it writes the explanation first.
_SAMPLE_SETTINGS = {
    "reply_order": "explanation-first",
    "epochs": "1",
    "global_batch_size": "2",
    "lite_pairs": "0",
    "group_size": "1",
    "subject_crop": "false",
}
_REVISION = "model_revision"


def default_recipe(options: RunOptions, gpus: Sequence[Gpu]) -> str:
    if not gpus and options.dry_run and (options.processes > 1 or options.deepspeed):
        log.info(
            f"This machine has no GPU, so the plan is for {counted(options.processes, 'GPU')} "
            f"with 40 GB. To plan for CPUs, add --recipe {CPU_RECIPE}."
        )
        gpus = [Gpu("A100", _40_GB, bf16=True)] * options.processes
    if not gpus:
        refuse_unusable_gpu()
    used = gpus[: options.processes]
    memory = min((gpu.memory_gib for gpu in used), default=0)
    if memory < _16_GB:
        return CPU_RECIPE
    if not all(gpu.bf16 for gpu in used):
        return QLORA_RECIPE
    if options.processes > 1 and memory >= _40_GB:
        return MULTI_GPU_RECIPE
    shards_weights = options.deepspeed == "zero3" and len(used) > 1
    if memory >= _24_GB or shards_weights or options.deepspeed == "zero3-offload":
        return ONE_GPU_RECIPE
    return QLORA_RECIPE


class TrainingStage:
    """Checks the recipe on construction, which must come before the examples are built again."""

    def __init__(self, options: RunOptions, state: RunState, examples: ExampleStage) -> None:
        self._options, self._state, self._examples = options, state, examples
        newest = [options.judge, *checkpoints_of(options.judge).values()][-1]
        self._newest = _read_info(newest)
        if state.lacks_record and self._newest:
            self._record_released_run(self._newest)
        self._earlier = state.training if options.has_judge else None
        self.recipe = self._choose_recipe()
        self._record = self._ask_for(self.recipe)
        if self._earlier:
            self._keep_to(self._earlier)

    def dry_run(self) -> int:
        return call("train", *self._arguments(), results=True)

    def run(self) -> None:
        record, judge = self._record, self._options.judge
        base = fetch_model(record.settings["model"], record.settings[_REVISION], weights=False)
        record.settings[_REVISION] = base.revision or record.settings[_REVISION]
        record.inputs = self._examples.inputs
        stage = self._stage(record, base.identity)
        self._state.training = record
        if self._state.is_done(stage):
            log.info(f"{judge} is already trained.")
        else:
            self._train()
        self._state.record(stage)

    def _train(self) -> None:
        self._state.save()
        try:
            call("train", *self._arguments())
        except StageError as error:
            if self._earlier and error.status == InputError.status:  # the earlier judge stays
                self._state.training = self._earlier
                self._state.save()
            raise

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

    def _arguments(self) -> list[str]:
        options, settings, earlier = self._options, self._record.settings, self._earlier
        if earlier and self._newest and complete_settings(earlier.settings) == settings:
            settings = settings | (
                {} if options.overwrite else dropped_offline(self._newest.settings)
            )
        asked = load_recipe(self.recipe, options.settings).settings()
        changes = {**options.settings, **{k: v for k, v in settings.items() if v != asked[k]}}
        words = [f"{key}={_as_text(value)}" for key, value in changes.items()]
        folders = f"data={options.data}", f"output_dir={options.judge}"
        return [*options.train_flags, "--", self.recipe, *words, *folders]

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
        of_its_model = first_release_recipe(used)
        its_default = GPU_RECIPE if options.pairs and has_gpu() else CPU_RECIPE
        record = self._ask_for(options.recipe or of_its_model or its_default)
        if of_its_model and record.settings["model"] != used["model"]:
            record.recipe = of_its_model
        record.given = first_release_given(record.given, used)
        record.settings = used | {_REVISION: info.base_revision or used[_REVISION]}
        record.for_sample = self._examples.were_drawn()
        record.inputs = self._examples.inputs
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


class LiteTrainingStage:
    recipe = LITE

    def __init__(self, options: RunOptions, state: RunState, examples: ExampleStage) -> None:
        self._options, self._state, self._examples = options, state, examples
        if options.processes > 1 or options.deepspeed:
            raise InputError("lite trains in one process. Leave out --processes and --deepspeed.")
        if kind_of(options.judge) not in (None, LITE) or checkpoints_of(options.judge):
            raise InputError(f"{options.judge} has a fine-tuned VLM. Choose another --out.")
        self._config = load_lite_config(options.settings)

    def dry_run(self) -> int:
        print(f"It would train a lite judge on {self._options.data}, in one process.")
        return 0

    def run(self) -> None:
        options, judge = self._options, self._options.judge
        given = self._config.model_dump(include=set(options.settings)), self._examples.inputs
        stage = Stage("train lite", given, [judge / JUDGE_FILE, judge / HEAD_FILE])
        folds = [f"folds_dir={options.folds}"] if self._examples.cross_validates else []
        # With folds, `sics train` finds out whether all of them are there.
        if self._state.is_done(stage) and not folds:
            log.info(f"{judge} is already trained.")
            return
        words = [f"{key}={value or ''}" for key, value in options.settings.items()]
        folders = f"data={options.data}", f"output_dir={judge}"
        call("train", *options.overwrite_flag, "--", LITE, *words, *folders, *folds)
        self._state.record(stage)
