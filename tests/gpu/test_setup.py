"""What would go wrong on a GPU machine, and can be checked without one."""

import json
import os
import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest
import torch
import transformers

import sics
from sics.runtime import devices
from sics.runtime.torch_state import NO_HUB_KERNELS
from sics.vlm import model_spec
from sics.vlm.loading import can_use_flash_attention
from tests.helpers import picture
from tests.helpers import sics as command

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020)"


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForImageTextToText.from_pretrained", None)


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    def start():
        raise RuntimeError(f"{OLD_DRIVER}. Please update your GPU driver.")

    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A100'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", start)


def test_work_for_a_gpu_is_refused_if_the_driver_is_too_old(
    old_driver, no_weights, qwen, data, pairs_file, tmp_path, monkeypatch
):
    training = "train", "qwen2.5-vl-7b", f"model={qwen}", f"data={data}", "output_dir=out"
    results = [command(*training, "--processes=8", cwd=tmp_path)]
    results.append(command("run", pairs_file, "--out=run", cwd=tmp_path))
    monkeypatch.setattr(model_spec, "_LARGE_BYTES", 1000)
    results.append(command(*training, cwd=tmp_path))
    results.append(command("score", "--pairs", pairs_file, "--judge", qwen))
    for result in results:
        assert result.returncode == 2 and OLD_DRIVER in result.stderr, result.stderr


def test_a_small_model_or_a_hidden_gpu_still_takes_the_cpu(old_driver, judge, monkeypatch):
    assert sics.load_judge(judge).score(picture(1), picture(2)).score is not None
    monkeypatch.setattr(model_spec, "_LARGE_BYTES", 1000)
    assert sics.load_judge(judge, device="cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert sics.load_judge(judge)


def test_weights_that_do_not_fit_in_the_cpus_memory_are_refused(no_weights, train, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 1000}))
    with pytest.raises(sics.InputError, match="finds no GPU, and the weights need"):
        train()


@pytest.mark.parametrize("package", ["flash-attn", "flash-attn-4"])
def test_only_flash_attention_2_is_taken_for_it(package, monkeypatch):
    module = ModuleType("flash_attn")
    module.__spec__, module.__version__ = ModuleSpec("flash_attn", None), "2.8.3"
    monkeypatch.setitem(sys.modules, "flash_attn", module)
    for name in ("has_gpu", "has_bf16"):
        monkeypatch.setattr(devices, name, lambda: True)
    imports = transformers.utils.import_utils
    monkeypatch.setattr(imports, "is_torch_cuda_available", lambda: True)
    monkeypatch.setattr(imports, "_package_distribution_mapping", lambda: {"flash_attn": [package]})
    imports.is_flash_attn_2_available.cache_clear()
    try:
        assert can_use_flash_attention(torch.bfloat16) == (package == "flash-attn")
    finally:
        imports.is_flash_attn_2_available.cache_clear()


def kernel_settings():
    backends, hub = torch.backends, os.getenv("USE_HUB_KERNELS")
    return backends.cuda.cudnn_sdp_enabled(), backends.cudnn.conv.fp32_precision, hub


def test_models_run_on_safe_kernels_and_the_caller_keeps_its_own(train, siglip):
    before, seen = kernel_settings(), set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: seen.add(kernel_settings())
    ):
        for judge in train(max_steps=1), "dinov2":
            sics.load_judge(judge).score(picture(1), picture(2))
    assert seen == {(False, "ieee", "0")}
    assert kernel_settings() == before == (True, "tf32", None)


def test_a_kernel_that_a_models_config_names_is_not_downloaded(qwen, tmp_path):
    for file in qwen.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = json.loads((qwen / "config.json").read_text())
    config["attn_implementation"] = "kernels-community/flash-attn2"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert sics.load_judge(tmp_path)._engine.model.config._attn_implementation == "sdpa"


def test_bitsandbytes_finds_no_kernel_on_the_hub():
    """On a CPU with AVX-512 bf16, it makes this call on import."""
    call = "import kernels, kernels._internals.resolver as resolver\n"
    call += "resolver.HubCacheResolver.resolve = lambda *_, **__: exit('asked the Hub')\n"
    call += "kernels.get_kernel('kernels-community/quantization-bitsandbytes', version=1)"

    def output(environment):
        words = [sys.executable, "-c", call]
        return subprocess.run(words, env=environment, capture_output=True, text=True).stderr

    assert "asked the Hub" in output(os.environ)
    assert "asked the Hub" not in output(os.environ | NO_HUB_KERNELS)


@pytest.mark.parametrize("option", [{"subject_crop": True}, {"lite_pairs": 1}])
def test_offline_training_stops_without_the_encoders_that_it_needs(
    option, train, no_weights, tmp_path, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(sics.InputError, match="Run `sics fetch lite`"):
        train(**option)
