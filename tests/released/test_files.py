"""What format 1's release wrote still opens, and gives the same results."""

import shutil
import tarfile
from pathlib import Path

import pytest
from huggingface_hub import constants
from pytest import approx

import sics
from sics.data_prep.sft.build import build_dataset
from sics.eval.alignment.run import align
from sics.lite.config import load_lite_config
from sics.recipe import load_recipe
from sics.scoring.score_files import read_scores
from sics.statistics import correlate
from sics.train.lite.train import train_lite
from sics.train.train import train_judge
from sics.vlm.processing import InputBuilder
from tests.helpers import adapter_distance, losses, read_lines
from tests.released.write_files import LITE, RECIPE

JUDGES = ["vlm", "student", LITE["finder"]]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "files-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def released_scores(name):
    return read_lines(Path("scores", f"{Path(name).name}.jsonl"))


def train(output_dir, **changes):
    return train_judge(load_recipe("smolvlm-cpu", RECIPE | changes | {"output_dir": output_dir}))


@pytest.mark.parametrize("name", JUDGES)
def test_a_judge_gives_its_released_scores(name):
    rows = sics.score_pairs(sics.load_judge(name), "pairs.jsonl", cache=False)
    tolerance = 1e-3 if name == "student" else 2e-5  # a lite judge rounds its features to fp16
    for row, expected in zip(rows, released_scores(name), strict=True):
        assert row.score == approx(expected["score"], abs=tolerance)
        assert row.method == expected["method"]


@pytest.mark.parametrize("name", JUDGES)
def test_the_cache_answers_for_every_pair(name, monkeypatch):
    judge = sics.load_judge(name)
    monkeypatch.setattr(judge, "judge_batch", None)
    rows = sics.score_pairs(judge, "pairs.jsonl")
    assert [row.model_dump(exclude={"copy_score"}) for row in rows] == released_scores(name)
    assert all(row.copy_score is not None for row in rows)


def test_a_scores_file_gives_its_report_and_both_judges_know_their_training_subjects():
    pairs = sics.read_pairs("pairs.jsonl")
    files = {name: Path(f"scores/{name}.jsonl") for name in JUDGES[:2]}
    rows = read_scores(files["vlm"], "vlm", pairs)
    assert [row.model_dump() for row in rows] == released_scores("vlm")
    trained = {name: name for name in files}
    report = align(Path("pairs.jsonl"), Path("report"), scores=files, trained=trained)
    expected = correlate([row.score for row in rows], [pair.mean_rating for pair in pairs])
    assert report.judges["vlm"].kendall == expected.kendall
    seen = {name: (len(it.subjects), it.images) for name, it in report.overlap.items()}
    assert seen == {"vlm": (3, 9), "student": (4, 12)}


def test_the_pairs_build_into_the_same_examples():
    build_dataset(Path("pairs.jsonl"), Path("again"))
    for name in ("train.jsonl", "validation.jsonl", "dataset.json"):
        assert Path("again", name).read_text() == Path("data", name).read_text()


def test_a_finished_judge_counts_as_trained_on_its_examples():
    files = [Path(name, "judge.json") for name in ("vlm", "student")]
    before = [file.stat().st_mtime_ns for file in files]
    train("vlm")
    train_lite(load_lite_config(LITE | {"output_dir": "student"}))
    assert [file.stat().st_mtime_ns for file in files] == before


@pytest.mark.slow
def test_a_checkpoint_resumes_from_the_cached_features_to_the_same_judge(monkeypatch, caplog):
    monkeypatch.setattr(InputBuilder, "encode_prepared", None)
    with caplog.at_level("INFO", "sics"):
        resumed = train("stopped")
    assert "Resuming after step 2" in caplog.text
    assert losses(resumed) == approx(losses(Path("vlm")), abs=1e-4)
    assert adapter_distance(resumed, Path("vlm")) < 1e-3


@pytest.mark.slow
def test_the_examples_train_into_the_same_judge_with_no_cache():
    shutil.rmtree("cache")
    again = train("again", subject_crop=False)  # as in the released recipe
    assert losses(again) == approx(losses(Path("vlm")), abs=1e-4)
