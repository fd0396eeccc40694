"""Stored version 1 lite judges score, and no new ones are trained."""

import io
import tarfile
from base64 import b64decode
from pathlib import Path

import pytest
from huggingface_hub import constants
from PIL import Image

import sics
from sics.lite.config import read_lite_info
from tests.helpers import picture
from tests.released.write_files import LITE


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "released/files-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return Path("student")


def test_training_version_1_is_refused():
    with pytest.raises(sics.InputError, match="Leave out version=1"):
        sics.load_lite_config({"version": 1})


def test_it_draws_matched_parts_greener(stored):
    judge, tints = sics.load_judge(stored), []
    for generated in picture(1), picture(2):
        url = judge.score(picture(1), generated, explain=True).picture
        drawn = Image.open(io.BytesIO(b64decode(url.partition(",")[2]))).crop((0, 0, 224, 224))
        red, green, _ = drawn.resize((1, 1)).getpixel((0, 0))
        tints.append(green - red)
    assert tints[0] > tints[1] + 20


@pytest.mark.slow
def test_its_folder_gets_a_later_version_only_on_request(stored):
    settings = LITE | {"output_dir": stored, "edited_photos": 0}
    sics.train_lite(sics.load_lite_config(settings))
    with pytest.raises(sics.InputError, match="add --overwrite"):
        sics.train_lite(sics.load_lite_config(settings | {"version": 2}))
    assert read_lite_info(stored).version == 1
    sics.train_lite(sics.load_lite_config(settings), overwrite=True)
    assert read_lite_info(stored).version == 3
