"""`scripts/test -m gpu`. In these tests, and only in these, the machine's GPUs are visible."""

import pytest

from sics import load_judge, read_pairs, score_pairs
from sics.doctor.self_test import STEPS, plan, run_steps
from sics.pipeline.state import RunOptions
from sics.pipeline.training import default_recipe
from sics.runtime.devices import list_gpus
from tests.helpers import losses, sics

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def self_test():
    return {step.name: step for step in run_steps(plan())}


@pytest.mark.parametrize("name", [step.name for step in STEPS])
def test_a_step_of_the_full_doctor_passes(self_test, name):
    step = self_test[name]
    if step.status == "skipped":
        pytest.skip(step.reason)
    assert step.status == "passed", "\n".join([step.reason, *step.log])


def scores(judge, pairs_file, **options):
    rows = score_pairs(load_judge(judge, **options), read_pairs(pairs_file), cache=False)
    return [row.score for row in rows]


@pytest.mark.parametrize("name", ["judge", "explaining_judge", "lite", "dinov2"])
def test_a_judge_scores_on_a_gpu_as_on_the_cpu(name, siglip, pairs_file, request):
    judge = request.getfixturevalue(name) if name.endswith("judge") else name
    expected = scores(judge, pairs_file, device="cpu", precision="fp32", batch_size=1)
    found = scores(judge, pairs_file, device="cuda", precision="fp32")
    assert None not in found and found == pytest.approx(expected, abs=0.005)


def test_grouped_examples_train_as_padded_ones_do(train):
    whole_set = {"global_batch_size": 12, "batch_size": 12, "precision": "auto"}
    padded, grouped = (losses(train(group_size=size, **whole_set)) for size in (1, 3))
    assert grouped == pytest.approx(padded, rel=0.02)


def test_a_run_chooses_its_recipe_by_these_gpus(qwen, pairs_file, tmp_path):
    recipe = default_recipe(RunOptions(tmp_path), list_gpus())
    result = sics("run", pairs_file, f"--out={tmp_path}", f"model={qwen}", "--dry-run")
    assert result.returncode == 0, result.stderr
    assert recipe in result.stdout.split()
