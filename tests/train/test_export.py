import json
import shlex
import shutil
from itertools import pairwise

import pytest
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

import sics
from sics.train.export import export_judge
from tests.helpers import sics as command


def probabilities(judge, pairs_file):
    scores = sics.score_pairs(sics.load_judge(judge), sics.read_pairs(pairs_file))
    return [share for row in scores for share in row.probabilities]


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_the_merged_model_scores_as_the_adapter_does(
    family, train, pairs_file, tmp_path, request, any_digit_share
):
    base = request.getfixturevalue(family)
    judge = train(model=str(base))
    merged = export_judge(judge, tmp_path / "merged")
    expected = probabilities(judge, pairs_file)
    assert probabilities(merged, pairs_file) == pytest.approx(expected, abs=1e-4)
    assert probabilities(base, pairs_file) != pytest.approx(expected, abs=1e-2)
    assert not list(merged.glob("adapter*"))
    assert "merged in" in (merged / "README.md").read_text()


def test_plain_transformers_loads_it_and_knows_where_a_reply_ends(judge, tmp_path):
    merged = export_judge(judge, tmp_path, "bf16")
    model, report = AutoModelForImageTextToText.from_pretrained(merged, output_loading_info=True)
    assert model.dtype == torch.bfloat16 and not any(report.values())
    tokenizer = AutoProcessor.from_pretrained(merged).tokenizer
    assert tokenizer.decode(model.generation_config.eos_token_id) == "<|im_end|>"


def test_a_full_folder_and_a_model_with_no_adapter_are_refused(judge, qwen, tmp_path):
    with pytest.raises(sics.InputError, match="also an input"):
        export_judge(judge, judge, overwrite=True)
    with pytest.raises(sics.InputError, match="no adapter to merge"):
        export_judge(qwen, tmp_path)


def test_a_merge_that_rounding_would_change_is_refused(judge, tmp_path, monkeypatch):
    # At this limit, the tiny model's rounding is as large as a small update to a large model.
    monkeypatch.setattr("sics.train.export._MAX_CHANGE", 1e-5)
    result = command("export", judge, "--out", tmp_path / "small", "--precision=bf16")
    assert result.returncode == 2 and "keep the adapter apart" in result.stderr
    assert not list(tmp_path.glob("small/*"))
    result = command("export", judge, "--out", tmp_path / "exact")
    assert result.returncode == 0 and "4 sample pairs by up to 0.000" in result.stderr


def test_a_qlora_judge_is_merged_into_the_weights_that_it_learned_on(train, pairs_file, tmp_path):
    pytest.importorskip("bitsandbytes")
    judge = train(quantization="nf4")
    merged = export_judge(judge, tmp_path / "merged")
    assert probabilities(merged, pairs_file) == pytest.approx(
        probabilities(judge, pairs_file), abs=1e-4
    )
    assert "quantization_config" not in json.loads((merged / "config.json").read_text())
    refused = command("serve", judge, "--engine=vllm", "--dry-run")
    assert refused.returncode == 2 and "sics export" in refused.stderr


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "float32"), ("bf16", "auto")])
def test_vllm_runs_a_merged_judge_as_it_is_stored(precision, dtype, judge, tmp_path):
    merged = export_judge(judge, tmp_path / "merged", precision)
    words = shlex.split(command("serve", merged, "--engine=vllm", "--dry-run").stdout)
    after = dict(pairwise(words))
    assert after["--dtype"] == dtype and "USE_HUB_KERNELS=0" in words
    assert json.loads(after["--hf-overrides"]) == {"head_dtype": "float32"}


def test_a_judge_that_reads_prompts_and_has_dimensions_is_checked(suite_judge, tmp_path):
    result = command("export", suite_judge, "--out", tmp_path / "merged")
    assert result.returncode == 0 and "4 sample pairs" in result.stderr, result.stderr


def test_another_judge_is_replaced_only_on_request_and_leaves_no_weights(judge, tmp_path):
    other = shutil.copytree(judge, tmp_path / "other")
    with pytest.raises(sics.InputError, match="add --overwrite"):
        export_judge(judge, other)
    export_judge(judge, other, overwrite=True)
    assert not list(other.glob("adapter*"))
    export_judge(judge, other, "bf16")  # its own export is free to make again
    assert json.loads((other / "config.json").read_text())["dtype"] == "bfloat16"
