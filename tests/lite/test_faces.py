import bz2
import hashlib
import os
import pickle
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageEnhance
from skimage import data

import sics
from sics.io.hub import ModelFiles
from sics.lite import faces
from sics.lite.checks import BoxedSubject
from sics.lite.faces import MODELS_VARIABLE, FaceCheck, person_prompts, shows_person

needs_models = pytest.mark.skipif(
    not (find_spec("dlib") and os.environ.get(MODELS_VARIABLE)),
    reason=f"dlib is not installed, or {MODELS_VARIABLE} is not set",
)


def subject(image, box=None):
    return BoxedSubject(
        hashlib.sha256(image.tobytes()).hexdigest(), image, box or (0, 0, *image.size)
    )


def face(position, x=50, width=30, confidence=1):
    """The distance between two of these is the difference of their positions."""
    return faces._Face(np.array([x, 50]), width, confidence, np.array([position, 0.0]))


@pytest.fixture
def showing(monkeypatch):
    """Makes subjects whose faces are given, and counts the searches of each."""

    def find(image, scale, angle):
        image.info["searches"] += 1
        return image.info["faces"] if (scale, angle) == image.info["view"] else []

    def make(*shown, box=(0, 0, 100, 100), view=(1, 0)):
        image = Image.new("RGB", (100, 100))
        image.info |= {"faces": shown, "searches": 0, "view": view}
        return BoxedSubject(repr(shown), image, box)

    monkeypatch.setattr(faces, "_face_models", lambda: SimpleNamespace(find=find))
    return make


def test_the_ceiling_falls_smoothly_and_is_under_three_for_another_face(showing):
    check, reference = FaceCheck(), showing(face(0))
    findings = [check([reference], showing(face(d))) for d in np.linspace(0, 1.2, 121)]
    steps = np.diff([finding.ceiling for finding in findings])
    assert findings[0] == (1, "The face matches the reference's.") and findings[-1].ceiling < 0.2
    assert steps.max() <= 0 and steps.min() > -0.05
    assert all((f.ceiling < 0.6) == ("another face" in f.sentence) for f in findings)


def test_the_best_face_of_any_view_is_compared_with_every_reference(showing):
    references = [showing(), showing(face(0)), showing(face(2))]
    crowd = showing(face(1, width=60), face(2.1, x=90), box=(0, 0, 60, 100), view=(2, 0))
    assert FaceCheck()(references, crowd).ceiling == 1
    assert "another face" in FaceCheck()(references[:2], crowd).sentence


def test_the_references_face_is_the_largest_in_its_box_or_else_at_its_edge(showing):
    people = (face(0, x=10, width=10), face(1, x=30, width=20), face(2, x=45, width=40))
    check = FaceCheck()
    for box, position in [((0, 0, 40, 100), 1), ((0, 0, 15, 100), 0), ((40, 55, 60, 100), 2)]:
        assert check([showing(*people, box=box)], showing(face(position))).ceiling == 1


def test_an_output_without_a_face_is_under_three(showing):
    finding = FaceCheck()([showing(face(0))], showing())
    assert finding.ceiling < 0.6 and "No usable face" in finding.sentence


def test_a_doubtful_detection_counts_only_if_it_is_alike(showing):
    check, references = FaceCheck(), [showing(face(0))]
    assert check(references, showing(face(0.2, confidence=-0.2))).ceiling == 1
    assert check(references, showing(face(0.8, confidence=-0.2))) == check(references, showing())


def test_references_without_a_face_cost_neither_score_nor_time(showing):
    references = [showing(face(0, confidence=-0.2)), showing(face(0, x=90), box=(0, 0, 40, 100))]
    finding = FaceCheck()(references, generated := showing(face(1)))
    assert finding.ceiling == 1 and "No face was compared" in finding.sentence
    assert generated.image.info["searches"] == 0


def test_a_reference_is_searched_once_and_a_match_ends_the_search(showing):
    check, reference = pickle.loads(pickle.dumps(FaceCheck())), showing(face(0))
    for generated in (showing(face(0.1)), showing(face(0.2))):
        check([reference], generated)
        assert generated.image.info["searches"] == reference.image.info["searches"] == 1


@pytest.mark.parametrize(
    ("folder", "dlib", "file", "problem"),
    [
        (False, object(), None, "is not set"),
        (True, None, None, "dlib cannot be imported"),
        (True, object(), None, "has no shape_predictor_5"),
        (True, object(), faces._LANDMARKS, "SHA-256 differs"),
        (True, object(), f"{faces._LANDMARKS}.bz2", "cannot be read"),
    ],
)
def test_without_the_models_the_error_says_how_to_get_them(
    folder, dlib, file, problem, tmp_path, monkeypatch
):
    monkeypatch.setenv(MODELS_VARIABLE, str(tmp_path) if folder else "")
    monkeypatch.setitem(sys.modules, "dlib", dlib)
    if file:
        (tmp_path / file).write_text("<html>")
    blank = subject(Image.new("RGB", (8, 8)))
    with pytest.raises(sics.PairError, match=problem) as raised:
        FaceCheck()([blank], blank)
    wanted = ['pip install "sics-judge[faces]"', MODELS_VARIABLE, "davisking/dlib-models"]
    assert all(words in str(raised.value) for words in [*wanted, *faces._SHA256])


def test_a_model_is_read_as_downloaded_or_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(faces, "_SHA256", dict.fromkeys("ab", hashlib.sha256(b"model").hexdigest()))
    (tmp_path / "a").write_bytes(b"model")
    (tmp_path / "b.bz2").write_bytes(bz2.compress(b"model"))
    assert faces._read_model(tmp_path, "a") == faces._read_model(tmp_path, "b") == b"model"


@pytest.fixture(scope="module")
def astronaut():
    return Image.fromarray(data.astronaut()).crop((100, 0, 356, 256))


@needs_models
@pytest.mark.slow
def test_dlib_matches_a_small_a_tilted_and_a_tightly_cropped_face(astronaut):
    scene = Image.fromarray(data.coffee())
    scene.paste(astronaut.reduce(2), (20, 250))
    images = [scene, astronaut.rotate(60), astronaut.crop((75, 70, 175, 180))]
    images += [ImageEnhance.Color(astronaut).enhance(0), Image.fromarray(data.coffee())]
    images += [Image.new("RGB", (1, 1))]
    check, references = FaceCheck(), [subject(astronaut)]
    with ThreadPoolExecutor(3) as pool:
        findings = list(pool.map(lambda image: check(references, subject(image)), images))
    assert [finding.ceiling for finding in findings] == [1, 1, 1, 1, 0.3, 0.3]


@needs_models
@pytest.mark.slow
@pytest.mark.parametrize("view", [(1, 0), (2, 0), (1, 45), (1, -45)])
def test_every_view_gives_positions_in_the_image(astronaut, view):
    scene = Image.new("RGB", (500, 300))
    scene.paste(astronaut.rotate(-view[1], center=(123, 120)), (240, 0))
    found = max(faces._face_models().find(scene, *view), key=lambda face: face.confidence)
    assert found.centre == pytest.approx((363, 120), abs=15) and 70 < found.width < 120


def test_a_subject_is_a_person_if_its_nearest_prompt_is_one():
    prompts = np.eye(4).reshape(2, 2, 4)
    assert shows_person(np.array([0, 0.8, 0.6, 0]), prompts)
    assert not shows_person(np.array([0.5, 0.5, 0, 0.7]), prompts)


@pytest.mark.slow
def test_prompts_need_a_text_tower_and_a_tokenizer(tmp_path):
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(0)
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    tower |= {"num_hidden_layers": 1}
    config = hf.SiglipConfig(text_config=tower, vision_config=tower)
    files = ModelFiles("tiny", None, tmp_path)
    hf.SiglipModel(config).save_pretrained(tmp_path)
    hf.SiglipImageProcessor().save_pretrained(tmp_path)
    assert person_prompts(files) is None

    words = Tokenizer(models.WordLevel({"?": 0, "pad": 1, "person": 2, "dog": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    hf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad").save_pretrained(tmp_path)
    prompts = person_prompts(files)
    assert prompts.shape[::2] == (2, 8) and not np.allclose(prompts[0, 0], prompts[1, 0])
    ids = words.encode("a photo of a person.").ids
    model = hf.SiglipTextModel.from_pretrained(tmp_path)
    stock = model(torch.tensor([ids + [1] * (64 - len(ids))])).pooler_output[0].detach().numpy()
    assert prompts[0, 0] == pytest.approx(stock / np.linalg.norm(stock), abs=1e-4)

    hf.SiglipVisionModel(config.vision_config).save_pretrained(tmp_path)
    assert person_prompts(files) is None


def test_the_benchmark_blends_faces_and_counts_errors_by_group(tmp_path):
    class Corners(sics.Judge):
        """It sees the background, and not the face."""

        def judge_pair(self, pair, explain):
            reference, generated = (image.getpixel((0, 0)) for image in pair.images)
            return float(reference == generated)

    for colour in ("red", "blue"):
        Image.new("RGB", (64, 64), colour).save(tmp_path / f"{colour}.png")
    pairs = [
        sics.Pair(
            id=colour,
            reference=tmp_path / "red.png",
            generated=tmp_path / f"{colour}.png",
            ratings=[{"rater": "folder", "score": score, "source": "constructed"}],
            group="one",
        )
        for colour, score in [("red", 5), ("blue", 0)]
    ]
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/bench_faces.py")
    trials = script["make_trials"](pairs)
    assert trials[-1].generated.getpixel((32, 35)) == (0, 0, 255)
    assert script["report"](Corners(), trials).splitlines()[1] == (
        "  one: another person passes 0 of 1 (0%), a blended face passes 1 of 1 (100%), "
        "the own photo fails 0 of 1 (0%)"
    )
