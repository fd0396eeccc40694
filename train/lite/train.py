"""Trains a lite judge on a folder of examples."""

from pathlib import Path
from typing import TYPE_CHECKING

from sics.errors import InputError
from sics.io.files import check_outputs, digest, staged
from sics.io.hub import ModelFiles
from sics.judge_folder import JUDGE_FILE
from sics.lite.config import (
    HEAD_FILE,
    NEWEST_VERSION,
    LiteConfig,
    LiteInfo,
    LiteSpec,
    judge_files,
    lite_in,
    load_lite_config,
    read_lite_info,
)
from sics.rubric import DEFAULT_MAX_PIXELS, Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import log
from sics.runtime.ranks import Ranks

from ..data.dataset import (
    TrainingData,
    has_arbitrary_scale,
    is_preference,
    read_training_data,
    why_no_lite,
)
from ..model_card import write_card

if TYPE_CHECKING:
    from .fit import LiteFit
    from .fit_v2 import AspectFit

_FEW_SUBJECTS = 10


def train_lite(student: LiteConfig, *, overwrite: bool = False) -> Path:
    """Train a lite judge: a small head on frozen encoders.

    It cross-validates over subjects, so it also trains on the validation examples.

    Args:
        student: From `load_lite_config`, with `data` and `output_dir` set.
        overwrite: Train again even if `output_dir` already contains a lite judge.

    Returns:
        The judge folder.

    Example:
        >>> folder = sics.train_lite(sics.load_lite_config({"data": "data", "output_dir": "judge"}))
        >>> judge = sics.load_judge(folder)
    """
    if student.data is None or (out := student.output_dir) is None:
        raise InputError("set data=DIR (from `sics data build`) and output_dir=DIR.")
    require("local")
    check_outputs([out / JUDGE_FILE])
    data = read_training_data(student.data, Ranks(), [DEFAULT_MAX_PIXELS])
    if cause := why_no_lite(data.items):
        raise InputError(cause)
    start = _find_start(student, data)
    encoder, finder = (start.encoder, start.finder) if start else student.fetch()
    existing = read_lite_info(out)
    version = student.version or (existing.version if existing else NEWEST_VERSION)
    if version == 1 and (start or any(map(is_preference, data.items))):
        raise InputError("version 1 takes no init_from and no preferences. Set version=2.")
    # A judge to start from has already learned from edited copies.
    if start or not _wants_edited_copies(student, data.info.rubric):
        student = student.model_copy(update={"edited_photos": 0})
    settings = student.model_dump(include={"directions", "folds", "seed"})
    if version > 1:
        settings |= student.model_dump(include={"edited_photos"})
    run_digest = digest(data.digest(data.items), encoder.identity, finder.identity, settings)
    run_digest = digest(run_digest, start.identity) if start else run_digest
    if existing and existing.digest == run_digest and (out / HEAD_FILE).exists() and not overwrite:
        log.info(f"{out} is already trained, on this data and with these settings.")
        return out
    if existing and not overwrite:
        raise InputError(
            f"{out} has a lite judge from other data or settings. "
            "Choose another output_dir, or add --overwrite to replace it."
        )
    if not existing and any(out.glob("[!.]*")):
        raise InputError(f"{out} is not empty. Choose another output_dir.")

    fit = _fit(data, student, version, encoder, finder, start)
    fingerprints, sources = data.trained_on(data.items), set(data.info.label_sources)
    if start:
        fingerprints |= start.info.fingerprints
        sources.update(start.info.label_sources)
    info = LiteInfo(
        version=version,
        rubric=data.info.rubric,
        base_model=encoder.name,
        base_revision=encoder.revision,
        finder_model=finder.name,
        finder_revision=finder.revision,
        label_sources=sorted(sources),
        fingerprints=fingerprints,
        examples=len(data.items),
        digest=run_digest,
        settings=settings,
        cross_validation=fit.validation,
        init_from=start.name if start else None,
        arbitrary_scale=has_arbitrary_scale(data.items)
        and (not start or start.info.arbitrary_scale),
    )
    with staged(out, last=JUDGE_FILE) as scratch:
        fit.weights.save(scratch / HEAD_FILE)
        write_card(info, scratch, "lite-card.md")
    if fit.validation.kendall is not None:
        log.info(f"τ in cross-validation over subjects: {fit.validation.kendall:.3f}.")
    if (accuracy := fit.validation.preference_accuracy) is not None:
        log.info(f"Accuracy on the preferences, in cross-validation: {accuracy:.3f}.")
    if info.arbitrary_scale:
        log.warning("the judge learned only from preferences, so its scale is arbitrary.")
    if (subjects := len(info.fingerprints.subjects)) < _FEW_SUBJECTS:
        log.warning(
            f"the judge was trained on only {subjects} subjects, so it may do far worse on others. "
            "Compare it with the shipped lite judge, using `sics align`, or set init_from=lite."
        )
    return out


def _wants_edited_copies(config: LiteConfig, rubric: Rubric) -> bool:
    """Their scores are about subject identity, so another rubric gets them only on request."""
    return rubric == load_rubric() or config.edited_photos != load_lite_config().edited_photos


def _find_start(config: LiteConfig, data: TrainingData) -> LiteSpec | None:
    if not config.init_from:
        return None
    start = lite_in(judge_files(config.init_from))
    if not start or start.info.version == 1:
        raise InputError(f"init_from: {config.init_from} is not a lite judge of version 2.")
    if start.info.rubric.scale != data.info.rubric.scale:
        raise InputError(f"init_from: {config.init_from} has another scale than the examples.")
    return start


def _fit(
    data: TrainingData,
    config: LiteConfig,
    version: int,
    encoder: ModelFiles,
    finder: ModelFiles,
    start: LiteSpec | None,
) -> "LiteFit | AspectFit":
    from sics.lite.v2.head import LiteParameters

    from .feature_cache import PatchFeatureCache, SubjectFeatureCache
    from .fit import LiteFit
    from .fit_v2 import AspectFit

    try:
        if version > 1:
            parameters = LiteParameters.load(start.folder / HEAD_FILE) if start else None
            return AspectFit(data, SubjectFeatureCache(encoder, finder), config, parameters)
        patches = PatchFeatureCache(encoder, finder)
        patches.fill({key: path for path, key in data.prints.items()}, data.decoded.get)
    finally:
        data.decoded.release()
    return LiteFit(data.items, data, patches, config)
