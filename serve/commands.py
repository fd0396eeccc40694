"""`sics serve`."""

from itertools import takewhile
from pathlib import Path
from typing import Annotated

import typer

from sics.chat.api_keys import clean_key
from sics.cli.options import DeviceOption, PrecisionOption, RubricOption
from sics.errors import InputError
from sics.judges.specs import split_name
from sics.lite.config import LITE, LiteSpec, judge_files, lite_in
from sics.runtime.devices import Runtime
from sics.runtime.origins import clean_origins, server_key
from sics.runtime.processes import LOOPBACK
from sics.vlm.model_spec import ModelSpec, model_in

from . import server
from .config import DEFAULT_MAX_QUEUE, DEFAULT_PORT, EngineName, Limits, ServeOptions
from .vllm_launcher import check_vllm_flags

app = typer.Typer()
_JUDGES_HELP = "Judge folders that share a base model, a model folder, a hub id or lite."


@app.command(context_settings={"ignore_unknown_options": True})
def serve(
    words: Annotated[
        list[str], typer.Argument(metavar="[NAME=]JUDGE... [VLLM FLAGS]", help=_JUDGES_HELP)
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port.")] = DEFAULT_PORT,
    engine: Annotated[
        EngineName, typer.Option(help="auto uses vLLM if it is installed and has a GPU.")
    ] = "auto",
    api_key: Annotated[
        str | None,
        typer.Option(envvar=["SICS_API_KEY", "VLLM_API_KEY"], help="The key clients must send."),
    ] = None,
    no_api_key: Annotated[
        bool, typer.Option("--no-api-key", help="Make no key, even if other machines can connect.")
    ] = False,
    with_base: Annotated[
        bool, typer.Option("--with-base", help="Also serve the untuned model, as NAME-base.")
    ] = False,
    rubric: RubricOption = None,
    device: DeviceOption = None,
    precision: PrecisionOption = "auto",
    tensor_parallel_size: Annotated[int, typer.Option(min=1, help="vLLM: GPUs per replica.")] = 1,
    data_parallel_size: Annotated[int, typer.Option(min=1, help="vLLM: model replicas.")] = 1,
    max_queue: Annotated[
        int, typer.Option(min=1, help="Maximum pending requests. Any more get HTTP 429.")
    ] = DEFAULT_MAX_QUEUE,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="Fetch image URLs from this host. Repeatable.")
    ] = None,
    allow_folder: Annotated[
        list[Path] | None,
        typer.Option(exists=True, file_okay=False, help="Read images in this folder. Repeatable."),
    ] = None,
    skip_adapter_check: Annotated[
        bool, typer.Option("--skip-adapter-check", help="Serve an adapter that changes nothing.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what would start.")] = False,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(help="Accept this site's pages, and its name as the Host. Repeatable."),
    ] = None,
) -> None:
    """Serve judges behind an OpenAI-compatible endpoint. Other flags go to vLLM."""
    judges = list(takewhile(lambda word: not word.startswith("-"), words))
    check_vllm_flags(vllm_flags := words[len(judges) :])
    if no_api_key and clean_key(api_key):
        raise InputError("a key is in --api-key, SICS_API_KEY or VLLM_API_KEY. Omit --no-api-key.")
    options = ServeOptions(
        host=host,
        port=port,
        engine=engine,
        api_key=None if no_api_key else server_key(host, api_key),
        shows_key=not clean_key(api_key),
        with_base=with_base,
        runtime=Runtime(device, precision),
        limits=Limits(
            max_queue=max_queue,
            allowed_hosts=[name.lower().split("://")[-1].strip("/") for name in allow_host or []],
            allowed_folders=[folder.resolve() for folder in allow_folder or []],
            check_adapters=not skip_adapter_check,
            allowed_origins=clean_origins(allow_origin or []),
        ),
        tensor_parallel_size=tensor_parallel_size,
        data_parallel_size=data_parallel_size,
        vllm_flags=vllm_flags,
    )
    specs = _resolve_judges(judges, rubric)
    sources = {name: spec for name, spec in specs.items() if isinstance(spec, ModelSpec)}
    if lite := {name: spec for name, spec in specs.items() if isinstance(spec, LiteSpec)}:
        if len(specs) > 1:
            raise InputError(f"{next(iter(lite))} is a lite judge. It needs its own server.")
        server.serve_lite(*lite.popitem(), options, dry_run)
    elif dry_run:
        print(server.describe_server(sources, options))
    else:
        server.serve(sources, options)


def _resolve_judges(judges: list[str], rubric: str | None) -> dict[str, ModelSpec | LiteSpec]:
    if not judges:
        raise InputError("write sics serve JUDGE [FLAGS]. `sics serve --help` lists the flags.")
    sources = {}
    for word in judges:
        name, judge = split_name(word)
        files = judge_files(judge)
        source = lite_in(files, rubric) or model_in(files, judge, rubric)
        name = name or (LITE if judge == LITE else source.name)
        if name in sources:
            raise InputError(f"two judges are named {name!r}. Write each as NAME=JUDGE.")
        sources[name] = source
    return sources
