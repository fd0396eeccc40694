"""Trains a lite judge on a folder of examples."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sics.errors import InputError
from sics.io.files import digest, staged, write_text
from sics.io.jsonl import read_json
from sics.io.outputs import NOT_OURS, Claim, claim
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, kind_of
from sics.lite.config import (
    FOLD_PREFIX,
    FOLDS_FILE,
    HEAD_FILE,
    LITE,
    MAX_PIXELS,
    NEWEST_VERSION,
    SHIPPED,
    Folds,
    LiteConfig,
    LiteInfo,
    LiteSpec,
    judge_files,
    lite_in,
    read_lite_info,
)
from sics.rubric import DEFAULT_MAX_PIXELS, Rubric, load_rubric
from sics.runtime.extras import require
from sics.runtime.logs import counted, log
from sics.runtime.ranks import Ranks

from ..data.dataset import (
    has_arbitrary_scale,
    read_training_data,
    why_no_lite,
)
from ..model_card import write_card

_EDITED_PHOTOS = {1: 0, 2: 400, 3: 200}
"""By version. Version 3 makes more copies of each."""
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
    files += [student.folds_dir / FOLDS_FILE] if student.folds_dir else []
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
    folds = config.folds_dir
    if folds and not (folds / FOLDS_FILE).exists() and any(folds.glob("[!.]*")):
        output.protect(NOT_OURS, folds)
    kept = None if output.overwrite else existing
    if kept and config.init_from == LITE and kept.init_from in SHIPPED:
        config = config.model_copy(update={"init_from": kept.init_from})  # as `lite` was then
    start = _find_start(config)
    version = _choose_version(config, start, kept)
    max_pixels = MAX_PIXELS if version > 2 else DEFAULT_MAX_PIXELS
    data = read_training_data(examples, Ranks(), [max_pixels])
    if cause := why_no_lite(data.items):
        raise InputError(cause)
    if start and start.info.rubric.scale != data.info.rubric.scale:
        raise InputError(f"init_from: {config.init_from} has another scale than the examples.")
    encoder, localiser = (start.encoder, start.localiser) if start else config.fetch()
    # A judge to start from has already learned from edited copies.
    count = 0 if start else _edited_photos(config, data.info.rubric, version)
    config = config.model_copy(update={"edited_photos": count})

    def digest_with(settings: dict[str, int]) -> str:
        inputs = digest(data.digest(data.items), encoder.identity, localiser.identity, settings)
        return digest(inputs, start.identity) if start else inputs

    version_1_settings = config.model_dump(include={"directions", "folds", "seed"})
    settings = version_1_settings | {"edited_photos": count}
    if existing and not output.overwrite:
        wanted = digest_with(version_1_settings if version == 1 else settings)
        if (existing.version, existing.digest) != (version, wanted) or not (
            out / HEAD_FILE
        ).exists():
            output.protect("has a lite judge from other data or settings", out)
        elif not folds or _has_folds(folds, wanted):
            log.info(f"{out} is already trained, on this data and with these settings.")
            return

    # These import torch and SciPy, which `sics --help` does without.
    from sics.lite.faces import person_prompts
    from sics.lite.model import LiteParameters

    from .features import ImageFeatures, PairFeatures, SearchFeatures
    from .fit import AspectFit

    try:
        first = LiteParameters.load(start.folder / HEAD_FILE, version) if start else None
        features: PairFeatures = ImageFeatures(encoder, localiser)
        if version > 2:
            features = SearchFeatures(
                encoder, localiser, first.probe if first else None, config.seed
            )
        fit = AspectFit(data, features, config, first)
    finally:
        data.decoded.release()
    fingerprints, sources = data.trained_on(data.items), set(data.info.label_sources)
    if start:
        fingerprints |= start.info.fingerprints
        sources.update(start.info.label_sources)
    checks_identity, prompts = version > 2 and data.info.rubric == load_rubric(), None
    if checks_identity:
        prompts = first.person_prompts if first else person_prompts(encoder)
    info = LiteInfo(
        version=version,
        max_pixels=max_pixels,
        checks_identity=checks_identity,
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
        replace(fit.weights, person_prompts=prompts).save(scratch / HEAD_FILE)
        write_card(info, scratch, "lite-card.md")
    if folds:
        old = [
            path
            for name in (JUDGE_FILE, HEAD_FILE)
            for path in folds.glob(f"{FOLD_PREFIX}*/{name}")
        ]
        with staged(folds, last=FOLDS_FILE, remove=old) as scratch:
            for fold, weights in enumerate(fit.fold_weights):
                (folder := scratch / f"{FOLD_PREFIX}{fold}").mkdir()
                replace(weights, person_prompts=prompts).save(folder / HEAD_FILE)
                shutil.copy(out / JUDGE_FILE, folder)
            names = {example: f"{FOLD_PREFIX}{fold}" for example, fold in fit.fold_of.items()}
            listing = Folds(digest=info.digest, unseen_by=names)
            write_text(scratch / FOLDS_FILE, listing.model_dump_json(indent=2))
    _log_results(info)


def _has_folds(folder: Path, digest: str) -> bool:
    with suppress(InputError):
        folds = read_json(folder / FOLDS_FILE, Folds)
        heads = (folder / name / HEAD_FILE for name in set(folds.unseen_by.values()))
        return folds.digest == digest and all(map(Path.exists, heads))
    return False


def _log_results(info: LiteInfo) -> None:
    if (kendall := info.cross_validation.kendall) is not None:
        log.info(f"τ in cross-validation over {info.cross_validation.over}s: {kendall:.3f}.")
    if (accuracy := info.cross_validation.preference_accuracy) is not None:
        log.info(f"Accuracy on the preferences, in cross-validation: {accuracy:.3f}.")
    if info.arbitrary_scale:
        log.warning("the judge learned only from preferences, so its scale is arbitrary.")
    if (subjects := len(info.fingerprints.subjects)) < _FEW_SUBJECTS:
        log.warning(
            f"the judge was trained on only {counted(subjects, 'subject')}, so it may do far worse "
            "on others. Compare it with the shipped lite judge, using `sics align`, or set "
            "init_from=lite."
        )


def _edited_photos(config: LiteConfig, rubric: Rubric, version: int) -> int:
    """Their scores are about subject identity, so another rubric gets them only on request."""
    if config.edited_photos is not None:
        return config.edited_photos
    return _EDITED_PHOTOS[version] if rubric == load_rubric() else 0


def _find_start(config: LiteConfig) -> LiteSpec | None:
    if not config.init_from:
        return None
    start = lite_in(judge_files(config.init_from))
    if not start or start.info.version == 1:
        raise InputError(f"init_from: {config.init_from} is not a lite judge of version 2 or 3.")
    return start


def _choose_version(config: LiteConfig, start: LiteSpec | None, kept: LiteInfo | None) -> int:
    """A judge that is kept stays at its version, so that an upgrade does not make it outdated."""
    if start and config.version not in (None, start.info.version):
        raise InputError(f"init_from: {start.name} is not of version {config.version}.")
    return (
        start.info.version
        if start
        else config.version or (kept.version if kept else NEWEST_VERSION)
    )
