"""LITHE's tables and images, rebuilt from the columns and prompt sets that it documents."""

import csv
import json
from itertools import product

import pytest
from pytest import approx

from sics import ReadOptions, import_pairs
from tests.endpoint import says
from tests.eval.bench.runs import bench, coloured, refusal, save, text_of
from tests.helpers import picture, read_lines, sics, write_rows

CONCEPTS = {"dreambooth30": ["db_can", "db_cat", "db_dog"], "sc40": ["coat", "fog", "ink"]}
DIMENSIONS = {"dreambooth30": ["SI", "PF", "VQ", "SBD", "CN"], "sc40": ["TF", "PF", "VQ"]}
PROMPTS = {"trigger": 2, "legacy_sks": 2, "vanilla_sks": 2, "main": 2, "short3": 1}
# By benchmark and method: the prompt set, the seeds, and every score.
RUNS = {
    "dreambooth30": {"lora": ("trigger", (42, 1), 5), "dora": ("legacy_sks", (42, 43), 3)},
    "sc40": {"lora": ("main", (42, 1), 2), "dora": ("short3", (42, 43), 3)},
}


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def keys(benchmark, prompt_set, **fields):
    return [
        {"benchmark": benchmark, "prompt_set": prompt_set, "concept_id": c, "prompt_idx": i}
        | fields
        for c, i in product(CONCEPTS[benchmark], range(PROMPTS[prompt_set]))
    ]


def spread(row, step):
    """Equal differences in three concepts would be no clear lead. The mean of these is 0."""
    return step * (CONCEPTS[row["benchmark"]].index(row["concept_id"]) - 1)


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "LITHE/artifacts"
    for benchmark, runs in RUNS.items():
        sets = [prompt_set for prompt_set, _, _ in runs.values()]
        sets += ["vanilla_sks"] * (benchmark != "sc40")
        prompts = [row for s in sets for row in keys(benchmark, s, prompt=f"a photo, as {s}")]
        write_csv(folder / f"prompts/{benchmark}.csv", prompts)
        names = [f"{j}_{d}" for j in ("gpt51", "claude") for d in [*DIMENSIONS[benchmark], "avg"]]
        results = [
            row
            | dict.fromkeys(names, score + (method == "dora") * spread(row, 0.01))
            | {"clip_i": 0.5}
            for method, (prompt_set, seeds, score) in runs.items()
            for seed in seeds
            for row in keys(benchmark, prompt_set, method=method, seed=seed)
        ]
        write_csv(folder / f"results/{benchmark}_per_prompt.csv", results)
    run = {"method": "vanilla_flux", "seed": 42, "rubric": "legacy_si_pf_vq", "group": ""}
    scores = {"gpt51_SI": 1, "gpt51_TF": "", "gpt51_PF": 2, "gpt51_VQ": 3, "gpt51_SBD": ""}
    rows = keys("dreambooth30", "vanilla_sks", **run, **scores)
    rows = [row | {"gpt51_PF": 2 + spread(row, 0.06)} for row in rows]
    write_csv(folder / "results/vanilla_flux_per_prompt.csv", rows)
    return folder.parent


def test_the_release_is_complete_and_each_benchmark_has_its_own_ranking(clone, tmp_path):
    board = bench("lithe", clone, out := tmp_path / "out")
    counts = {name: (model["n"], model["expected"]) for name, model in board["models"].items()}
    assert counts == {"lora": (24, 24), "dora": (18, 18), "vanilla_flux": (6, 6)}
    ranks = {
        benchmark: {name: (m["rank"], m["llm_avg"]) for name, m in group["models"].items()}
        for benchmark, group in board["breakdowns"]["benchmark"].items()
    }
    assert ranks == {
        "dreambooth30": {
            "lora": (1, approx(5)),
            "dora": (2, approx(3)),
            "vanilla_flux": (3, approx(2)),
        },
        "sc40": {"dora": (1, approx(3)), "lora": (2, approx(2)), "vanilla_flux": (None, None)},
    }
    table = (out / "tables/ranking-sc40.csv").read_text().splitlines()
    assert [row[0] for row in csv.reader(table[1:])] == ["dora", "lora"]
    assert "<h2>sc40</h2>" in (out / "report.html").read_text()
    assert "The models have different prompts in dreambooth30, sc40." in board["notes"]
    scores = clone / "artifacts/results/sc40_per_prompt.csv"
    scores.write_text("".join(scores.read_text().splitlines(keepends=True)[:-1]))
    assert bench("lithe", scores, out, status=3)["models"]["dora"]["missing"] == 1
    assert not (out / "tables/ranking-sc40.csv").exists()


def generate(clone, method, seed=42):
    for number, (concept, index) in enumerate(product(CONCEPTS["dreambooth30"], range(2))):
        save(clone / f"references/{concept[3:]}/00.jpg", picture(number))
        coloured(
            clone / f"images/dreambooth30/{method}/seed_{seed}/{concept}__p{index}.jpg", number
        )


@pytest.mark.slow
def test_each_methods_images_are_judged_with_its_own_prompts(clone, mock, tmp_path):
    def answer(body):
        score = 5 if "as trigger" in text_of(body) else 2
        return says(json.dumps(dict.fromkeys(DIMENSIONS["dreambooth30"], score)))

    def models(outputs):
        flags = f"--judge={mock.url}", "--overwrite", "--outputs", outputs
        board = bench("lithe", clone, tmp_path / "out", *flags)
        return {
            name: (model["n"], round(model["llm_avg"])) for name, model in board["models"].items()
        }

    mock.answer = answer
    for method, seed in ("lora", 42), ("lora", 1), ("dora", 43):
        generate(clone, method, seed)
    assert models(clone / "images") == {"lora": (12, 5), "dora": (6, 2)}
    assert models(f"dora={clone}/images") == {"dora": (6, 2)}
    assert models(f"one={clone}/images/dreambooth30/lora/seed_1") == {"one": (6, 5)}


def test_a_new_method_must_say_which_prompts_it_used(clone):
    generate(clone, "mine")
    check = ["lithe", f"--data={clone}", f"--outputs={clone}/images", "--check"]
    assert "--only prompt_set=" in refusal(*check)
    result = sics("bench", *check, "--only=prompt_set=trigger")
    assert result.returncode == 0, result.stderr


def test_the_prompts_alone_list_what_to_generate(clone, tmp_path):
    flags = [f"--cases={tmp_path}/todo.jsonl", "--only=prompt_set=short3"]
    sics("bench", "lithe", f"--data={clone}/artifacts/prompts", *flags)
    rows = read_lines(tmp_path / "todo.jsonl")
    assert [(row["prompt"], row["rubric"]) for row in rows] == [("a photo, as short3", "sc40")] * 3


@pytest.mark.parametrize("subject", ["cat", "db_cat"])
def test_the_importer_finds_the_images_and_dreambooths_subjects(subject, tmp_path):
    name = "images/dreambooth30/lora/seed_42/db_cat__p0.jpg"
    image, photo = coloured(tmp_path / name, 1), coloured(tmp_path / f"photos/{subject}/00.jpg", 2)
    row = {"concept_id": "db_cat", "image": name, "judges": {"gpt51": {"scores": {"SI": 4}}}}
    (tmp_path / "judges").mkdir()
    rows = write_rows(tmp_path / "judges/dreambooth30.jsonl", [row])
    layout = ReadOptions(references=tmp_path / "photos")
    (pair,) = import_pairs(rows, tmp_path / "pairs.jsonl", layout).pairs
    assert (pair.subject, pair.generated, pair.reference) == (subject, image, [photo])
