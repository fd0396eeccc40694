"""A second round of labels, trained on top of a judge."""

import pytest

import sics
from sics.judge_folder import read_judge_info
from sics.train.export import export_judge
from sics.train.job import StartingJudge
from tests.helpers import adapter_distance, losses, pair_rows, write_rows


@pytest.fixture(scope="module")
def more_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("more")
    sics.build_dataset(write_rows(folder / "p.jsonl", pair_rows(folder, first=20)), folder / "data")
    return folder / "data"


def test_training_starts_from_the_judges_weights_and_settings(train, explaining_judge, more_data):
    folder = train(init_from=str(explaining_judge), data=more_data, learning_rate=1e-9)
    assert adapter_distance(folder, explaining_judge) < 1e-6
    assert losses(folder)[0] < losses(explaining_judge)[0] / 2
    assert read_judge_info(folder).reply_order == "explanation-first"


@pytest.mark.parametrize("merged", [False, True])
def test_the_overlap_check_knows_both_rounds(train, judge, more_data, pairs_file, merged, tmp_path):
    start = export_judge(judge, tmp_path / "merged") if merged else judge
    folder = train(init_from=str(start), data=more_data)
    old, new = (read_judge_info(each).fingerprints for each in (judge, folder))
    assert set(old.images) < set(new.images) and set(old.subjects) < set(new.subjects)
    second, first = (
        sics.align(pairs_file, tmp_path / name, judges={"j": each}).overlap["j"].pairs
        for name, each in {"second": folder, "first": judge}.items()
    )
    assert second == first and first
    assert set(old.validation.images) < set(new.validation.images)


def test_the_new_judge_keeps_the_old_rubrics(train, suite_judge):
    learned = read_judge_info(train(init_from=str(suite_judge))).learned
    assert {rubric.name for rubric in learned} == {"sics", "both", "alone"}


def test_another_quantization_is_warned_of_with_its_remedy(judge, caplog):
    recipe = sics.load_recipe(
        "qwen2.5-vl-7b-1gpu", {"init_from": str(judge), "quantization": "nf4"}
    )
    assert StartingJudge.find(recipe).adjust(recipe).quantization == "nf4"
    assert "set quantization=null" in caplog.text


def test_what_cannot_continue_is_refused(train, judge, qwen):
    with pytest.raises(sics.InputError, match="lora_rank must be 16"):
        train(init_from=str(judge), lora_rank=8)
    with pytest.raises(sics.InputError, match="needs a judge"):
        train(init_from=str(qwen))
    with pytest.raises(sics.InputError, match="would replace the judge"):
        train(init_from=str(judge), output_dir=judge, overwrite=True)
