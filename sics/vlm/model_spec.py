"""Turns a judge folder, a model folder or a hub id into the files and settings to run it with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sics.errors import InputError
from sics.io.files import digest, file_digest
from sics.io.hub import ModelFiles, fetch_model, loading
from sics.io.jsonl import read_json
from sics.judge_folder import ADAPTER_FILE, JUDGE_FILE, read_judge_info
from sics.lite.config import load_lite_config
from sics.recipe import Recipe
from sics.rubric import Prompting, Rubric, SubjectCrop, choose_prompting
from sics.runtime.devices import Runtime, refuse_unusable_gpu
from sics.vlm.families import ModelFamily, SmolVlm, family_of, tile_limits

DEFAULT_MAX_LENGTH = 4096
_LARGE_BYTES = 4 * 10**9


class AdapterConfig(BaseModel):
    base_model_name_or_path: str
    revision: str | None = None
    r: int


@dataclass(frozen=True)
class ModelSpec:
    name: str
    base: ModelFiles
    family: ModelFamily
    prompting: Prompting
    max_length: int
    processor: Path
    adapter: Path | None = None
    lora_rank: int = 0
    trained: bool = False
    """Whether the prompting is what it was trained on."""
    nf4: bool = False
    """Whether the adapter was trained on a base model in 4 bits."""
    rotated_int8: bool = False
    """Whether `int8` means `RotatedSiglip`. The scores of earlier judges depend on `quantise`."""
    int8: bool = False
    """Whether it was trained on that encoder's features."""

    @property
    def needs_fp32(self) -> bool:
        """Whether its base is a judge that was merged in fp32. bf16 would erase small updates."""
        merged = (self.base.folder / JUDGE_FILE).exists()
        return merged and self.family.config.get("dtype") == "float32"

    def runtime(self, wanted: Runtime) -> Runtime:
        """Resolve the settings. By default, a judge runs on the weights that it was tested with."""
        if not wanted.device:
            self.check_cpu_fallback()
        if wanted.precision == "auto" and (self.nf4 or self.needs_fp32):
            wanted = Runtime(wanted.device, "nf4" if self.nf4 else "fp32")
        runtime = wanted.resolve()
        in_int8 = self.int8 and wanted.precision == "auto" and runtime.device == "cpu"
        return Runtime("cpu", "int8") if in_int8 else runtime

    def check_cpu_fallback(self) -> None:
        """A large model must not move to the CPU because torch cannot use the GPU."""
        if sum(f.stat().st_size for f in self.base.folder.glob("*.safetensors")) > _LARGE_BYTES:
            refuse_unusable_gpu()

    def processor_settings(self) -> dict[str, Any]:
        """What keeps an image within the pixel budget, the same for transformers and for vLLM."""
        if self.family.fast:
            return self.family.processor_settings(self.prompting.max_pixels)
        from transformers import AutoImageProcessor

        with loading(self.processor):
            saved = AutoImageProcessor.from_pretrained(self.processor, trust_remote_code=False)
        limits = tile_limits(saved, self.prompting.max_pixels)
        # A trained judge's own processor has the values that it was trained with.
        return {name: getattr(saved, name) for name in limits} if self.trained else limits

    def identity(self, *running: object) -> str:
        """A digest of the weights, the processor, the prompting and the `running` settings."""
        folders = {self.adapter, self.processor} - {self.base.folder, None}
        files = [
            (file.name, file_digest(file))
            for folder in filter(None, folders)
            for file in sorted(folder.iterdir())
            if file.suffix in {".safetensors", ".json", ".jinja"}
        ]
        if not (self.family.fast or self.trained):
            running += tuple(self.processor_settings().items())
        return digest(self.base.identity, files, self.prompting, self.max_length, running)


def resolve_model(name: str, rubric: str | Path | None = None) -> ModelSpec:
    return model_in(fetch_model(name), name, rubric)


def model_in(files: ModelFiles, name: str, rubric: str | Path | None) -> ModelSpec:
    folder = files.folder
    info = read_judge_info(folder)
    prompting = choose_prompting(info and Prompting.model_validate(info.model_dump()), rubric)
    if not info:
        prompting = prompting.model_copy(update={"verify_format": True})
    base, adapter = files, None
    if (folder / ADAPTER_FILE).exists():
        adapter = read_json(folder / "adapter_config.json", AdapterConfig)
        try:
            if info:
                base = fetch_model(info.base_model, info.base_revision)
            else:
                base = fetch_model(adapter.base_model_name_or_path, adapter.revision)
        except InputError as error:
            raise InputError(f"the base model of {name} is needed, but {error}") from error
    return ModelSpec(
        name=Path(files.name).name,
        base=base,
        family=family_of(base.folder),
        prompting=prompting,
        max_length=info.max_length if info else DEFAULT_MAX_LENGTH,
        processor=folder if info else base.folder,
        adapter=folder if adapter else None,
        lora_rank=adapter.r if adapter else 0,
        trained=info is not None,
        nf4=bool(adapter and info and info.settings.get("quantization") == "nf4"),
        rotated_int8=bool(info and info.rotated_int8),
        int8=bool(info and info.rotated_int8 and info.settings.get("int8_encoder")),
    )


def resolve_base(
    recipe: Recipe, rubric: Rubric, *, weights: bool = True, learned: Sequence[Rubric] = ()
) -> ModelSpec:
    """The recipe's base model, with the prompting that the trained judge will use."""
    base = fetch_model(recipe.model, recipe.model_revision, weights=weights)
    if (base.folder / ADAPTER_FILE).exists():
        raise InputError(
            f"{recipe.model} is an adapter. Give a full model, or a judge as init_from=."
        )
    name, family = Path(base.name).name, family_of(base.folder)
    lite = load_lite_config()
    crop = SubjectCrop(finder=lite.finder, revision=lite.finder_revision, version=3)
    prompting = Prompting(
        rubric=rubric,
        reply_order=recipe.reply_order,
        max_pixels=recipe.max_pixels,
        subject_crop=crop if recipe.subject_crop else None,
        learned=tuple(learned) or (rubric,),
    )
    rotated = isinstance(family, SmolVlm)
    return ModelSpec(
        name, base, family, prompting, recipe.max_length, base.folder, rotated_int8=rotated
    )
