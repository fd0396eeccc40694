"""The second stage of `sics run --recipe lite`."""

from sics.errors import InputError
from sics.judge_folder import JUDGE_FILE, checkpoints_of, kind_of
from sics.lite.config import HEAD_FILE, LITE, load_lite_config
from sics.runtime.logs import log
from sics.runtime.processes import call

from .examples import ExampleStage
from .options import RunOptions
from .state import RunState, Stage


class LiteTrainingStage:
    """It trains again only if the user has changed the pairs or a setting."""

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
        if self._state.is_done(stage):
            log.info(f"{judge} is already trained.")
            return
        words = [f"{key}={value or ''}" for key, value in options.settings.items()]
        call(
            "train",
            "--overwrite",
            "--",
            LITE,
            *words,
            f"data={options.data}",
            f"output_dir={judge}",
        )
        self._state.record(stage)
