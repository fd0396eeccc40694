import shutil
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from safetensors.torch import save, save_file

from sics import load_judge
from sics.io.cache import features_folder
from sics.judge_folder import read_judge_info
from sics.runtime.ranks import Ranks
from sics.train.data.dataset import read_training_data
from sics.train.data.feature_cache import FeatureCache, VisionFeatureCache
from sics.vlm.loading import load_inputs
from sics.vlm.model_spec import resolve_model
from sics.vlm.processing import EncodedImage
from tests.helpers import losses

DAMAGES = [
    lambda content: b"",
    lambda content: content[:-1],
    lambda content: bytes(len(content)),
    lambda content: content[:-64] + b"\xff" * 64,
    lambda content: save({"other": torch.zeros(1)}),
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SICS_CACHE", str(tmp_path))


def test_corrupt_entries_are_computed_again(qwen, data, caplog):
    source, examples = resolve_model(str(qwen)), read_training_data(data, Ranks())

    def fill():
        VisionFeatureCache(source, load_inputs(source), torch.float32).fill(examples, Ranks())
        return {path: path.read_bytes() for path in features_folder().glob("*/*.safetensors")}

    sound = fill()
    for path, damage in zip(sound, DAMAGES, strict=False):
        path.write_bytes(damage(sound[path]))
    assert fill() == sound
    assert sum("is corrupt" in message for message in caplog.messages) == len(DAMAGES)


def test_bf16_entries_and_entries_without_a_checksum_are_sound():
    cache, empty = FeatureCache("model", EncodedImage), torch.zeros((0, 3), dtype=torch.long)
    cache["new"] = image = EncodedImage(torch.ones(2, 4).bfloat16(), torch.arange(2), empty)
    save_file(vars(image), features_folder() / "model/old.safetensors")
    assert "new" in cache and "old" in cache and "absent" not in cache


@pytest.mark.slow
def test_an_int8_encoding_is_kept_apart_and_matches_int8_scoring(train, data, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    exact, judge = train(), train(int8_encoder=True)
    assert losses(exact) != losses(judge) == pytest.approx(losses(exact), abs=0.1)
    items = read_training_data(data, Ranks()).validation
    verdicts = load_judge(judge, precision="int8").score_batch(item.images for item in items)
    errors = [abs(v.score - item.reply.score) for v, item in zip(verdicts, items, strict=True)]
    assert fmean(errors) == pytest.approx(read_judge_info(judge).training.validation.mae, abs=1e-5)


@pytest.mark.slow
def test_smolvlm_scores_in_the_int8_that_it_learned_on(train, smolvlm, data, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    judge = train(model=str(smolvlm), int8_encoder=True)
    info, items = read_judge_info(judge), read_training_data(data, Ranks()).validation

    def scores(folder, **options):
        verdicts = load_judge(folder, **options).score_batch(item.images for item in items)
        return [verdict.score for verdict in verdicts]

    own, exact = scores(judge), scores(judge, precision="fp32")
    errors = [abs(score - item.reply.score) for score, item in zip(own, items, strict=True)]
    assert fmean(errors) == pytest.approx(info.training.validation.mae, abs=1e-5)
    assert exact != own == pytest.approx(exact, abs=0.05)
    earlier = shutil.copytree(judge, tmp_path / "earlier")
    (earlier / "judge.json").write_text(info.model_dump_json(exclude={"rotated_int8"}))
    assert scores(earlier) == exact and scores(earlier, precision="int8") not in (own, exact)


@pytest.mark.slow
def test_training_encodes_with_its_own_model_and_gets_the_same_features(train, data, monkeypatch):
    def stored():
        return {path: path.read_bytes() for path in features_folder().glob("*/*.safetensors")}

    with monkeypatch.context() as patch:
        patch.setattr(VisionFeatureCache, "_load_encoder", None)
        judge = train(group_size=2)
    own = stored()
    shutil.rmtree(features_folder())
    source = resolve_model(str(judge))
    features = VisionFeatureCache(replace(source, adapter=None), load_inputs(source), torch.float32)
    features.fill(read_training_data(data, Ranks()), Ranks())
    assert own and stored() == own
