"""The first stage of `sics run`: from the user's pairs, or a toy sample, to examples."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from sics.dataset import DATASET_FILE, TEST_FILE, TRAIN_FILE, VALIDATION_FILE, read_dataset_info
from sics.errors import InputError
from sics.io.files import digest, file_digest, scratch_in
from sics.io.outputs import protect
from sics.io.yaml_config import shipped_configs
from sics.pairs import pair_files, read_pairs
from sics.rubric import Rubric, load_rubric
from sics.runtime.logs import log
from sics.runtime.processes import call

from .state import STATE_FILE, RunOptions, RunState, Stage

DEFAULT_TEST_SHARE = 0.2
_SAMPLE_VALIDATION_SHARE = 0.05


class ExampleStage:
    def __init__(self, options: RunOptions, state: RunState, cross_validates: bool = False) -> None:
        self._options, self._state, self.cross_validates = options, state, cross_validates
        self.pairs = options.pairs or options.sample / "pairs.jsonl"
        is_shipped = options.rubric is None or options.rubric in shipped_configs("rubrics")
        self._rubric_file = None if is_shipped else Path(str(options.rubric)).expanduser()

    def run(self) -> None:
        if not self._options.pairs:
            self._draw_sample()
        if self.is_built():
            log.info(f"{self._options.data} is already built.")
        else:
            if self._options.has_judge and not self._options.overwrite:
                self._protect_judge()
            self._build(self._options.data)
            self._state.record(self._stage())

    def _build(self, folder: Path) -> None:
        flags = *self._flags, *self._options.overwrite_flag
        call("data", "build", f"--out={folder}", *flags, "--", self.pairs)

    def _protect_judge(self) -> None:
        """A trial build shows whether the judge's examples change, or only the test pairs."""
        data = self._options.data
        if (data / TRAIN_FILE).exists():
            with scratch_in(self._options.out, STATE_FILE) as trial:
                self._build(trial)
                names = TRAIN_FILE, VALIDATION_FILE
                if any(file_digest(trial / name) != file_digest(data / name) for name in names):
                    protect(self._options.judge, "was trained on other examples", overwrite=False)

    @property
    def inputs(self) -> str:
        """A digest of only what the user gave. It does not depend on where the files are."""
        options = self._options
        files = list(self._digests.values()) if options.pairs else None
        rubric = file_digest(self._rubric_file) if self._rubric_file else options.rubric
        return digest(files, rubric, options.split_seed, options.test_share)

    def is_built(self) -> bool:
        return self._state.is_done(self._stage())

    def were_drawn(self) -> bool:
        """Whether the last build was of the toy sample."""
        images = _image_paths(self._options.data / TEST_FILE)
        return any(path.resolve().is_relative_to(self._options.sample.resolve()) for path in images)

    def _draw_sample(self) -> None:
        stage = Stage("sample", None, [self.pairs])
        if not (self._state.is_done(stage) and all(map(Path.exists, _image_paths(self.pairs)))):
            log.info("No pairs were given, so the run draws a toy sample.")
            call("data", "sample", f"--out={self._options.sample}", *self._options.overwrite_flag)
            self._state.record(stage)
            vars(self).pop("_digests", None)

    def _stage(self) -> Stage:
        data = self._options.data
        given = self._flags, data.resolve(), self._rubric(), list(self._digests.items())
        names = TRAIN_FILE, VALIDATION_FILE, TEST_FILE, DATASET_FILE
        return Stage("build", given, [data / name for name in names])

    def _rubric(self) -> Rubric:
        """A shipped rubric counts as it was at the last build, whatever an upgrade made of it."""
        rubric = load_rubric(self._options.rubric)
        with suppress(InputError):
            built = read_dataset_info(self._options.data).rubric
            if built.name == rubric.name and not self._rubric_file:
                return built
        return rubric

    @property
    def _flags(self) -> list[str]:
        options = self._options
        flags = [f"--seed={options.split_seed}", *options.rubric_flag]
        if self.cross_validates:
            return [*flags, "--validation-share=0"]
        if options.test:
            flags.append(f"--test={options.test}")
        if options.test_share or not options.test:
            flags.append(f"--test-share={options.test_share or DEFAULT_TEST_SHARE}")
        if not options.pairs:
            flags.append(f"--validation-share={_SAMPLE_VALIDATION_SHARE}")
        return flags

    @cached_property
    def _digests(self) -> dict[Path, str | None]:
        files = filter(None, [self.pairs, self._options.test])
        paths = dict.fromkeys(p for file in files for p in [file.resolve(), *_image_paths(file)])
        return {path: file_digest(path) for path in paths}


def _image_paths(pairs: Path) -> list[Path]:
    # The build reports a bad file, together with whatever is wrong with its images.
    with suppress(InputError):
        return [image for pair in read_pairs(pairs) for image in pair_files(pair)]
    return []
