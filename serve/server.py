"""Chooses an engine, starts it, and reports when it is ready."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from sics.errors import InputError, SicsError
from sics.lite.config import LiteSpec
from sics.runtime.devices import has_gpu
from sics.runtime.extras import installed, require
from sics.runtime.logs import log
from sics.runtime.processes import end_with_parent, health
from sics.vlm.model_spec import ModelSpec

from .config import GatewayConfig, ServeOptions, gateway_config, lite_gateway_config
from .vllm_launcher import vllm_command, vllm_environment

if TYPE_CHECKING:
    from .embedded.scheduler import Scheduler

Sources = Mapping[str, ModelSpec]

_STOP_TIMEOUT_SECONDS = 20


def uses_vllm(options: ServeOptions, sources: Sources | None = None) -> bool:
    needs_embedded = options.runtime.device or options.runtime.precision in ("int8", "nf4")
    needs_embedded = needs_embedded or any(
        source.nf4 or not source.family.fast for source in (sources or {}).values()
    )
    automatic = options.engine == "auto" and not needs_embedded and installed("serve") and has_gpu()
    if options.engine == "vllm" or automatic:
        return True
    if options.vllm_flags or options.tensor_parallel_size * options.data_parallel_size > 1:
        flag = options.vllm_flags[0].partition("=")[0] if options.vllm_flags else "parallelism"
        raise InputError(
            f"the embedded engine has no {flag}. If that is meant for vLLM, add --engine vllm."
        )
    return False


def _config(sources: Sources, options: ServeOptions, *running: object) -> GatewayConfig:
    return gateway_config(sources, options.with_base, options.gateway_limits, running)


def _vllm_config(sources: Sources, options: ServeOptions) -> GatewayConfig:
    return _config(sources, options, "vllm", options.runtime.precision, options.vllm_flags)


def describe_server(sources: Sources, options: ServeOptions) -> str:
    """What `serve` would start: vLLM's command, without the key, or a line of description."""
    if not uses_vllm(options, sources):
        names = ", ".join(model.name for model in _config(sources, options).models)
        return f"embedded engine: {names} at {options.url}/v1"
    environment = vllm_environment(_vllm_config(sources, options))
    settings = [f"{name}={value}" for name, value in environment.items()]
    return shlex.join(["env", *settings, *vllm_command(sources, options)])


def serve(sources: Sources, options: ServeOptions) -> None:
    """Serve the judges, by name, until a signal ends the process."""
    vllm = uses_vllm(options, sources)
    require("serve" if vllm else "local")
    with _bind(options) as listener:
        if not vllm:
            _serve_embedded(sources, options, listener)
    if vllm:
        _serve_vllm(sources, options)


def _serve_embedded(sources: Sources, options: ServeOptions, listener: socket.socket) -> None:
    runtime, *others = (source.runtime(options.runtime) for source in sources.values())
    if any(other != runtime for other in others):
        raise InputError(
            "only some of these judges were trained on a base model in 4 bits, or with "
            "int8_encoder. Give them their own server, or choose one --precision for all."
        )
    if runtime.precision == "int8" and len({s.rotated_int8 for s in sources.values()}) > 1:
        raise InputError(
            "these judges are from releases whose int8 differs. Give them their own servers, or "
            "choose --precision fp32."
        )
    config = _config(sources, options, runtime.cache_name)
    log.info(f"Loading the embedded engine, on {runtime.device} in {runtime.precision}")
    from .embedded.scheduler import VlmScheduler

    _run_embedded(VlmScheduler(sources, runtime), config, options, listener)


def serve_lite(name: str, source: LiteSpec, options: ServeOptions, dry_run: bool) -> None:
    embedded = replace(options, engine="embedded")
    if options.with_base or options.engine == "vllm" or uses_vllm(embedded):
        raise InputError(f"{name} is a lite judge. It has no base model, and vLLM cannot run it.")
    if dry_run:
        print(f"embedded engine: {name} at {options.url}/v1")
        return
    require("local")
    from sics.judges.lite import LiteJudge

    from .embedded.scheduler import LiteScheduler

    with _bind(options) as listener:
        judge = LiteJudge(source, options.runtime.device, options.runtime.precision)
        config = lite_gateway_config(name, source, options.gateway_limits, judge.identity)
        _run_embedded(LiteScheduler(judge), config, options, listener)


def _run_embedded(
    scheduler: "Scheduler", config: GatewayConfig, options: ServeOptions, listener: socket.socket
) -> None:
    from .embedded.app import build_app, end, run_app

    def announce() -> None:
        try:
            _announce_when_ready(config, options, running=lambda: True)
        except SicsError as error:
            log.error(error)
            end(error.status)

    app = build_app(scheduler, config, options.api_key)
    threading.Thread(target=announce, daemon=True).start()
    run_app(app, listener)


def _serve_vllm(sources: Sources, options: ServeOptions) -> None:
    config, command = _vllm_config(sources, options), vllm_command(sources, options)
    keys = {"SICS_API_KEY": options.api_key or "", "VLLM_API_KEY": ""}
    for name, source in sources.items():
        if not source.family.fast:
            log.warning(
                f"vLLM may score {name} differently from the local judge, because its model has "
                "not been checked in vLLM."
            )
    log.info("Starting vLLM")
    process = subprocess.Popen(
        command,
        env={**os.environ, **vllm_environment(config), **keys},
        start_new_session=True,
        preexec_fn=end_with_parent,
    )
    try:
        _announce_when_ready(config, options, running=lambda: process.poll() is None)
        raise SicsError(f"vLLM exited with status {process.wait()}. See its messages above.")
    finally:
        process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_SECONDS)
        finally:
            # A leftover worker would keep its GPU's memory.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _announce_when_ready(
    config: GatewayConfig, options: ServeOptions, running: Callable[[], bool]
) -> None:
    while not health(options.port, options.own_host):
        if not running():
            return
        time.sleep(0.2)
    url, names = options.url, [model.name for model in config.models]
    model = f" --model {shlex.quote(names[0])}" if len(names) > 1 else ""
    key = ", with the API key in SICS_API_KEY" if options.api_key else ""
    setting = f"SICS_API_KEY={options.api_key} " if options.api_key and options.shows_key else ""
    log.info(
        f"Ready: serving {', '.join(names)} at {url}/v1. Open {url} in a browser, or run{key}:\n"
        f"  {setting}sics score REFERENCE GENERATED --judge {url}/v1{model}"
    )


def _bind(options: ServeOptions) -> socket.socket:
    """Bind the port before the model loads, so that a busy port is reported immediately."""
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET)
    if sys.platform != "win32":  # where this option lets two servers share a port
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((options.host, options.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"cannot listen on {options.host}, port {options.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from error
    return listener
