"""How a server runs, which models it serves, and its limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from sics.chat.prompts import MAX_REFERENCES, build_messages, fewest_references
from sics.errors import InputError
from sics.lite.config import LITE, SHIPPED, LiteSpec
from sics.rubric import Prompting
from sics.runtime.devices import Runtime
from sics.runtime.processes import LOOPBACK, is_loopback
from sics.vlm.model_spec import ModelSpec

DEFAULT_MAX_QUEUE = 128
DEFAULT_PORT = 8000
MAX_IMAGES = MAX_REFERENCES + 1

EngineName = Literal["auto", "vllm", "embedded"]


class ServedModel(BaseModel):
    name: str
    prompting: Prompting
    identity: str
    has_adapter: bool
    trained: bool = True
    kind: Literal["vlm", "lite"] = "vlm"
    version: str | None = None
    """The versioned name of a judge that comes with the package, such as `lite@2`."""

    @property
    def judge_name(self) -> str:
        """The name in its verdicts."""
        return self.version if self.version and self.name == LITE else self.name

    def listing(self) -> dict[str, Any]:
        """Its entry in `/v1/models`."""
        rubric, order = self.prompting.rubric, self.prompting.reply_order
        (message,) = build_messages(rubric, order, fewest_references(rubric), "PROMPT")
        details = self.prompting.model_dump(mode="json") | {"prompt": message["content"]}
        details |= self.model_dump(
            include={"identity", "trained", "kind", "version"}, exclude_none=True
        )
        standard = {"id": self.name, "object": "model", "created": 0, "owned_by": "sics"}
        return standard | {"sics": details}


class Limits(BaseModel, frozen=True):
    max_queue: int = DEFAULT_MAX_QUEUE
    allowed_hosts: list[str] = []
    allowed_folders: list[Path] = []
    check_adapters: bool = True
    allowed_origins: list[str] = []
    on_loopback: bool = False
    """If so, and if the server has no key, it refuses a foreign `Origin` or `Host`."""


class GatewayConfig(BaseModel):
    models: list[ServedModel]
    base_name: str
    base_folder: Path | None
    """None for a lite judge."""
    limits: Limits


def base_name(sources: Mapping[str, ModelSpec]) -> str:
    """The engine's name for the model without an adapter."""
    name, first = next(iter(sources.items()))
    return f"{name}-base" if first.adapter else name


def gateway_config(
    sources: Mapping[str, ModelSpec], with_base: bool, limits: Limits, running: object
) -> GatewayConfig:
    """The gateway's config. `running` contains the engine settings that could change a verdict."""
    _check_can_share_server(sources)
    served, first, base = dict(sources), next(iter(sources.values())), base_name(sources)
    if with_base:
        if not first.adapter:
            raise InputError(f"{first.name} is not an adapter. Leave out --with-base.")
        untuned = {"reply_order": "score-first", "verify_format": True}
        prompting = first.prompting.model_copy(update=untuned)
        served[base] = replace(
            first, adapter=None, processor=first.base.folder, prompting=prompting, trained=False
        )
    models = [
        ServedModel(
            name=name,
            prompting=source.prompting,
            identity=source.identity(running),
            has_adapter=source.adapter is not None,
            trained=source.trained,
        )
        for name, source in served.items()
    ]
    return GatewayConfig(
        models=models, base_name=base, base_folder=first.base.folder, limits=limits
    )


def lite_gateway_config(
    name: str, source: LiteSpec, limits: Limits, identity: str
) -> GatewayConfig:
    model = ServedModel(
        name=name,
        prompting=source.prompting,
        identity=identity,
        has_adapter=False,
        kind="lite",
        version=source.name if source.name in SHIPPED else None,
    )
    return GatewayConfig(models=[model], base_name=name, base_folder=None, limits=limits)


def _check_can_share_server(sources: Mapping[str, ModelSpec]) -> None:
    (name, first), *others = sources.items()
    for other_name, other in others:
        if not (first.adapter and other.adapter and first.base == other.base):
            reason = "are not adapters on one base model"
        elif first.prompting.max_pixels != other.prompting.max_pixels:
            reason = "have different pixel budgets"
        elif first.prompting.subject_crop != other.prompting.subject_crop:
            reason = "differ in subject_crop"
        elif other_name == base_name(sources):
            raise InputError(f"{other_name} is the name of the base model. Write NAME=JUDGE.")
        else:
            continue
        raise InputError(f"{name} and {other_name} {reason}. Each needs its own server.")


@dataclass(frozen=True)
class ServeOptions:
    host: str = LOOPBACK
    port: int = DEFAULT_PORT
    engine: EngineName = "auto"
    api_key: str | None = field(default=None, repr=False)
    shows_key: bool = False
    """Whether to print the key, which the user cannot know if the server made it."""
    with_base: bool = False
    runtime: Runtime = field(default_factory=Runtime)
    limits: Limits = field(default_factory=Limits)
    tensor_parallel_size: int = 1
    data_parallel_size: int = 1
    vllm_flags: Sequence[str] = ()

    @property
    def gateway_limits(self) -> Limits:
        """`limits`, completed by the address of the server."""
        return self.limits.model_copy(update={"on_loopback": is_loopback(self.host)})

    @property
    def own_host(self) -> str:
        """The address at which this machine reaches the server."""
        return {"0.0.0.0": LOOPBACK, "": LOOPBACK, "::": "::1"}.get(self.host, self.host)

    @property
    def url(self) -> str:
        host = f"[{self.own_host}]" if ":" in self.host else self.own_host
        return f"http://{host}:{self.port}"
