"""Each suite on the layout that its authors publish, rebuilt from the facts in their source."""

import io
import json

import pytest
from pytest import approx

from sics.rubric import load_rubric
from tests.eval.bench.runs import (
    bench,
    by,
    coloured,
    dreambench_plus_data,
    parts,
    refusal,
    save,
    score_by_colour,
    scores_in,
    text_of,
)
from tests.helpers import picture, read_lines, sics


def test_dsh_reads_the_clone_with_its_manifest_beside_its_images(dsh_data):
    old = dsh_data / "data/DSH-Bench_image_info.json"
    text = old.read_text().replace('"images/', '"./images/')
    (dsh_data / "DSH-bench_data" / old.name).write_text(text)
    old.unlink()
    result = sics("bench", "dsh", f"--data={dsh_data}", "--check")
    assert result.returncode == 0 and "4 cases of 2 subjects" in result.stdout


@pytest.fixture
def dreambooth(tmp_path):
    def prompts(*places):
        lines = (f"'a {{0}} {{1}} {place}'.format(unique_token, class_token)," for place in places)
        return "prompt_list = [\n{}\n]\n".format("\n".join(lines))

    for seed, subject in enumerate(("can", "dog2")):
        save(tmp_path / f"dreambooth/dataset/{subject}/00.jpg", picture(seed))
    lists = prompts("in fog", "on ice") + prompts("in fog", "in a hat")
    text = f"subject_name,class\ncan,can\ndog2,dog\n\n{lists}"
    (tmp_path / "dreambooth/dataset/prompts_and_classes.txt").write_text(text)
    return tmp_path / "dreambooth"


def uno_settings(image, prompt, *subjects, **settings):
    paths = [f"./dreambooth/dataset/{subject}/02.jpg" for subject in subjects]
    fields = {"prompt": prompt, "image_paths": paths, "seed": 3407, "concat_refs": False}
    image.with_suffix(".json").write_text(json.dumps(fields | settings))


@pytest.mark.slow
def test_unos_flat_names_count_subjects_then_prompts(dreambooth, mock, tmp_path):
    score_by_colour(mock)
    for case, score in enumerate((1, 1, 5, 3)):
        for sample in range(2):
            coloured(tmp_path / f"m/{case}_{sample}.png", score)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--metrics=sics"]
    board = bench("dreambench", dreambooth, tmp_path / "out", *flags)
    assert by(board, "subject", "sics") == approx({"can": 0.2, "dog2": 0.8})
    only = bench("dreambench", dreambooth, tmp_path / "only", *flags, "--only=subject=dog2")
    assert [only["models"]["m"][name] for name in ("sics", "n", "strays")] == approx([0.8, 4, 0])
    (tmp_path / "m").rename(tmp_path / "dog2")
    said = refusal("dreambench", f"--data={dreambooth}", f"--outputs={tmp_path}/dog2", "--check")
    assert "not in the layout" in said


def test_unos_settings_decide_the_case(dreambooth, mock, tmp_path):
    score_by_colour(mock)
    uno_settings(image := coloured(tmp_path / "m/0_0.png", 4), "a dog in a hat", "dog2")
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}", "--metrics=sics"]
    bench("dreambench", dreambooth, tmp_path / "out", *flags, status=3)
    assert [row["id"] for row in read_lines(tmp_path / "out/scores/m.jsonl")] == ["dog2/1_0"]
    check = ["dreambench", f"--data={dreambooth}", flags[0], "--check"]
    uno_settings(image, "a can and a dog in fog", "can", "dog2")
    assert "several subjects" in refusal(*check)
    uno_settings(image, "a can in fog", "can", concat_refs=True)
    assert "concat_refs" in refusal(*check)


def test_a_dreambench_plus_caption_needs_its_subject(tmp_path):
    subjects = {"object/00": "hot air balloon", "object/01": "A mug on a desk", "style/00": ""}
    said = refusal(
        "dreambench-plus", f"--data={dreambench_plus_data(tmp_path, subjects)}", "--check"
    )
    assert "2 problems" in said and "01.txt starts with a prompt, 'A mug on a desk'" in said


def hub_download(folder, cases):
    """Two shards, as `push_to_hub` writes them. `cases` has each task type and key."""
    import datasets

    def embedded(seed):
        picture(seed).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": f"{seed}.png"}

    rows = [
        {
            "task_type": task,
            "key": key,
            "instruction": f"Do {key}",
            "instruction_language": "en",
            "input_images": [embedded(n) for n in range(1 if "single" in task else 2)],
        }
        for task, key in cases
    ]
    dataset = datasets.Dataset.from_list(rows).cast_column("input_images", [datasets.Image()])
    (folder / "data").mkdir(parents=True)
    for index in range(2):
        dataset.shard(2, index).to_parquet(folder / f"data/train-0000{index}-of-00002.parquet")
    return folder


def test_omnicontext_reads_parquet_and_has_rubrics_for_scenes(mock, tmp_path):
    given = {
        ("single_character", "a"): (9, 4),
        ("single_character", "b"): (2, 8),
        ("scene_character_object", "c"): (10, 10),
    }
    data = hub_download(tmp_path / "OmniContext", given)
    for (task, key), scores in given.items():
        coloured(tmp_path / f"results/m/fullset/{task}/{key}.png", *scores)
    requests = score_by_colour(mock, second_for=load_rubric("omnicontext-subject").text)
    flags = [f"--outputs={tmp_path}/results/m", f"--judge={mock.url}"]
    board = bench("omnicontext", data, tmp_path / "out", *flags)
    # The cases have 6, 4 and 10, so the task types have 5 and 10.
    assert [board["models"]["m"][name] for name in ("overall", "pf", "sc")] == approx(
        [7.5, 7.75, 8]
    )
    assert by(board, "task", "overall") == approx({"single": 5, "scene": 10})
    for name in "prompt", "subject":
        text = load_rubric(f"omnicontext-scene-{name}").text
        (body,) = [body for body in requests if text in text_of(body)]
        assert "Do c" in text_of(body) and len(parts(body, "image_url")) == 3


@pytest.mark.parametrize("suite", ["osbench", "omnicontext"])
def test_the_samples_are_scored_and_their_collage_is_not(suite, mock, tmp_path):
    cases = [("single_subject_generation", "key"), ("single_subject_generation", "key_2")]
    for task, key in cases:
        for name, score in {key: 0, f"{key}_0": 6, f"{key}_1": 8}.items():
            coloured(tmp_path / f"m/fullset/{task}/{name}.png", score)
    requests = score_by_colour(mock)
    flags = [f"--outputs={tmp_path}/m", f"--judge={mock.url}"]
    board = bench(suite, hub_download(tmp_path / "data", cases), tmp_path / "out", *flags)
    assert [board["models"]["m"][name] for name in ("overall", "n", "strays")] == approx([7, 4, 0])
    assert {scores_in(body)[0] for body in requests} == {6, 8}


def test_a_partial_download_is_refused(tmp_path):
    data = hub_download(tmp_path, [("single_object", "a"), ("single_object", "b")])
    first, second = sorted(data.glob("data/*"))
    second.write_text("version 1\noid sha256:0\nsize 1\n")
    assert "Git LFS" in refusal("omnicontext", f"--data={data}", "--check")
    second.unlink()
    assert f"{second} is missing" in refusal("omnicontext", f"--data={data}", "--check")
    assert "1 case" in sics("bench", "omnicontext", f"--data={first}", "--check").stdout
