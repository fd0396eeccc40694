import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from sics import Judge, compare_outputs, load_rubric
from sics.eval.bench.compare import overfitting
from sics.eval.bench.compare.overfitting import OverfittingMeter, Scene, resemblance
from sics.eval.bench.compare.ranking import overall, recommend
from sics.lite.backbone import unit
from sics.lite.config import load_lite_config
from tests.eval.bench.runs import coloured, save
from tests.helpers import textured

_RANDOM = np.random.default_rng(0)
_PLACES = np.pad(np.ones((4, 4), bool), 2).ravel()


def scene(subject, background):
    patches = np.where(_PLACES[:, None], subject, background)
    return Scene(patches, _PLACES.astype(float))


def test_a_background_and_a_pose_count_and_the_subject_itself_does_not():
    dog, road, beach = unit(_RANDOM.normal(size=(3, 64, 256)))
    moved, mirrored = dog.copy(), dog.reshape(8, 8, -1)[:, ::-1].reshape(64, -1)
    moved[_PLACES] = np.roll(dog[_PLACES], 5, 0)
    photo = scene(dog, road)
    others = [(moved, beach), (moved, road), (mirrored, beach), (dog, road)]
    assert [resemblance(photo, scene(*both)) for both in others] == [0, 0.5, 0.5, 1]


def test_neither_memorising_nor_ignoring_the_subject_wins():
    good, overfitted, look_alike = (0.75, 0.15, 0.5), (0.82, 0.4, 0.2), (0.45, 0, 0.8)
    for known in 1, np.nan:
        scores = [
            overall(np.array(sp), memorising=memorising, pf=pf * known)
            for sp, memorising, pf in (good, overfitted, look_alike)
        ]
        assert scores == sorted(scores, reverse=True)


class ReadsRed(Judge):
    trained_for = load_rubric()

    def judge_pair(self, pair, explain):
        return pair.generated.getpixel((0, 0))[0] / 20


def compare(folder, **options):
    save(folder / "dog.png", textured(0))
    paths = folder / "dog.png", {"run": folder / "run"}, folder / "out"
    return compare_outputs(*paths, judges={"j": ReadsRed()}, **options)


@pytest.mark.slow
def test_the_recommendation_says_where_overfitting_starts(siglip, tmp_path, monkeypatch):
    def by_green(self, images, references, prompts):
        return [{"memorising": image.getpixel((0, 0))[1] / 100} for image in images]

    monkeypatch.setattr(OverfittingMeter, "_measure", by_green)
    for step, (score, memorised) in enumerate([(1, 0), (4, 0), (3, 0), (5, 3), (5, 4)]):
        for n in range(6):
            coloured(tmp_path / f"run/step{step}/{n}.png", score, memorised)
    text = compare(tmp_path, cache=False).recommendation
    assert text.startswith("Use step1") and text.endswith("Overfitting starts at step3.")
    assert text in (tmp_path / "out/report.html").read_text()
    assert compare(tmp_path, cache=False, allow_copies=True).ranked_by == "sp"
    for step in range(1, 5):
        shutil.rmtree(tmp_path / f"run/step{step}")
    assert compare(tmp_path, cache=False).recommendation.startswith("No model makes good")


@pytest.mark.slow
def test_a_run_that_only_copies_is_called_overfitted(siglip, tmp_path):
    for step in 1, 2:
        (copy := textured(0)).paste((90, 0, 0), (0, 0, 1, 1))
        save(tmp_path / f"run/dog-00000{step}/0.png", copy)
    text = compare(tmp_path).recommendation
    assert "copies of the photos count as 0. Even dog-000001 is overfitted" in text


def test_a_model_without_a_rank_that_scores_higher_stops_the_recommendation(tmp_path):
    for model, score in ("a", 3), ("b", 5):
        coloured(tmp_path / f"run/{model}/0.png", score)
    board = compare(tmp_path, allow_copies=True)
    board.models["b"].rank = None
    assert recommend(board).startswith("No model can be recommended: b scores above a")


def test_an_earlier_leaderboard_among_the_outputs_is_no_model(tmp_path):
    for model in "ab":
        coloured(tmp_path / f"run/{model}/0.png", 3)
    compare(tmp_path, allow_copies=True)
    (tmp_path / "out").rename(tmp_path / "run/board")
    assert any((tmp_path / "run/board/gallery-pictures").iterdir())
    assert [*compare(tmp_path, allow_copies=True).models] == ["a", "b"]


def test_prompts_that_siglip_cannot_read_are_left_out(with_text_tower, tmp_path):
    coloured(tmp_path / "run/0.png", 3).with_suffix(".txt").write_text("海滩上的 sks 狗", "utf-8")
    board = compare(tmp_path, allow_copies=True)
    assert board.models["run"].value("pf") is None
    assert any("SigLIP reads only English" in note for note in board.notes)


@pytest.fixture
def with_text_tower(dinov2, tmp_path, monkeypatch):
    torch.manual_seed(0)
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower |= {"num_hidden_layers": 1}
    model = hf.SiglipModel(hf.SiglipConfig(text_config=tower, vision_config=tower))
    model.save_pretrained(folder := tmp_path / "siglip")
    hf.SiglipImageProcessor().save_pretrained(folder)
    words = Tokenizer(models.WordLevel({"?": 0, "pad": 1, "beach": 2, "snow": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(folder / "tokenizer.json"))
    config = load_lite_config({"encoder": str(folder)})
    monkeypatch.setattr(overfitting, "load_lite_config", lambda: config)
    monkeypatch.setattr(overfitting, "_PROMPT_RANGE", (-1, 1))


@pytest.mark.slow
def test_the_encoders_measure_each_image_once(with_text_tower, tmp_path, monkeypatch):
    for model, trigger in ("plain", ""), ("triggered", "sks"), ("rigid", ""):
        for n, place in enumerate(["beach", "snow", None]):
            (image := textured(1 + n * (model != "rigid"))).paste((80, 0, 0), (0, 0, 2, 2))
            path = save(tmp_path / f"run/{model}/{n}.png", image)
            if place:
                path.with_suffix(".txt").write_text(f"{trigger} {place}")
    board = compare(tmp_path)
    plain, triggered, rigid = (board.models[name] for name in ("plain", "triggered", "rigid"))
    assert plain.value("pf") == triggered.value("pf") != rigid.value("pf")
    assert plain.value("memorising") < rigid.value("memorising")
    assert (plain.n, plain.counts["pf"], plain.counts["overall"]) == (3, 2, 3)
    assert any("No prompt was found for 3 images" in note for note in board.notes)
    monkeypatch.delattr(OverfittingMeter, "_measure")
    assert compare(tmp_path).models == board.models
