"""Trains a lite judge on a folder of examples."""

from contextlib import suppress
from pathlib import Path

from sics.errors import InputError
from sics.io.files import digest, staged
from sics.io.outputs import NOT_OURS, Claim, claim
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, kind_of
from sics.lite.config import (
    HEAD_FILE,
    NEWEST_VERSION,
    LiteConfig,
    LiteInfo,
    LiteSpec,
    judge_files,
    lite_in,
    read_lite_info,
)
from sics.rubric import DEFAULT_MAX_PIXELS, Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.ranks import Ranks

from ..data.dataset import (
    TrainingData,
    has_arbitrary_scale,
    read_training_data,
    why_no_lite,
)
from ..model_card import write_card

_EDITED_PHOTOS = 400
_FEW_SUBJECTS = 10


def train_lite(student: LiteConfig, *, overwrite: bool = False) -> Path:
    """Train a lite judge: a small head on frozen encoders.

    It cross-validates over subjects, so it also trains on the validation examples.

    Args:
        student: From `load_lite_config`, with `data` and `output_dir` set.
        overwrite: Train even if `output_dir` contains a judge or other files.

    Returns:
        The judge folder.

    Example:
        >>> folder = sics.train_lite(sics.load_lite_config({"data": "data", "output_dir": "judge"}))
        >>> judge = sics.load_judge(folder)
    """
    if student.data is None or (out := student.output_dir) is None:
        raise InputError("set data=DIR (from `sics data build`) and output_dir=DIR.")
    require("local")
    files = [out / name for name in (JUDGE_FILE, HEAD_FILE, "README.md")]
    with claim(*files, overwrite=overwrite, flag="output_dir") as output:
        _train(student, student.data, out, output)
    return out


def _train(config: LiteConfig, examples: Path, out: Path, output: Claim) -> None:
    existing, adapter = None, []
    with suppress(InputError):  # a judge.json that cannot be read is other work too
        existing = read_lite_info(out)
        if kind_of(out) == "vlm":
            adapter = [out / ADAPTER_FILE, out / "adapter_config.json"]
    if not existing and any(out.glob("[!.]*")):
        output.protect(NOT_OURS, out)
    data = read_training_data(examples, Ranks(), [DEFAULT_MAX_PIXELS])
    if cause := why_no_lite(data.items):
        raise InputError(cause)
    start = _find_start(config, data)
    encoder, localiser = (start.encoder, start.localiser) if start else config.fetch()
    # A judge to start from has already learned from edited copies.
    count = 0 if start else _edited_photos(config, data.info.rubric)
    config = config.model_copy(update={"edited_photos": count})

    def digest_with(settings: dict[str, int]) -> str:
        inputs = digest(data.digest(data.items), encoder.identity, localiser.identity, settings)
        return digest(inputs, start.identity) if start else inputs

    version_1_settings = config.model_dump(include={"directions", "folds", "seed"})
    settings = version_1_settings | {"edited_photos": count}
    if existing and not output.overwrite:
        stays_version_1 = existing.version == 1 and not config.version
        wanted = digest_with(version_1_settings if stays_version_1 else settings)
        if existing.digest == wanted and (out / HEAD_FILE).exists():
            log.info(f"{out} is already trained, on this data and with these settings.")
            return
        output.protect("has a lite judge from other data or settings", out)

    # These import torch and SciPy, which `sics --help` does without.
    from sics.lite.model import LiteParameters

    from .fit import AspectFit, SubjectFeatureCache

    try:
        parameters = LiteParameters.load(start.folder / HEAD_FILE) if start else None
        fit = AspectFit(data, SubjectFeatureCache(encoder, localiser), config, parameters)
    finally:
        data.decoded.release()
    fingerprints, sources = data.trained_on(data.items), set(data.info.label_sources)
    if start:
        fingerprints |= start.info.fingerprints
        sources.update(start.info.label_sources)
    info = LiteInfo(
        version=NEWEST_VERSION,
        rubric=data.info.rubric,
        base_model=encoder.name,
        base_revision=encoder.revision,
        finder_model=localiser.name,
        finder_revision=localiser.revision,
        label_sources=sorted(sources),
        fingerprints=fingerprints,
        examples=len(data.items),
        digest=digest_with(settings),
        settings=settings,
        cross_validation=fit.validation,
        init_from=start.name if start else None,
        arbitrary_scale=has_arbitrary_scale(data.items)
        and (not start or start.info.arbitrary_scale),
    )
    with staged(out, last=JUDGE_FILE, remove=adapter) as scratch:
        fit.weights.save(scratch / HEAD_FILE)
        write_card(info, scratch, "lite-card.md")
    _log_results(info)


def _log_results(info: LiteInfo) -> None:
    if (kendall := info.cross_validation.kendall) is not None:
        log.info(f"τ in cross-validation over subjects: {kendall:.3f}.")
    if (accuracy := info.cross_validation.preference_accuracy) is not None:
        log.info(f"Accuracy on the preferences, in cross-validation: {accuracy:.3f}.")
    if info.arbitrary_scale:
        log.warning("the judge learned only from preferences, so its scale is arbitrary.")
    if (subjects := len(info.fingerprints.subjects)) < _FEW_SUBJECTS:
        log.warning(
            f"the judge was trained on only {subjects} subjects, so it may do far worse on others. "
            "Compare it with the shipped lite judge, using `sics align`, or set init_from=lite."
        )


def _edited_photos(config: LiteConfig, rubric: Rubric) -> int:
    """Their scores are about subject identity, so another rubric gets them only on request."""
    if config.edited_photos is not None:
        return config.edited_photos
    return _EDITED_PHOTOS if rubric == load_rubric() else 0


def _find_start(config: LiteConfig, data: TrainingData) -> LiteSpec | None:
    if not config.init_from:
        return None
    start = lite_in(judge_files(config.init_from))
    if not start or start.info.version == 1:
        raise InputError(f"init_from: {config.init_from} is not a lite judge of version 2.")
    if start.info.rubric.scale != data.info.rubric.scale:
        raise InputError(f"init_from: {config.init_from} has another scale than the examples.")
    return start
