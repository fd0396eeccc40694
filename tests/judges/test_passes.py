"""The batched path that image encoders take on a GPU, run on the CPU."""

import pytest
import torch

import sics
from sics.runtime import batches
from tests.helpers import picture, textured


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda: monkeypatch.setattr(batches, "pass_size", lambda device: 4)


@pytest.fixture
def rows_per_pass():
    """Each of these encoders has one convolution, which embeds the patches."""
    rows = []

    def record(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            rows.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        yield rows


@pytest.mark.parametrize(("name", "encoders"), [("dinov2", 1), ("lite@1", 2), ("lite@2", 2)])
def test_images_share_passes_and_no_score_depends_on_its_batch(
    name, encoders, siglip, as_on_a_gpu, rows_per_pass
):
    def scores(pairs):
        judge = sics.load_judge(name, precision="fp32")
        return [verdict.score for verdict in judge.score_batch(pairs)]

    pairs = [(textured(0), textured(seed)) for seed in range(1, 5)]
    pairs.append(([textured(5), textured(1)], textured(6)))
    one_by_one = scores(pairs)
    assert rows_per_pass == [1] * 7 * encoders and len(set(one_by_one)) == len(pairs)
    rows_per_pass.clear()
    as_on_a_gpu()
    together = scores(pairs)
    assert rows_per_pass == [4] * 2 * encoders
    assert together == pytest.approx(one_by_one, abs=1e-3)
    assert scores(pairs[3:4]) == pytest.approx(together[3:4], abs=1e-6)
    assert set(rows_per_pass) == {4}


def test_a_thin_image_fails_only_its_own_pair(dinov2):
    judge, good = sics.load_judge("dinov2"), (picture(1), picture(2))
    thin, verdict = judge.score_batch([(picture(3), picture(4, (402, 2))), good])
    assert "times as long" in thin.error and verdict == sics.load_judge("dinov2").score(*good)


def test_inputs_of_several_shapes_keep_their_order(as_on_a_gpu):
    as_on_a_gpu()
    inputs = [{"row": torch.full((1, 1 + index % 2), index)} for index in range(11)]
    results = batches.in_passes(lambda row: row[:, 0].tolist(), inputs, torch.device("cpu"))
    assert results == list(range(11))


def test_only_a_gpu_takes_several_images_per_pass():
    assert batches.pass_size(torch.device("cpu")) == 1 < batches.pass_size(torch.device("cuda"))
