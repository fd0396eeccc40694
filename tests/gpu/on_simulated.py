"""The work of `test_simulated.py`: python -m tests.gpu.on_simulated JOBS.json RESULTS.json"""

import json
import sys
import traceback
from pathlib import Path
from unittest import mock

import peft  # noqa: F401
import torch
import trl.trainer.sft_trainer  # noqa: F401
from kernels._internals import load as kernel_loader

import sics
from sics.runtime.torch_state import NO_HUB_KERNELS
from sics.vlm import processing
from tests.gpu import simulated
from tests.helpers import losses, picture


def score(judge, pairs, **options):
    rows = sics.score_pairs(sics.load_judge(judge, **options), pairs, cache=False)
    return [row.score for row in rows]


def explain(judge):
    return sics.load_judge(judge).score(picture(1), picture(2), explain=True).explanation


def reward():
    images = torch.rand(2, 3, 64, 64, generator=torch.manual_seed(0)).to("cuda")
    return [float(value) for value in sics.Reward("lite")(picture(1), images)]


def train(recipe, settings):
    return losses(sics.train_judge(sics.load_recipe(recipe, settings)))


def train_with_hub_kernels(recipe, settings):
    with mock.patch.dict(NO_HUB_KERNELS, clear=True):
        return train(recipe, settings)


def score_with_pixels_on_the_cpu(judge, pairs):
    def encode(inputs, model, images):
        return model.get_image_features(images[0]["pixel_values"], images[0]["image_grid_thw"])

    with mock.patch.object(processing.InputBuilder, "encode_prepared", encode):
        return score(judge, pairs)


def attempt(function, arguments):
    simulated.products.clear()
    hub = mock.patch.object(kernel_loader, "_get_hub_resolver", side_effect=OSError("no Hub"))
    with hub as asked:
        try:
            outcome = {"result": globals()[function](**arguments)}
        except Exception:
            outcome = {"error": traceback.format_exc()}
    return outcome | {"dtypes": sorted(simulated.products), "asked_hub": asked.called}


if __name__ == "__main__":
    jobs, results = map(Path, sys.argv[1:])
    simulated.install()
    outcomes = {name: attempt(*job) for name, job in json.loads(jobs.read_text()).items()}
    results.write_text(json.dumps(outcomes))
