from random import Random

import numpy as np
import pytest
from PIL import Image

from sics import InputError
from sics.data_prep.sft.build import build_dataset
from sics.data_prep.synthetic.from_photos import synthesise
from sics.images import augmentations
from tests.helpers import picture

NAMES = ("dog", "dog2", "cat", "vase")


def cutout(seed):
    mask = Image.new("L", (120, 120))
    mask.paste(255, (40, 40, 80, 80))
    noise = np.random.default_rng(seed).integers(256, size=(120, 120, 3), dtype=np.uint8)
    return augmentations.Cutout(Image.fromarray(noise), mask)


def changed(image, photo):
    """The share of the subject's pixels that differ, and of those along the photo's top."""
    differs = (np.asarray(image) != np.asarray(photo.image)).any(-1)
    return differs[40:80, 40:80].mean(), differs[:5].mean()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "edit", [augmentations.recolour, augmentations.change_detail, augmentations.reshape]
)
def test_an_edit_changes_the_subject_and_leaves_the_scene(edit, seed):
    subject, scene = changed(edit(cutout(0), Random(seed))[0], cutout(0))
    assert subject > 0.05 and scene < 0.01


def test_a_new_background_changes_the_scene_and_leaves_the_subject():
    photo, host = cutout(0), cutout(1)
    for image in (
        augmentations.in_scene_of(photo, host),
        augmentations.on_plain_ground(photo, Random(0)),
    ):
        assert changed(image, photo) == (0, 1)
    assert changed(augmentations.in_scene_of(photo, host), host) == (1, 0)


@pytest.fixture
def photos(dinov2, tmp_path):
    for seed, name in enumerate(NAMES):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in (0, 1):
            picture(10 * seed + number).save(tmp_path / "photos" / name / f"{number}.jpg")
    return tmp_path / "photos"


@pytest.mark.slow
def test_a_derived_image_stays_on_its_subjects_side(photos, tmp_path):
    pairs = synthesise(photos, tmp_path / "out")
    kinds = {(p.others["kind"], p.ratings[0].score, p.ratings[0].source) for p in pairs}
    assert len(kinds) == 7 and ("background", 5, "constructed") in kinds
    kin = {(p.subject, *p.other_subjects) for p in pairs if p.others["kind"] == "same class"}
    assert kin == {("dog", "dog2"), ("dog2", "dog")}

    info = build_dataset(tmp_path / "out/pairs.jsonl", tmp_path / "data", validation_share=0.25)
    (held_out,) = info.splits["validation"].subjects
    crossing = [
        p.id for p in pairs if p.other_subjects and held_out in (p.subject, *p.other_subjects)
    ]
    assert crossing and list(info.dropped.values()) == [crossing]


@pytest.mark.slow
def test_classes_come_from_a_file_and_a_seed_repeats_the_images(photos, tmp_path):
    (classes := tmp_path / "classes.csv").write_text("Subject;Class\nCat;pet\ndog; pet\n")
    first, again = (
        synthesise(photos, tmp_path / out, subjects=["cat", "dog"], classes=classes) for out in "ab"
    )
    assert "other class" not in {pair.others["kind"] for pair in first}
    assert [p.generated.read_bytes() for p in first] == [p.generated.read_bytes() for p in again]
    with pytest.raises(InputError, match="lacks dog2, vase"):
        synthesise(photos, tmp_path / "c", classes=classes)


def test_a_photo_list_gives_the_subjects_their_classes_and_other_columns(photos, tmp_path):
    rows = [f"{a}/0.jpg,pets/one,pet,home\n" for a in ("dog", "dog2")] + ["cat/0.jpg,two,pet,"]
    (path := photos / "list.csv").write_text("image,subject,class,set\n" + "".join(rows))
    pairs = synthesise(path, photos / "out")
    assert len({pair.generated for pair in pairs}) == len(pairs)
    assert {(p.subject, p.others.get("set")) for p in pairs} == {
        ("pets/one", "home"),
        ("two", None),
    }
    negatives = {(p.others["kind"], p.mean_rating) for p in pairs if p.other_subjects}
    assert negatives == {("same class", 2)}
    assert [p.mean_rating for p in pairs if p.others["kind"] == "photo"] == [5, 5]
