"""`sics fetch` and `sics cache`."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from sics.io.cache import (
    cache_folder,
    features_folder,
    models_folder,
    verdicts_file,
    verdicts_folder,
)
from sics.io.files import sweep
from sics.io.hub import BASELINES, ModelFiles, fetch_model
from sics.judge_folder import ADAPTER_FILE, kind_of, read_judge_info
from sics.judges.lite import LiteJudge
from sics.lite.config import SHIPPED, LiteSpec, judge_files, lite_in, load_lite_config
from sics.recipe import load_recipe
from sics.runtime.extras import installed
from sics.vlm.model_spec import resolve_model

_DIGEST = "[0-9a-f]" * 32

app = typer.Typer()
cache = typer.Typer(invoke_without_command=True)
app.add_typer(cache, name="cache")


@app.command()
def fetch(
    names: Annotated[list[str], typer.Argument(help="Recipes, judges, hub ids or baselines.")],
) -> None:
    """Download models for later use on an offline machine that shares the caches."""
    for name in names:
        if (name in SHIPPED or Path(name).is_dir()) and (lite := lite_in(judge_files(name))):
            if lite.info.version > 1:
                _convert_for_cpu(lite)
            print(lite.encoder.folder, lite.localiser.folder, sep="\n")
        else:
            print(_fetch(name).folder)


def _convert_for_cpu(lite: LiteSpec) -> None:
    if installed("local"):
        LiteJudge(lite, "cpu")


def _fetch(name: str) -> ModelFiles:
    if name in BASELINES:
        return fetch_model(BASELINES[name])
    if Path(name).is_dir() or ("/" in name and not Path(name).is_file()):
        files = fetch_model(name)
        info = read_judge_info(files.folder) if kind_of(files.folder) == "vlm" else None
        if info and info.subject_crop:
            fetch_model(info.subject_crop.finder, info.subject_crop.revision)
        return resolve_model(name).base if (files.folder / ADAPTER_FILE).exists() else files
    recipe = load_recipe(name)
    files = fetch_model(recipe.model, recipe.model_revision)
    if recipe.lite_pairs or recipe.subject_crop:
        load_lite_config().fetch()
    return files


@cache.callback()
def show(context: typer.Context) -> None:
    """Show the cache's location and size. Set SICS_CACHE to change the location."""
    if context.invoked_subcommand is None:
        print(f"{cache_folder()}: {'; '.join(_describe_cache())}")


@cache.command()
def clear(
    verdicts: Annotated[
        bool, typer.Option("--verdicts", help="Also remove verdicts, which may have been paid for.")
    ] = False,
) -> None:
    """Remove encoded images and converted models. Do not run this during training."""
    *removed, kept = _describe_cache()
    # SICS_CACHE may be a folder in which the user has `models` too, so only our names are removed.
    _remove(features_folder(), _DIGEST)
    _remove(models_folder(), f"{_DIGEST}.*")
    if verdicts:
        _remove(verdicts_folder(), "[0-9a-f]" * 2)
        for path in cache_folder().glob(f"{verdicts_file().name}*"):
            path.unlink()
    rest = f"; {kept}" if verdicts else f". Kept {kept}. To remove those too, add --verdicts."
    print(f"{cache_folder()}: removed {'; '.join(removed)}{rest}")


def _remove(folder: Path, pattern: str) -> None:
    sweep(folder)
    for path in list(folder.glob(pattern)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()


def _describe_cache() -> tuple[str, str, str]:
    sizes = [path.stat().st_size for path in features_folder().glob("*/*.safetensors")]
    stored = [*verdicts_folder().glob("*/*.json"), *filter(Path.exists, [verdicts_file()])]
    verdicts = sum(path.stat().st_size for path in stored)
    images = f"{len(sizes):,} encoded images, {sum(sizes) / 1e6:,.1f} MB"
    models = sum(path.stat().st_size for path in models_folder().glob("*.onnx"))
    return (
        images,
        f"converted models, {models / 1e6:,.1f} MB",
        f"verdicts, {verdicts / 1e6:,.1f} MB",
    )
