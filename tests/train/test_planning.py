"""What is known and refused before any weights load."""

import re
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import get_peft_model

from sics import InputError
from sics.judge_folder import read_judge_info
from sics.recipe import Recipe, load_recipe
from sics.rubric import load_rubric
from sics.train.data.sampler import BatchPlan, GlobalBatchSampler
from sics.train.dry_run import describe_run
from sics.train.launch import LaunchConfig, read_deepspeed
from sics.train.lora import lora_config
from sics.train.memory import layer_activations
from sics.vlm.loading import load_weights
from sics.vlm.model_spec import resolve_base
from tests.helpers import sics


def facts(text):
    return dict(re.findall(r"^([A-Z][\w ]+): +(.*)$", text, re.MULTILINE))


def gib(recipe, layout, **changes):
    memory = facts(describe_run(load_recipe(recipe, changes), layout, ""))["Memory per GPU"]
    return float(re.match(r"an estimate of ([\d.]+) GiB", memory)[1])


def test_the_dry_run_of_the_7b_needs_no_gpu_no_weights_and_no_network(data, tmp_path):
    words = [f"data={data}", "output_dir=judge", "--processes=8", "--deepspeed=zero2", "--dry-run"]
    result = sics("train", "qwen2.5-vl-7b", *words, cwd=tmp_path)
    plan = facts(result.stdout)
    assert plan["Base parameters"] == "8,292,166,656"
    # Rank 16 times each projection's inputs and outputs, in 28 layers.
    trainable = 28 * 16 * (2 * (3584 + 3584) + 2 * (3584 + 512) + 3 * (3584 + 18944))
    assert (
        plan["Trainable parameters"] == f"{trainable:,}, in 196 adapters (0 on the vision encoder)"
    )
    assert plan["Global batch"] == "256 = 8 processes × 4 per forward pass × 8 accumulation steps"
    assert re.search("torchrun --nproc-per-node=8 .*=127.0.0.1 .*zero2", plan["Launch command"])
    assert plan["Steps"].startswith("3, ") and "only 3 steps" in result.stderr
    assert "global_batch_size=auto epochs=auto learning_rate=auto would give 20" in result.stderr
    assert re.search(
        r'assistant\n⟦\{"score": \d, "explanation": ".*"}<\|im_end\|>⟧$', result.stdout
    )
    assert list(tmp_path.iterdir()) == []


def test_the_dry_run_counts_the_tokens_of_a_model_without_its_weights(qwen, data, tmp_path):
    folder = shutil.copytree(qwen, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    recipe = load_recipe("smolvlm-cpu", {"model": str(folder), "data": data})
    longest = int(re.search(r"(\d+) \(longest", describe_run(recipe, LaunchConfig(), ""))[1])
    describe_run(recipe.model_copy(update={"max_length": longest}), LaunchConfig(), "")
    with pytest.raises(InputError, match=f"takes up to {longest} tokens"):
        describe_run(recipe.model_copy(update={"max_length": longest - 1}), LaunchConfig(), "")


def test_the_dry_run_names_the_quantization():
    recipe = load_recipe("qwen2.5-vl-7b-1gpu", {"quantization": "nf4"})
    assert facts(describe_run(recipe, LaunchConfig(), ""))["Model"].endswith(", in nf4")


def test_the_dry_run_names_a_lone_process(qwen):
    plan = facts(describe_run(load_recipe("smolvlm-cpu", {"model": str(qwen)}), LaunchConfig(), ""))
    assert plan["Global batch"].startswith("4 = 1 process ×")


def test_each_remedy_lowers_the_estimate_and_the_one_gpu_recipe_fits_its_card():
    kinds = ("zero2", "zero3", "zero3-offload")
    zero2, zero3, offload = (gib("qwen2.5-vl-7b", LaunchConfig(8, kind)) for kind in kinds)
    assert (
        gib("qwen2.5-vl-7b", LaunchConfig(8), activation_checkpointing=False)
        > zero2
        > zero3
        > offload
    )
    assert 8_292_166_656 * 2 / 2**30 < gib("qwen2.5-vl-7b-1gpu", LaunchConfig()) < 22.4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_estimate_of_a_layer_is_near_what_autograd_keeps(qwen, dtype):
    recipe = load_recipe("qwen2.5-vl-7b", {"model": str(qwen)})
    source = resolve_base(recipe, load_rubric())
    model = get_peft_model(load_weights(source, dtype), lora_config(recipe, source)).to(dtype)
    weights, kept = {value.untyped_storage().data_ptr() for value in model.parameters()}, {}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    embedded = torch.randn(4, 256, 64, dtype=dtype, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model.get_decoder()(inputs_embeds=embedded, use_cache=False)
    estimate = 2 * 4 * 256 * layer_activations(64, 128, dtype.itemsize)
    assert estimate == pytest.approx(sum(kept.values()), rel=0.25)


@given(*[st.integers(1, top) for top in (70, 4, 3, 3, 9)])
def test_a_step_holds_the_same_examples_on_any_number_of_ranks(examples, ranks, size, passes, done):
    recipe = Recipe(model="m", global_batch_size=ranks * size * passes, batch_size=size)

    def steps(processes):
        schedule = BatchPlan(recipe, examples, processes)
        batches = [
            list(GlobalBatchSampler(schedule, rank, lambda: done)) for rank in range(processes)
        ]
        assert {len(of_rank) for of_rank in batches} == {
            len(GlobalBatchSampler(schedule, 0, lambda: done))
        }
        each = schedule.accumulation
        return [
            sorted(
                i for of_rank in batches for batch in of_rank[step * each :][:each] for i in batch
            )
            for step in range(schedule.steps_per_epoch)
        ]

    assert steps(ranks) == steps(1)
    assert sorted(i for step in steps(ranks) for i in step) == list(range(examples))


def test_a_lora_target_that_matches_nothing_is_refused_before_the_model_loads(train, monkeypatch):
    monkeypatch.setattr("transformers.AutoModelForImageTextToText.from_pretrained", None)
    with pytest.raises(InputError, match=r"qkv matches nothing.*q_proj, k_proj"):
        train(lora_targets="q_proj, qkv")


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr("sics.runtime.ranks.gpu_count", lambda: 4)
    LaunchConfig(4).check_machine()
    with pytest.raises(InputError, match="8 processes need 8 GPUs, and this node has 4"):
        LaunchConfig(8).check_machine()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["global_batch_size=5", "--processes=2"], "does not divide among 2"),
        (["global_batch_size=12", "--processes=2"], "Set batch_size=3"),
        (["--processes=4096"], "this node has no GPU"),
        (["--deepspeed=zero4"], "zero2, zero3, zero3-offload"),
        (["--nodes=2"], "--main-address HOST:PORT"),
        (["--nodes=2", "--node-rank=2", "--main-address=127.0.0.1:1"], "must be below 2"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(words, cause, data, tmp_path):
    result = sics("train", "qwen2.5-vl-7b", f"data={data}", f"output_dir={tmp_path}", *words)
    assert result.returncode == 2
    assert cause in result.stderr


def test_the_recipe_decides_over_a_users_deepspeed_file(tmp_path):
    path = tmp_path / "own.json"
    path.write_text(
        '{"train_batch_size": 7, "fp16": {"enabled": true}, "optimizer": {"type": "Adam"},'
        ' "zero_optimization": {"stage": 2, "overlap_comm": true}}'
    )
    settings = read_deepspeed(str(path)).settings()
    assert settings["zero_optimization"] == {"stage": 2, "overlap_comm": True}
    assert (settings["train_batch_size"], settings["fp16"]) == ("auto", {"enabled": False})
    assert "optimizer" not in settings


def test_the_dry_run_refuses_the_folder_that_the_run_would(qwen, data, tmp_path):
    (tmp_path / "mine.txt").touch()
    settings = [f"model={qwen}", f"data={data}", f"output_dir={tmp_path}"]
    result = sics("train", "qwen2.5-vl-7b", *settings, "--dry-run")
    assert result.returncode == 2 and "is not empty" in result.stderr


@pytest.mark.parametrize(
    ("examples", "processes", "expected"),
    [
        (360, 1, (4, 5e-5, 4, 360)),
        (360, 8, (8, 7.1e-5, 7, 315)),
        (3600, 8, (32, 1.41e-4, 3, 339)),
        (3600, 6, (24, 1.22e-4, 3, 450)),
        (36000, 8, (256, 2e-4, 3, 423)),
    ],
)
def test_auto_gives_a_few_hundred_steps(examples, processes, expected):
    plan = BatchPlan(load_recipe("qwen2.5-vl-7b-multi-gpu"), examples, processes)
    fitted = plan.fitted_recipe
    assert (fitted.global_batch_size, fitted.learning_rate, fitted.epochs, plan.steps) == expected


@given(st.integers(1, 10**6), st.integers(1, 64), st.integers(1, 9))
def test_a_fitted_batch_always_splits_evenly(examples, processes, size):
    recipe = Recipe(model="m", global_batch_size="auto", batch_size=size)
    plan = BatchPlan(recipe, examples, processes)
    assert plan.global_batch_size == plan.micro_batch_size * plan.accumulation * processes > 0


def test_a_run_keeps_the_values_that_it_started_with_for_auto(train, tmp_path):
    out, auto = tmp_path / "judge", {"global_batch_size": "auto", "learning_rate": "Auto "}
    train(output_dir=out, global_batch_size=6, batch_size=3, max_steps=1)
    before = (out / "judge.json").read_text()
    train(output_dir=out, **auto, batch_size=3, max_steps=1)
    assert (out / "judge.json").read_text() == before
    fitted = read_judge_info(train(**auto, max_steps=1)).settings
    assert (fitted["global_batch_size"], fitted["learning_rate"]) == (4, 5e-5)


@pytest.mark.parametrize("value", ["automatic", "0", "2.5"])
def test_a_bad_size_gets_one_error(value):
    with pytest.raises(InputError, match="global_batch_size") as refusal:
        load_recipe("smolvlm-cpu", {"global_batch_size": value})
    assert str(refusal.value).count("global_batch_size") == 1


def test_one_node_stays_on_loopback_whatever_address_it_is_given():
    words = LaunchConfig(8, main_address="node7:1234").command([]).split()
    assert {"--master-addr=127.0.0.1", "NCCL_SOCKET_IFNAME=lo"} <= set(words)


def test_a_step_keeps_its_examples_and_splits_no_group_that_fits_a_forward_pass():
    references = [0, 0, 0, 1, 1, 1, 2, 3] * 2

    def batches(size, seed):
        settings = {"global_batch_size": 16, "batch_size": size, "group_size": 4, "seed": seed}
        plan = BatchPlan(load_recipe("qwen2.5-vl-7b", settings), 16, 1)
        return list(GlobalBatchSampler(plan, 0, lambda: 0, references))

    for seed in range(5):
        assert sorted(index for batch in batches(4, seed) for index in batch) == [*range(16)]
        assert sum(len({references[index] for index in batch}) for batch in batches(4, seed)) == 6
