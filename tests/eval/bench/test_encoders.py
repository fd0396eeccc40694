"""CLIP, DINO and HPS through their real libraries, on tiny checkpoints."""

import json

import numpy as np
import open_clip
import pytest
import torch
import transformers as hf
from PIL import Image
from pytest import approx

import sics
from sics.io.hub import fetch_model
from sics.judges.embedding import PROMPT_CUT, ClipText, Hps, TextImageJudge
from tests.eval.bench.runs import bench, coloured, save, score_by_colour
from tests.helpers import picture
from tests.tiny import save_clip, save_hps


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="module")
def hps(tmp_path_factory):
    return save_hps(tmp_path_factory.mktemp("hps"))


@torch.no_grad()
def clip_t(folder, image, prompt):
    model, processor = (
        hf.CLIPModel.from_pretrained(folder),
        hf.CLIPProcessor.from_pretrained(folder),
    )
    inputs = processor(text=prompt, images=image, truncation=True, return_tensors="pt")
    return float(model(**inputs).logits_per_image / model.logit_scale.exp())


def test_clip_t_is_the_models_own_cosine_and_says_when_a_prompt_is_cut(clip):
    judge = TextImageJudge(ClipText("clip", fetch_model(str(clip)), None))
    for prompt, method in {"a cat": "cosine", "a long tale " * 30: PROMPT_CUT}.items():
        verdict = judge.score(None, picture(0), prompt=prompt)
        assert verdict.score == approx(clip_t(clip, picture(0), prompt), abs=1e-5)
        assert verdict.method == method
    assert "prompt" in judge.score(None, picture(0)).error


def test_hps_is_the_cosine_of_the_padded_image_and_the_prompt(hps):
    checkpoint, architecture = hps
    judge = TextImageJudge(Hps(checkpoint, str(architecture), None))
    verdict = judge.score(None, picture(0, (32, 16)), prompt="a")
    model = open_clip.CLIP(**json.loads(architecture.read_text())).eval()
    model.load_state_dict(torch.load(checkpoint)["state_dict"])
    padded = np.pad(np.asarray(picture(0, (32, 16))) / 255, [(8, 8), (0, 0), (0, 0)])
    pixels = (padded - open_clip.OPENAI_DATASET_MEAN) / open_clip.OPENAI_DATASET_STD
    with torch.no_grad():
        image, text, _ = model(
            torch.tensor(pixels).float().permute(2, 0, 1)[None], open_clip.tokenize(["a"])
        )
    assert verdict.score == approx(float(image @ text.T), abs=1e-5)
    with pytest.raises(sics.InputError, match="is not a checkpoint of"):
        Hps(architecture, str(architecture), None)


def test_dsh_with_every_metric_has_a_front_and_other_weights(dsh_data, clip, hps, mock, tmp_path):
    score_by_colour(mock)
    for model, score in {"low": 1, "high": 4}.items():
        for name in ("cat/0", "cat/1", "mug/0", "mug/1"):
            coloured(tmp_path / f"{model}/{name}_0.png", score)
    flags = [f"--clip={clip}", f"--hps={hps[0]}", f"--hps-architecture={hps[1]}"]
    flags += [f"--judge={mock.url}", "--outputs", tmp_path / "low", tmp_path / "high"]
    board = bench("dsh", dsh_data, tmp_path / "out", *flags)
    high, low = board["models"]["high"], board["models"]["low"]
    assert high["s_h"] == approx(3 / (1.5 / 0.8 + 1.5 / high["pf"] + 1 / high["iq"]))
    assert board["ranked_by"] == "s_h" and high["s_h"] > 0
    assert set(board["pareto"]) == ({"high", "low"} if low["pf"] > high["pf"] else {"high"})
    weighed = {
        tuple(weighting["weights"]): weighting["s_h"]["high"] for weighting in board["weightings"]
    }
    assert weighed[1, 1, 1] == approx(3 / (1 / 0.8 + 1 / high["pf"] + 1 / high["iq"]))
    page = (tmp_path / "out/report.html").read_text()
    assert "Subject against prompt" in page and "survive other weights" in page


@pytest.mark.slow
def test_dreambench_compares_with_every_photo_and_drops_the_trigger(clip, dinov2, mock, tmp_path):
    score_by_colour(mock)
    photos = [save(tmp_path / f"dataset/dog2/0{n}.png", picture(n)) for n in range(2)]
    lists = (
        f"prompt_list = [\n'a {{0}} {{1}} {end}'.format(a, b)\n]\n" for end in ("lies", "runs")
    )
    text = f"Classes\n\nsubject_name,class\ndog2,dog\n\n{''.join(lists)}"
    (tmp_path / "dataset/prompts_and_classes.txt").write_text(text)
    output = coloured(tmp_path / "m/dog2/0_0.png", 3)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", f"--clip={clip}", "--dino=dinov2"]
    standing = bench("dreambench", tmp_path, tmp_path / "out", *flags)["models"]["m"]
    expected = {"sics": 0.6, "clip_t": clip_t(clip, Image.open(output), "a dog runs")}
    for name, judge in {"dino": sics.load_judge("dinov2"), "clip_i": sics.load_judge(clip)}.items():
        expected[name] = np.mean([judge.score(photo, output).score for photo in photos])
    assert {name: standing[name] for name in expected} == approx(expected, abs=1e-5)
