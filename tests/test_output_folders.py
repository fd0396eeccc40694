from pathlib import Path

import pytest
from PIL import Image

from sics import InputError, PairError
from sics.output_folders import SubjectMatcher, name_folders, read_outputs, read_references, step_of
from tests.helpers import textured

SUBJECTS = ["cat", "dog", "dog2", "backpack", "backpack_dog", "Red Car"]


def read(folder, names, pattern=None, subjects=SUBJECTS, **options):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return read_outputs(folder, dict.fromkeys(subjects, ()), pattern, **options)


@pytest.mark.parametrize(
    ("path", "subject"),
    [
        ("0000_cat_on_the_beach_seed42.png", "cat"),
        ("cat/checkpoint-1500/image_0.png", "cat"),
        ("a photo of DOG2, 4k.png", "dog2"),
        ("3-backpack-dog-1.png", "backpack_dog"),
        ("lora_red_car/0.png", "Red Car"),
        ("cat/a cat and a dog.png", "cat"),
        ("dog_in_a_backpack.png", "dog"),
    ],
)
def test_a_subject_is_found_anywhere_as_whole_words(path, subject):
    assert SubjectMatcher(SUBJECTS)(Path(path)) == subject


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("dog3_0.png", "no subject"),
        ("concatenate.png", "no subject"),
        ("cat_and_dog.png", "cat and dog"),
        ("07_dog_beside_the_cat.png", "dog and cat"),
    ],
)
def test_a_path_with_no_subject_or_several_is_refused(path, cause):
    with pytest.raises(PairError, match=cause):
        SubjectMatcher(SUBJECTS)(Path(path))


def test_the_only_subject_needs_no_name_and_an_outer_folder_can_give_one():
    assert SubjectMatcher(["dog"])(Path("ComfyUI_00001_.png")) == "dog"
    assert SubjectMatcher(SUBJECTS)(Path("ComfyUI_00001_.png"), ["runs", "cat"]) == "cat"


@pytest.mark.parametrize(
    ("names", "split", "models"),
    [
        (["cat/checkpoint-500/0.png", "cat/final/0.png"], False, ["checkpoint-500", "final"]),
        (["cat_step100_0.png", "cat_step200_0.png"], False, ["step100", "step200"]),
        (
            ["cat_e000001_00_20260102030405.png", "cat_e000002_00_20260102040506.png"],
            False,
            ["epoch000001", "epoch000002"],
        ),
        (
            ["cat/1767000000001__000000250_0.png", "cat/1767000099999__000000500_0.png"],
            False,
            ["step000000250", "step000000500"],
        ),
        (["cat_steps30_0.png", "cat_steps30_1.png"], False, ["", ""]),
        (["cat/beach/0.png", "cat/snow/0.png"], False, ["", ""]),
        (["flux/cat/0.png", "sdxl/cat/0.png"], True, ["flux", "sdxl"]),
        (["a/step-1/cat_0.png", "b/step-1/cat_0.png"], True, ["a/step-1", "b/step-1"]),
        (["base/dog/0.png", "dog-lora/dog/0.png"], True, ["base", "dog-lora"]),
        (["dog-lora-r4/0.png", "dog-lora-r8/0.png"], True, ["dog-lora-r4", "dog-lora-r8"]),
        (["cat_on_the_beach/0.png", "cat_swimming/0.png"], True, ["", ""]),
        (  # musubi-tuner, with no output name
            ["cat/000250_00_20260102030405_7_000.png", "cat/000500_00_20260102040506_7_000.png"],
            False,
            ["step000250", "step000500"],
        ),
        (  # two runs of kohya's scripts in one folder
            ["cat/r4_000250_00_20260102030405.png", "cat/r8_000250_00_20260102040506.png"],
            False,
            ["r4", "r8"],
        ),
        (  # SimpleTuner
            ["cat/step_0_beach_0_64x64.png", "cat/step_50_beach_0_64x64.png"],
            False,
            ["step_0", "step_50"],
        ),
        (["cat/image_0.png", "cat/image_1.png"], True, ["", ""]),  # diffusers
    ],
)
def test_steps_and_first_folders_tell_models_apart(names, split, models, tmp_path):
    files = read(tmp_path, names, split=split).files
    assert [file.model for file in files] == models
    assert len({file.case for file in files}) == (1 if all(models) else 2)


def test_a_pattern_covers_other_names(tmp_path):
    names = ["flux/imgdog2v000500.png", "flux/imgdogv001000.png", "flux/other.png"]
    found = read(tmp_path, names, "{model}/img{subject}v{step}.png")
    assert [file[1:3] for file in found.files] == [
        ("dog2", "flux/step-500"),
        ("dog", "flux/step-1000"),
    ]
    assert [path.name for path in found.unmatched] == ["other.png"]
    for pattern in "*.png", "{name}", "{step}{step}":
        with pytest.raises(InputError, match="--pattern"):
            read(tmp_path, names, pattern)


def test_step_numbers_and_the_names_of_folders():
    names = ["lora/checkpoint-1500", "run_800_steps", "a/250", "sd3", "footsteps2"]
    assert list(map(step_of, names)) == [("lora", 1500), ("run", 800), ("a", 250), None, None]
    assert name_folders([Path("/a/samples"), Path("/b/samples")]) == ["a/samples", "b/samples"]


def test_a_model_that_is_named_after_one_of_its_subjects_stays_whole(tmp_path):
    names = [f"{model}/{subject}/0.png" for model in ("base", "dog-lora") for subject in SUBJECTS]
    found = [(file.model, file.subject) for file in read(tmp_path / "a", names).files]
    assert sorted(found) == sorted(tuple(name.split("/")[:2]) for name in names)
    each = [f"{subject}_{model}/0.png" for model in ("lora", "full") for subject in ("cat", "dog")]
    assert {file.model for file in read(tmp_path / "b", each).files} == {"lora", "full"}


def test_onetrainer_has_a_folder_per_prompt_and_the_step_in_the_name(tmp_path):
    folders = ["0 - on a table", "1 - swimming", "1 - swimming - no-ema"]
    folders.append("2 - a photo of it under a very large"[:36])
    names = [
        f"{folder}/2025-03-0{epoch}_10-15-00-training-sample-{epoch}00-{epoch}-0.jpg"
        for folder in folders
        for epoch in (1, 4)
    ]
    files = read(tmp_path, names, subjects=["teapot"]).files
    assert {file.model for file in files} == {
        *("step100", "step400", "no-ema/step100", "no-ema/step400")
    }
    assert len({file.case for file in files}) == 3
    assert {file.prompt for file in files} == {
        *("on a table", "swimming", "a photo of it under a very")
    }


@pytest.mark.parametrize(
    ("names", "prompts"),
    [
        (["0000_cat_on_the_beach_seed42.png"], ["cat on the beach"]),
        (["cat/riding a bike/0.png", "cat/swimming/0.png"], ["riding a bike", "swimming"]),
        (["cat/ComfyUI_00001_.png", "cat/final_best.png"], [None, None]),
        (["lora_with_prior/cat_0.png", "lora_on_flux/cat_0.png"], [None, None]),
    ],
)
def test_only_a_phrase_in_a_name_is_a_prompt(names, prompts, tmp_path):
    assert [file.prompt for file in read(tmp_path, names).files] == prompts


def test_masks_and_control_images_are_not_photos(tmp_path):
    (mask := Image.new("L", (64, 64))).paste(255, (16, 16, 48, 48))
    photos = ["dog/00.jpg", "mask/00.jpg", "dog/with_mask.jpg"]
    aids = ["dog/00-condlabel.png", "dog/_controls/00.depth.jpg"]
    masks = ["dog/00-masklabel.png", "dog/00_mask.png", "dog/masks/00.png"]
    for name in *photos, *aids, *masks:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (mask if name in masks else textured(1)).save(tmp_path / name)
    found = read_references(tmp_path)
    assert {path for paths in found.values() for path in paths} == {tmp_path / n for n in photos}
