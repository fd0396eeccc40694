"""Training and scoring on a simulated CUDA GPU, with the Hub offline."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

import sics
from tests.helpers import TINY, losses

BF16, FP32 = "torch.bfloat16", "torch.float32"


@pytest.fixture(scope="module")
def outcomes(judge, qwen, smolvlm, gemma3, siglip, data, pairs_file, tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("simulated"), str(pairs_file)
    merged = str(sics.export_judge(judge, folder / "merged"))

    def training(name, recipe="qwen2.5-vl-7b", **changes):
        paths = {"model": str(qwen), "data": str(data), "output_dir": str(folder / name)}
        return {"recipe": recipe, "settings": TINY | {"precision": "auto"} | paths | changes}

    def scoring(name, **options):
        return "score", {"judge": str(name), "pairs": pairs, **options}

    jobs = {
        "vlm": scoring(judge),
        "vlm in fp32": scoring(judge, precision="fp32"),
        "merged": scoring(merged),
        "lite": scoring("lite", precision="fp32"),
        "lite@1": scoring("lite@1"),
        "dinov2": scoring("dinov2"),
        "explanation": ("explain", {"judge": str(judge)}),
        "reward": ("reward", {}),
        "packed": ("train", training("packed")),
        "padded": ("train", training("padded", group_size=1)),
        "plain": ("train", training("plain", model=str(gemma3))),
        "cropped": ("train", training("cropped", "smolvlm-cpu", model=str(smolvlm))),
        "from merged": ("train", training("from-merged", model=merged, init_from=merged)),
        "hub kernels": ("train_with_hub_kernels", training("kernels")),
        "forgotten move": ("score_with_pixels_on_the_cpu", scoring(judge)[1]),
    }
    (files := [folder / "jobs.json", folder / "outcomes.json"])[0].write_text(json.dumps(jobs))
    command = [sys.executable, "-m", "tests.gpu.on_simulated", *files]
    environment = os.environ | {"SICS_CACHE": str(folder / "cache"), "DS_ACCELERATOR": "cpu"}
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], env=environment)
    return json.loads(files[1].read_text())


def result(outcomes, name, dtype):
    outcome = outcomes[name]
    assert "error" not in outcome, outcome["error"]
    assert dtype in outcome["dtypes"] and not outcome["asked_hub"]
    return outcome["result"]


def on_the_cpu(judge, pairs_file):
    loaded = sics.load_judge(judge, precision="fp32")
    return [row.score for row in sics.score_pairs(loaded, pairs_file, cache=False)]


def test_a_vlm_scores_as_on_the_cpu(outcomes, judge, pairs_file):
    expected = on_the_cpu(judge, pairs_file)
    assert result(outcomes, "vlm in fp32", FP32) == approx(expected, abs=1e-4)
    assert result(outcomes, "vlm", BF16) == approx(expected, abs=0.05)
    assert result(outcomes, "explanation", BF16)


def test_a_judge_that_was_merged_in_fp32_is_never_rounded(outcomes, judge, pairs_file):
    assert result(outcomes, "merged", FP32) == approx(on_the_cpu(judge, pairs_file), abs=1e-4)
    assert outcomes["merged"]["dtypes"] == [FP32]
    assert "bf16 would erase part of its fine-tuning" in outcomes["from merged"]["error"]


@pytest.mark.parametrize("name", ["lite", "lite@1", "dinov2"])
def test_an_encoder_judge_scores_as_on_the_cpu(name, outcomes, pairs_file):
    assert result(outcomes, name, FP32) == approx(on_the_cpu(name, pairs_file), abs=1e-3)


def test_a_reward_takes_images_that_are_on_the_gpu(outcomes):
    rewards = result(outcomes, "reward", FP32)
    assert len(rewards) == 2 and all(0 <= value <= 1 for value in rewards)


def test_training_in_bf16_gives_the_losses_of_the_cpu(outcomes, judge, train):
    assert result(outcomes, "packed", BF16) == approx(losses(judge), rel=0.02)
    assert result(outcomes, "padded", BF16) == approx(losses(train(group_size=1)), rel=0.02)


@pytest.mark.parametrize("name", ["plain", "cropped"])
def test_the_plain_path_and_cropping_with_pseudo_labels_train(name, outcomes):
    assert len(result(outcomes, name, BF16)) == TINY["max_steps"]


def test_the_simulation_notices_a_download_of_kernels(outcomes):
    assert outcomes["hub kernels"]["asked_hub"] and "error" in outcomes["hub kernels"]


def test_the_simulation_notices_a_tensor_that_stayed_on_the_cpu(outcomes):
    assert "found cuda:0 and cpu" in outcomes["forgotten move"]["error"]
