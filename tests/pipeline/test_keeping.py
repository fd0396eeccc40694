"""`sics run` replaces a judge or checkpoints only with --overwrite."""

import json
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest
from huggingface_hub import constants

from sics.io import yaml_config
from sics.judge_folder import checkpoints_of, read_judge_info
from sics.runtime.devices import Gpu
from sics.runtime.processes import StageError
from sics.train.data.dataset import TrainingData
from tests.helpers import TINY, pair_rows, picture, rating, read_lines, sics, write_rows

OLD, NEW = "1" * 40, "2" * 40
MODEL = Path("hub/models--tiny--qwen")
JUDGE = Path("out/judge")
RECIPE = "--recipe=qwen2.5-vl-7b"
SETTINGS = TINY | {"model": "tiny/qwen", "max_steps": 2, "eval_steps": 2, "save_steps": 1}


def call(*words, results=False):
    result = sics(*words)
    print(result.stdout)
    if result.returncode:
        raise StageError(f"{words[0]}: {result.stderr}", result.returncode)
    return 0


def stop(*_):
    raise SystemExit(0)


@contextmanager
def project(folder):
    """A run in this process that ends after training, with its own hub and shipped configs."""
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
        patch.setattr(yaml_config, "files", lambda _: folder / "configs")
        for module in ("examples", "training"):
            patch.setattr(f"sics.pipeline.{module}.call", call)
        patch.setattr("sics.pipeline.run.check_judge", lambda _: None)
        patch.setattr("sics.pipeline.run.score_held_out", stop)
        yield


def run(*more, recipe=RECIPE, status=0):
    words = [f"{key}={value}" for key, value in SETTINGS.items()]
    result = sics("run", "pairs.jsonl", "--out=out", *filter(None, [recipe]), *words, *more)
    assert result.returncode == status, result.stderr
    return result


def interrupted(*more, **options):
    """Stops after the checkpoint of step 1."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sics.train.validation.Validator.measure", lambda *_: exit(143))
        run(*more, status=143, **options)
    assert list(checkpoints_of(JUDGE)) == [1]


@pytest.fixture(scope="module")
def saved(qwen, tmp_path_factory):
    """A project folder, and copies of it with a stopped and a finished run."""
    root = tmp_path_factory.mktemp("keeping")
    folder = root / "project"
    write_rows(folder / "pairs.jsonl", pair_rows(folder, subjects=4, each=2))
    for name in ("recipes", "rubrics", "students"):
        shutil.copytree(Path(__file__).parents[2] / "configs" / name, folder / "configs" / name)
    shutil.copytree(qwen, folder / MODEL / "snapshots" / OLD)
    (folder / MODEL / "refs").mkdir()
    (folder / MODEL / "refs/main").write_text(OLD)
    with project(folder):
        shutil.copytree(folder, root / "new")
        interrupted()
        shutil.copytree(folder, root / "stopped")
        run()
        shutil.copytree(folder, root / "finished")
    return root


@pytest.fixture
def folder(saved, request):
    state, _, by_release = request.param.partition(" by ")
    shutil.rmtree(folder := saved / "project")
    shutil.copytree(saved / state, folder)
    with project(folder):
        if by_release:
            stages = json.loads(Path("out/run.json").read_text())["stages"]
            Path("out/run.json").write_text(json.dumps({"stages": {"build": stages["build"]}}))
            for path in JUDGE.rglob("judge.json"):
                edit(path, f'"model_revision": "{OLD}"', '"model_revision": null')
        yield folder


def folders(*states):
    return pytest.mark.parametrize("folder", states, indirect=True)


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def snapshot():
    return {path: path.stat().st_mtime_ns for path in JUDGE.rglob("*") if path.is_file()}


def upgrade():
    """A new commit on the hub, and a new release that changes a recipe and a rubric."""
    shutil.copytree(MODEL / "snapshots" / OLD, MODEL / "snapshots" / NEW)
    (MODEL / "refs/main").write_text(NEW)
    edit("configs/recipes/qwen2.5-vl-7b.yaml", "error_weight: 0\n", "error_weight: 0.5\n")
    edit("configs/rubrics/sics.yaml", "subject", "object")


def decode_differently(monkeypatch):
    """As after an upgrade that corrects the colours of some images."""
    monkeypatch.setattr(TrainingData, "digest", lambda *_: "other")


@folders("finished", "finished by the release")
def test_an_upgrade_leaves_a_finished_judge_alone(folder, monkeypatch):
    before = snapshot()
    upgrade()
    decode_differently(monkeypatch)
    for _ in range(2):
        assert "squared_error_weight=0.0 (a new run has 0.5)" in run().stderr
    assert snapshot() == before


@folders("stopped", "stopped by the release")
def test_a_run_resumes_with_what_it_started_with(folder, saved):
    upgrade()
    assert "1 are already done" in run("--dry-run").stdout
    run("batch_size=4")
    info, expected = read_judge_info(JUDGE), read_judge_info(saved / "finished" / JUDGE)
    assert info == expected and info.base_revision == OLD


@folders("stopped", "stopped by the release")
def test_checkpoints_that_cannot_be_resumed_are_replaced_only_on_request(folder, monkeypatch):
    before = snapshot()
    decode_differently(monkeypatch)
    for _ in range(2):
        assert "add --overwrite" in run(status=2).stderr
    assert snapshot() == before
    run("--overwrite")
    assert read_judge_info(JUDGE).digests["training data"] == "other"


@folders("finished", "finished by the release")
def test_a_changed_setting_trains_again_on_request_and_the_others_stay(folder):
    before = snapshot()
    upgrade()
    for change in "seed=1", "--recipe=qwen2.5-vl-7b-ordinal":
        assert "add --overwrite" in run(change, status=2).stderr
    assert "already trained" in run().stderr
    with pytest.MonkeyPatch.context() as patch:  # it ends before its first checkpoint
        patch.setattr("sics.train.train.fit", lambda *_: exit(143))
        run("seed=1", "--overwrite", status=143)
    assert "seed=0 (now 1)" in run("seed=1", status=2).stderr
    assert snapshot() == before
    run("seed=1", "--overwrite")
    info = read_judge_info(JUDGE)
    assert (info.settings["seed"], info.settings["squared_error_weight"]) == (1, 0)
    assert info.base_revision == OLD


@folders("finished", "finished by the release")
@pytest.mark.parametrize("change", ["rating", "image"])
def test_changed_pairs_train_again_on_request(folder, change):
    before, first = read_judge_info(JUDGE), read_lines(Path("out/data/train.jsonl"))[0]["id"]
    rows = read_lines(Path("pairs.jsonl"))
    if change == "image":
        picture(999).save(f"{first}.png")
    else:
        next(row for row in rows if row["id"] == first)["ratings"] = [rating(0, "Not alike")]
        write_rows(Path("pairs.jsonl"), rows)
    files, examples = snapshot(), Path("out/data/train.jsonl").read_text()
    for flags in [], ["--dry-run"]:
        assert "add --overwrite" in run(*flags, status=2).stderr
    assert (snapshot(), Path("out/data/train.jsonl").read_text()) == (files, examples)
    run("--overwrite")
    assert read_judge_info(JUDGE).digests["training data"] != before.digests["training data"]


@folders("finished")
def test_a_changed_test_pair_needs_no_flag(folder):
    before, held_out = snapshot(), read_lines(Path("out/data/test.jsonl"))[0]["id"]
    rows = read_lines(Path("pairs.jsonl"))
    next(row for row in rows if row["id"] == held_out)["ratings"][0]["explanation"] = "Changed."
    write_rows(Path("pairs.jsonl"), rows)
    run()
    assert snapshot() == before and "Changed." in Path("out/data/test.jsonl").read_text()


@folders("finished", "stopped")
def test_a_whitened_judge_stays_and_its_checkpoint_is_refused(folder):
    for path in [Path("out/run.json"), *JUDGE.rglob("judge.json")]:
        edit(path, '"lora_rank"', '"lora_whitening": 64, "lora_rank"')
    before, stopped = snapshot(), bool(checkpoints_of(JUDGE))
    shown = run(status=2 if stopped else 0).stderr
    assert ("set init_from=" in shown) == stopped
    assert snapshot() == before


@folders("finished", "finished by the release")
def test_a_moved_project_keeps_its_judge(folder, tmp_path):
    before = snapshot()
    with project(shutil.copytree(folder, tmp_path / "moved")):
        (MODEL / "refs/main").write_text(NEW)
        run()
        assert snapshot() == before


@folders("finished")
def test_a_branch_is_followed_once_when_the_user_names_it(folder):
    upgrade()
    run("model_revision=main", "--overwrite")
    assert read_judge_info(JUDGE).base_revision == NEW
    before = snapshot()
    (MODEL / "refs/main").write_text(OLD)
    run("model_revision=main")
    assert snapshot() == before


@folders("finished")
def test_the_users_own_recipe_file_is_an_input(folder):
    before = snapshot()
    shutil.copy("configs/recipes/qwen2.5-vl-7b.yaml", "mine.yaml")
    upgrade()
    run(recipe="--recipe=mine.yaml")
    assert snapshot() == before
    with Path("mine.yaml").open("a") as recipe:
        recipe.write("lora_targets: [q_proj, v_proj]\n")
    run(recipe="--recipe=mine.yaml", status=2)
    run("--overwrite", recipe="--recipe=mine.yaml")
    assert read_judge_info(JUDGE).settings["lora_targets"] == ["q_proj", "v_proj"]


@folders("new")
def test_a_run_resumes_on_a_machine_with_no_gpu_and_with_the_lite_encoders(folder, monkeypatch):
    monkeypatch.setattr("sics.pipeline.training.list_gpus", lambda: [Gpu("L4", 22, True)])
    # Offline, an earlier release went on without the pseudo-labelled pairs.
    offline = {"lite_pairs": 0}
    with pytest.MonkeyPatch.context() as patch:
        target = "sics.train.preflight.drop_unusable_options"
        patch.setattr(target, lambda recipe, _: recipe.model_copy(update=offline))
        interrupted("lite_pairs=1", recipe=None)
    started = read_judge_info(checkpoints_of(JUDGE)[1]).settings
    monkeypatch.setattr("sics.pipeline.training.list_gpus", list)
    assert "qwen2.5-vl-7b-1gpu recipe" in run("lite_pairs=1", recipe=None).stderr
    assert read_judge_info(JUDGE).settings == started and started["lite_pairs"] == 0


@folders("finished")
def test_a_folder_with_nothing_to_lose_takes_the_newest(folder):
    shutil.rmtree(JUDGE)
    upgrade()
    run()
    info = read_judge_info(JUDGE)
    assert (info.base_revision, info.settings["squared_error_weight"]) == (NEW, 0.5)
