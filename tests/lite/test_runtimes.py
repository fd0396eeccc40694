"""The int8 runtime of a lite judge, against transformers."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from pytest import approx

import sics
from sics.io.hub import fetch_model
from sics.lite import onnx_backend
from sics.lite.backbone import AttentionPooling, BackboneSpec
from sics.lite.features import choose_runtime, unit
from sics.lite.onnx_backend import OnnxBackbone
from sics.lite.torch_backend import TorchBackbone
from sics.runtime.devices import Runtime
from tests import helpers
from tests.helpers import picture, textured


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.setenv("SICS_CACHE", str(tmp_path))
    return tmp_path / "models"


@pytest.mark.parametrize("arithmetic", ["fp32", "int8", "rotated int8"])
@pytest.mark.parametrize(("family", "side"), [("siglip", None), ("dinov2", 12)])
def test_the_converted_graph_gives_the_tokens_of_transformers(family, side, arithmetic, request):
    spec = BackboneSpec.read(fetch_model(str(request.getfixturevalue(family))), family, side)
    images = [picture(1, spec.size)]
    (fast,), (exact,) = OnnxBackbone(spec, arithmetic)(images), TorchBackbone(spec, "cpu")(images)
    assert (unit(fast.patches) * unit(exact.patches)).sum(1).min() > (
        0.99999 if arithmetic == "fp32" else 0.995
    )
    if family == "dinov2":
        assert fast.attention == approx(exact.attention, rel=0.01)


def test_pooling_without_a_prior_is_that_of_transformers(siglip):
    model = transformers.SiglipVisionModel.from_pretrained(siglip)
    with torch.no_grad():
        output = model(torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0)))
    pool = AttentionPooling(BackboneSpec.read(fetch_model(str(siglip)), "siglip"))
    pooled = pool(output.last_hidden_state[0].numpy(), np.ones(16))
    assert pooled == approx(output.pooler_output[0].numpy(), abs=1e-4)


def test_a_score_does_not_depend_on_its_batch(siglip):
    pairs = [(picture(seed % 2), picture(seed + 5)) for seed in range(5)]
    alone = [sics.load_judge("lite").score(*pair) for pair in pairs[1::2]]
    assert sics.load_judge("lite").score_batch(pairs)[1::2] == alone


def test_each_version_and_precision_has_its_own_verdicts_in_the_cache(siglip):
    judges = [("lite", "auto"), ("lite@3", "int8"), ("lite", "fp32"), ("lite@1", "auto")]
    default, int8, fp32, first = (sics.load_judge(n, precision=p) for n, p in judges)
    assert (default.name, first.name) == ("lite@3", "lite@1")
    assert default.identity == int8.identity not in (fp32.identity, first.identity)
    with pytest.raises(sics.InputError, match="This release has lite, lite@1, lite@2"):
        sics.load_judge("lite@9")


def test_a_gpu_runs_in_fp32_unless_int8_is_asked_for(monkeypatch):
    monkeypatch.setattr("sics.lite.features.may_have_gpu", lambda: True)
    monkeypatch.setattr(Runtime, "resolve", lambda self: Runtime(self.device or "cuda", "bf16"))
    assert choose_runtime(Runtime()) == Runtime("cuda", "fp32")
    assert choose_runtime(Runtime(precision="int8")) == Runtime("cpu", "int8")


def test_a_model_is_converted_once_and_again_if_its_file_is_damaged(dinov2, models, monkeypatch):
    spec, conversions = BackboneSpec.read(fetch_model(str(dinov2)), "dinov2", 4), []
    convert = onnx_backend._convert
    monkeypatch.setattr(onnx_backend, "_convert", lambda *a: conversions.append(a) or convert(*a))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(OnnxBackbone, [spec] * 4, ["int8"] * 4))
    (file,) = models.glob("*.onnx")
    assert len(conversions) == 1
    for damaged in file.read_bytes()[:999], b"":
        file.write_bytes(damaged)
        assert len(OnnxBackbone(spec, "int8")([picture(1, spec.size)])[0].patches) == 16
    assert len(conversions) == 3


@pytest.mark.slow
def test_after_fetch_a_verdict_imports_neither_torch_nor_the_converter(siglip, models):
    assert helpers.sics("fetch", "lite").returncode == 0
    assert len(list(models.glob("*.onnx"))) == 2
    program = """
import sys, numpy, sics
image = numpy.zeros((9, 9, 3), "uint8")
assert sics.load_judge("lite", device="cpu").score(image, image, explain=True).picture
assert not {"torch", "transformers", "onnx"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "converted models" in helpers.sics("cache", "clear").stdout and not models.exists()


def test_a_gpus_batched_matching_gives_the_same_scores(siglip):
    judge = sics.load_judge("lite")
    pairs = [([textured(0), textured(1)], textured(2)), (textured(3), textured(4))]
    expected = [verdict.score for verdict in judge.score_batch(pairs)]
    judge._scorer._device = "cpu:0"  # it takes the path of any other device
    assert [v.score for v in judge.score_batch(pairs)] == pytest.approx(expected, abs=1e-4)
