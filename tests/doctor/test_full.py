"""One whole `sics doctor --full`, in which the server has a fault."""

import json

import pytest

from tests.helpers import TINY, patched_at_start, sics_process

# The server ignores the adapter. Its own check would notice that, so the fault is a partial one.
HALF_THE_ADAPTER = (
    "lambda layer, x, *_, **__: layer.base_layer(x) + 0.5 * sum("
    "layer.lora_B[name](layer.lora_A[name](x)) * layer.scaling[name] "
    "for name in layer.active_adapters if not layer.disable_adapters)"
)


@pytest.fixture(scope="module")
def self_test(smolvlm, warm_sics, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my self_test")
    recipe = TINY | {"model": str(smolvlm), "batch_size": 2, "lite_pairs": 3, "subject_crop": True}
    (folder / "mine.yaml").write_text(json.dumps(recipe))
    (folder / "tmp").mkdir()
    target, when = "peft.tuners.lora.layer.Linear.forward", "'serve' in __import__('sys').argv"
    faulty = patched_at_start(folder, target, HALF_THE_ADAPTER, when)
    words = "doctor", "--full", "--out=self_test.json", "--recipe=mine.yaml"
    environment = faulty | {"TMPDIR": str(folder / "tmp")}
    result = sics_process(*words, command=warm_sics, cwd=folder, env=environment, timeout=1200)
    steps = json.loads((folder / "self_test.json").read_text())["steps"]
    return result, {step["name"]: step for step in steps}, folder


def test_only_the_step_with_the_fault_fails_and_the_command_names_it(self_test):
    result, steps, folder = self_test
    others = {name: step["status"] for name, step in steps.items() if step["status"] != "passed"}
    skipped = dict.fromkeys(["flash-attention", "serve-vllm"], "skipped")
    assert others == skipped | {"serve-embedded": "failed"}, result.stdout + result.stderr
    assert all(steps[name]["reason"] for name in others)
    served = steps["serve-embedded"]
    assert served["figures"]["score_gap"] > served["figures"]["tolerance"] and served["log"]
    assert result.returncode == 1 and "1 step failed: serve-embedded." in result.stderr
    assert [line.split()[1] for line in result.stdout.splitlines()] == list(steps)
    assert not list((folder / "tmp").glob("sics-doctor-*"))


def test_a_recipes_speed_and_memory_are_measured(self_test):
    for name, rate in {"training": "examples_per_second", "scoring": "pairs_per_second"}.items():
        figures = self_test[1][f"recipe-{name}"]["figures"]
        assert figures[rate] > 0 and 0.1 < figures["peak_gib"] < 10
