"""Each family's published processor settings, which the tiny models do not have."""

import json
import shutil
from dataclasses import replace

import pytest
from transformers import AutoProcessor

from sics.recipe import load_recipe
from sics.rubric import DEFAULT_MAX_PIXELS, load_rubric
from sics.vlm.loading import load_inputs
from sics.vlm.model_spec import resolve_base
from tests.helpers import picture

SMOL_VISION = {"image_size": 512, "patch_size": 16}
# The image processor's settings, the processor's, and the most tokens for 512 × 512 pixels.
PUBLISHED = {
    "qwen": ({"min_pixels": 3136, "max_pixels": 12845056}, {}, 334),
    "qwen3": ({"size": {"shortest_edge": 65536, "longest_edge": 16777216}}, {}, 256),
    "smolvlm": (
        {"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}
        | {"do_image_splitting": True},
        {"image_seq_len": 64},
        67,
    ),
    "internvl": (
        {"size": {"height": 448, "width": 448}, "min_patches": 1, "max_patches": 12},
        {"image_seq_length": 256},
        258,
    ),
    "gemma3": ({"size": {"height": 896, "width": 896}}, {"image_seq_length": 256}, 262),
}


def update(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def published(request, tmp_path):
    def make(family, max_pixels=DEFAULT_MAX_PIXELS):
        folder = shutil.copytree(request.getfixturevalue(family), tmp_path / str(max_pixels))
        images, own, _ = PUBLISHED[family]
        update(folder / "processor_config.json", lambda c: c["image_processor"].update(images))
        update(folder / "processor_config.json", lambda c: c.update(own))
        if family == "smolvlm":
            update(folder / "config.json", lambda c: c["vision_config"].update(SMOL_VISION))
            update(folder / "config.json", lambda c: c.update(scale_factor=4))
        recipe = load_recipe("qwen2.5-vl-7b", {"model": str(folder), "max_pixels": max_pixels})
        return resolve_base(recipe, load_rubric())

    return make


def tokens(inputs, size):
    image = picture(1, size)
    if inputs.family.fast:
        return inputs.prepare(image)["input_ids"].shape[1]
    text = inputs.prompt_text([{"role": "user", "content": [{"type": "image"}]}])
    return inputs.length((text, [inputs.encode(None, image)])) - len(inputs._tokenise(text)) + 1


@pytest.mark.parametrize("family", PUBLISHED)
def test_an_image_of_any_shape_stays_within_the_budget(family, published):
    inputs = load_inputs(published(family))
    counts = [tokens(inputs, size) for size in [(512, 512), (591, 443), (443, 591), (1024, 256)]]
    assert 0.75 * PUBLISHED[family][2] < max(counts) <= inputs.max_image_tokens
    assert inputs.max_image_tokens <= PUBLISHED[family][2]


def test_a_larger_budget_allows_tiles(published):
    assert tokens(load_inputs(published("internvl", 1024**2)), (1024, 1024)) == 5 * 256 + 2


def test_a_judge_that_was_trained_on_tiles_keeps_them(published):
    source = replace(published("internvl"), trained=True)
    assert AutoProcessor.from_pretrained(source.processor).image_processor.max_patches == 12
    assert tokens(load_inputs(source), (591, 443)) == 3330
