import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from sics.pipeline.state import RunOptions
from sics.pipeline.training import default_recipe
from sics.recipe import load_recipe
from sics.runtime.devices import Gpu, list_gpus
from tests.helpers import sics

A100, L4 = Gpu("A100", 39.4, True), Gpu("L4", 22.0, True)
RTX_4080, RTX_3060 = Gpu("RTX 4080", 15.6, True), Gpu("RTX 3060", 11.6, True)
T4, V100 = Gpu("T4", 14.6, False), Gpu("V100", 31.7, False)


@pytest.mark.parametrize(
    ("gpus", "flags", "expected"),
    [
        ([A100] * 8, {"processes": 8}, "qwen2.5-vl-7b-multi-gpu"),
        ([A100] * 8, {}, "qwen2.5-vl-7b-1gpu"),
        ([A100] * 4, {"processes": 4}, "qwen2.5-vl-7b-multi-gpu"),
        ([L4] * 8, {"processes": 8}, "qwen2.5-vl-7b-1gpu"),
        ([A100, RTX_4080], {}, "qwen2.5-vl-7b-1gpu"),
        ([A100, RTX_4080], {"processes": 2}, "qwen2.5-vl-7b-16gb"),
        ([RTX_4080] * 4, {"processes": 4, "deepspeed": "zero3"}, "qwen2.5-vl-7b-1gpu"),
        ([RTX_4080], {"deepspeed": "zero3"}, "qwen2.5-vl-7b-16gb"),
        ([RTX_4080], {"deepspeed": "zero3-offload"}, "qwen2.5-vl-7b-1gpu"),
        ([T4], {}, "qwen2.5-vl-7b-16gb"),
        ([V100], {}, "qwen2.5-vl-7b-16gb"),
        ([RTX_3060], {}, "smolvlm-cpu"),
        ([], {"processes": 8}, "smolvlm-cpu"),
    ],
)
def test_the_recipe_fits_the_gpus_that_the_run_uses(gpus, flags, expected):
    assert default_recipe(RunOptions(Path("out"), **flags), gpus) == expected
    if not all(gpu.bf16 for gpu in gpus):
        assert load_recipe(expected).precision != "bf16"


def test_gpus_are_listed_in_gib(monkeypatch):
    card = SimpleNamespace(name="T4", total_memory=15_655_829_504)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: card)
    monkeypatch.setattr("sics.runtime.devices.gpu_count", lambda: 2)
    monkeypatch.setattr("sics.runtime.devices.has_bf16", lambda: False)
    assert list_gpus() == [T4, T4]


def test_the_readmes_multi_gpu_command_shows_its_plan_without_a_gpu(
    pairs_file, tmp_path, warm_python, monkeypatch
):
    monkeypatch.setattr("sys.executable", warm_python)
    flags = "--processes", 8, "--deepspeed", "zero2", "--dry-run"
    result = sics("run", pairs_file, "--out", tmp_path, *flags)
    plan = dict(re.findall(r"^([A-Z][\w ]+): +(.*)$", result.stdout, re.MULTILINE))
    assert "the plan is for 8 GPUs" in result.stderr and result.returncode == 0
    assert plan["Recipe"] == "qwen2.5-vl-7b-multi-gpu"
    assert plan["Global batch"].startswith("8 = 8 processes")
    assert plan["Learning rate"].startswith("7.1e-05") and plan["Steps"][0].isdigit()
