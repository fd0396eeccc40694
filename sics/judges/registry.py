"""Loads a judge from its name, folder, hub id or URL."""

import re
import sys
from importlib import import_module
from pathlib import Path

from sics.errors import InputError
from sics.io.hub import BASELINES, ModelFiles
from sics.io.jsonl import read_json
from sics.judge_folder import TrainedOn, read_judge_info
from sics.judges.base import Judge
from sics.lite.config import LITE, LiteSpec, judge_files, lite_in, read_lite_info
from sics.runtime.devices import Precision, Runtime
from sics.runtime.extras import require
from sics.runtime.logs import log, warn_once
from sics.vlm.families import ModelConfig
from sics.vlm.model_spec import ModelSpec, model_in

DEFAULT_JUDGE = LITE
DEFAULT_CONCURRENCY = 16
DEFAULT_TIMEOUT = 600.0


def load_judge(
    judge: str | Path | Judge | type[Judge] = DEFAULT_JUDGE,
    *,
    model: str | None = None,
    rubric: str | Path | None = None,
    api_key: str | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    timeout: float = DEFAULT_TIMEOUT,
    max_tokens: int | None = None,
    max_pixels: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    batch_size: int | None = None,
) -> Judge:
    """Load a judge of any kind.

    Args:
        judge: `lite` or a version of it such as `lite@1`, a judge folder, a hub id, an endpoint's
            base URL, a baseline such as `dinov2`, or your own subclass of `Judge` as
            `file.py:Class` or `module:Class`.
        model: Which of an endpoint's models to use.
        rubric: A rubric's name or file, for a model that has no `judge.json`.
        api_key: The endpoint's key. The default is in SICS_API_KEY, or in OPENAI_API_KEY for
            OpenAI. A pickled judge does not keep this argument, and reads those variables.
        concurrency: How many requests an endpoint gets at the same time.
        timeout: How many seconds to wait for an endpoint's answer.
        max_tokens: The limit on an endpoint's reply, with its reasoning. By default, a reply that
            is cut off is requested again with a higher limit, up to 16,384.
        max_pixels: The pixel budget of each image sent to an endpoint. The default is 512 × 512.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. The default is a GPU, if there is one.
        precision: `auto`, `fp32`, `bf16`, `int8` or `nf4`, for a model that runs in this process.
        batch_size: How many pairs such a model takes at once. It is halved if memory runs out.

    Returns:
        The judge, with its weights loaded.

    Example:
        >>> sics.load_judge("runs/mine/judge").score("ref.png", "out.png").score
    """
    name = str(judge)
    if batch_size is not None and batch_size < 1:
        raise InputError("the batch size must be above 0.")
    if isinstance(judge, Judge):
        return judge
    if is_custom(judge):
        return _batched((judge if isinstance(judge, type) else find_class(name))(), batch_size)
    if is_endpoint(name):
        from sics.chat.endpoint import Endpoint
        from sics.judges.endpoint import EndpointJudge

        if device or precision != "auto":
            log.warning("the device and precision are ignored: an endpoint's server sets them.")
        if batch_size:
            log.warning("the batch size is ignored for an endpoint. Set --concurrency instead.")
        endpoint = Endpoint(
            name,
            model,
            rubric,
            api_key,
            concurrency=concurrency,
            timeout=timeout,
            max_tokens=max_tokens,
            max_pixels=max_pixels,
        )
        return EndpointJudge(endpoint)
    spec = _find_files(name, model, rubric)
    if max_tokens or max_pixels:
        log.warning(f"--max-tokens and --max-pixels are ignored for {name}: it is not an endpoint.")
    return _batched(_load_local(name, spec, device, precision), batch_size)


def _batched(judge: Judge, batch_size: int | None) -> Judge:
    if batch_size:
        judge.batch_size = batch_size
    return judge


def _load_local(
    name: str, spec: ModelFiles | ModelSpec | LiteSpec, device: str | None, precision: Precision
) -> Judge:
    if isinstance(spec, LiteSpec):
        from sics.judges.lite import LiteJudge

        return LiteJudge(spec, device, precision)
    if isinstance(spec, ModelFiles):
        from sics.judges.embedding import EmbeddingJudge

        if precision not in ("auto", "fp32"):
            log.warning(f"{name} runs in fp32, so the precision is ignored.")
        return EmbeddingJudge(name, spec, device)
    from sics.judges.vlm import VlmJudge
    from sics.vlm.engine import Engine

    runtime = spec.runtime(Runtime(device, precision))
    local = VlmJudge(spec.name, Engine.load(spec, runtime), spec.identity(runtime.cache_name))
    local.trained_for = local.rubric if spec.trained else None
    return local


def check_judge(
    judge: str | Judge,
    *,
    model: str | None = None,
    rubric: str | Path | None = None,
    api_key: str | None = None,
) -> None:
    """Refuse a judge that cannot be found or reached, without loading any weights."""
    if is_endpoint(judge):
        load_judge(judge, model=model, rubric=rubric, api_key=api_key)
    elif not is_custom(judge):
        _find_files(str(judge), model, rubric)
    elif isinstance(judge, str):
        find_class(judge)


def trained_on(judge: str | Judge) -> TrainedOn | None:
    """The fingerprints of the training data that a judge folder or hub id records."""
    if is_endpoint(judge) or is_custom(judge) or judge in BASELINES:
        return None
    folder = judge_files(str(judge), weights=False).folder
    info = read_lite_info(folder) or read_judge_info(folder)
    return info.fingerprints if info else None


def is_endpoint(judge: object) -> bool:
    return str(judge).startswith(("http://", "https://"))


def _find_files(
    name: str, model: str | None, rubric: str | Path | None
) -> ModelFiles | ModelSpec | LiteSpec:
    if model:
        raise InputError(f"--model picks one of an endpoint's models, and {name} is not a URL.")
    if re.match(r"[\w.-]+:\d+(/|$)", name):
        raise InputError(f"no judge {name!r}. If that is a server, write http://{name}")
    is_built_in = name in BASELINES or name.partition("@")[0] == LITE
    if not is_built_in and "/" not in name and not Path(name).is_dir():
        raise InputError(
            f"no judge {name!r}. Give lite, a judge folder, a hub id, a URL that starts with http, "
            f"your own class as FILE.py:CLASS, or a baseline: {', '.join(BASELINES)}."
        )
    require("local")
    files = judge_files(BASELINES.get(name, name))
    if name in BASELINES or _is_encoder(files.folder):
        return files
    spec = lite_in(files, rubric) or model_in(files, name, rubric)
    info = spec.info if isinstance(spec, LiteSpec) else read_judge_info(files.folder)
    if info and info.arbitrary_scale:
        warn_once(f"{name} learned only from preferences, so its scale is arbitrary.")
    return spec


def _is_encoder(folder: Path) -> bool:
    """Whether the model takes images and writes no text."""
    if not ((folder / "config.json").exists() and any(folder.glob("*processor_config.json"))):
        return False
    from transformers.models.auto import modeling_auto as auto

    model_type = read_json(folder / "config.json", ModelConfig).model_type
    generative = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    return model_type in auto.MODEL_MAPPING_NAMES and model_type not in generative


def is_custom(judge: object) -> bool:
    """Whether it is a judge, a judge's class, or the name of such a class."""
    is_class_name = bool(re.fullmatch(r"(.+\.py|[\w.]+):[^\W\d]\w*", str(judge)))
    return isinstance(judge, Judge | type) or (is_class_name and not Path(str(judge)).exists())


def find_class(name: str) -> type[Judge]:
    module_name, _, class_name = name.rpartition(":")
    file = Path(f"{module_name.removesuffix('.py')}.py").expanduser().resolve()
    if file.is_file():
        module_name = file.stem
        # Appended last, so that the user's other files cannot hide an installed package.
        sys.path.append(str(file.parent))
    elif module_name.endswith(".py"):
        raise InputError(f"no judge {name!r}: {file} does not exist.")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import the judge {name!r}: {error}.") from error
    if file.is_file() and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise InputError(f"{file} has the same name as another module. Rename the file.")
    judge_class = getattr(module, class_name, None)
    if not (isinstance(judge_class, type) and issubclass(judge_class, Judge)):
        raise InputError(f"{module_name} has no subclass of sics.Judge named {class_name}.")
    return judge_class
