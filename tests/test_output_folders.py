from pathlib import Path

import pytest

from sics import InputError, PairError
from sics.output_folders import SubjectMatcher, name_folders, read_outputs, step_of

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
