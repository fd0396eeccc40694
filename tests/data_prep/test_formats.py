"""Each format goes through `import`, `check` and `build`. Each writer takes the same rated rows."""

import csv
import json
import shutil
from pathlib import Path

import datasets
import openpyxl
import pytest

from sics import read_pairs
from sics.data_prep.checks import check_pairs
from sics.data_prep.importing.columns import ReadOptions
from sics.data_prep.importing.ratings import RatingOptions
from sics.data_prep.importing.run import import_pairs
from sics.data_prep.labelling.label_studio import write_tasks
from sics.data_prep.sft.build import build_dataset
from sics.images.fingerprints import fingerprint
from sics.images.loading import load_image
from tests.helpers import pair_rows, picture, read_lines, write_rows

SHARED = Path(__file__).parents[3] / "shared/data/ratings/dreambench-plus"


def flat(rows):
    return [{k: v for k, v in (row | row["ratings"][0]).items() if k != "ratings"} for row in rows]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def write_csv(path, rows, delimiter=","):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path


def place(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(image, path)


def as_xlsx(folder, rows):
    book = openpyxl.Workbook()
    for cells in [flat(rows)[0], *map(dict.values, flat(rows))]:
        book.active.append(list(cells))
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def embedded(folder, rows):
    def image(name):
        return {"bytes": (folder / name).read_bytes(), "path": name}

    # The labels' places are not their names.
    labels = datasets.ClassLabel(names=list("543210"))
    table = [
        row
        | {"reference": image(row["reference"]), "generated": image(row["generated"])}
        | {"score": labels.str2int(str(row["score"]))}
        for row in flat(rows)
    ]
    dataset = datasets.Dataset.from_list(table).cast_column("score", labels)
    return dataset.cast_column("reference", datasets.Image()).cast_column(
        "generated", datasets.Image()
    )


def as_parquet(folder, rows):
    embedded(folder, rows).to_parquet(folder / "t.parquet")
    return folder / "t.parquet"


def as_saved_dataset(folder, rows):
    datasets.DatasetDict(train=embedded(folder, rows)).save_to_disk(folder / "set")
    return folder / "set"


def as_hub_repository(folder, rows):
    embedded(folder, rows).to_parquet(folder / "set/data/train-00000-of-00001.parquet")
    return folder / "set"


def as_sharegpt(folder, rows):
    def chat(row):
        reply = json.dumps({"score": str(row["score"]), "explanation": row["explanation"]})
        turns = [{"from": "human", "value": "<image><image>?"}, {"from": "gpt", "value": reply}]
        return {"images": [row["reference"], row["generated"]], "conversations": turns}

    return write_json(folder / "t.json", list(map(chat, flat(rows))))


def as_our_sharegpt(folder, rows):
    pairs = write_rows(folder / "own.jsonl", rows)
    build_dataset(pairs, folder / "own", validation_share=0, sharegpt=True)
    (entry,) = json.loads((folder / "own/dataset_info.json").read_text()).values()
    return folder / "own" / entry["file_name"]


def as_dreambench_plus(folder, rows):
    samples, scores = folder / "dbp/samples/emu2_gs3_step50_seed42", {}
    for row in flat(rows):
        collection, prompt = f"object_00_{row['subject']}", row["id"][-1]
        place(folder / row["reference"], samples / "src_image" / collection / f"{prompt}_0.jpg")
        place(folder / row["generated"], samples / "tgt_image" / collection / f"{prompt}_0.jpg")
        scores[f"{collection}-{prompt}"] = row["score"] * 4 / 5
    for group in ("group1", "group2"):
        write_json(folder / f"dbp/data_human_rating/merged_data/{group}/emu2-cp.json", scores)
    write_json(folder / "dbp/data_gpt_rating/concept_preservation_full/emu2.json", scores)
    return folder / "dbp"


def as_imagenhub(folder, rows):
    for row in rows:
        place(folder / row["reference"], folder / "hub/input" / row["generated"])
        place(folder / row["generated"], folder / "hub/SuTI" / row["generated"])
    cells = [{"uid": row["generated"], "SuTI": f"[{row['score'] / 5}, 1]"} for row in flat(rows)]
    for rater in (1, 2):
        write_csv(folder / f"hub/Subject-Driven_IG_rater{rater}.tsv", cells, "\t")
    return folder / "hub"


def as_lithe(folder, rows):
    def released(row):
        place(folder / row["reference"], folder / "references" / row["subject"] / "00.png")
        scores = {"SI": 1 + row["score"] * 4 / 5, "PF": 3}
        judge = {"model": "teacher", "scores": scores, "reason": row["explanation"]}
        key = {"concept_id": row["subject"], "prompt_idx": row["id"][-1], "rubric": "identity"}
        return key | {"image": row["generated"], "method": "m", "judges": {"gpt51": judge}}

    return write_rows(folder / "t.jsonl", map(released, flat(rows)))


def answered_tasks(folder, rows):
    write_tasks(write_rows(folder / "own.jsonl", rows), folder / "project")
    given = {row["id"]: row for row in flat(rows)}
    tasks = json.loads((folder / "project/tasks.json").read_text())
    assert "Much alike" not in json.dumps(tasks)
    return [(task["data"], given[task["data"]["sics_pair"]["id"]]) for task in tasks]


def as_label_studio(folder, rows):
    def task(data, row):
        result = [
            {"from_name": "score", "value": {"choices": [str(row["score"])]}},
            {"from_name": "explanation", "value": {"text": [row["explanation"]]}},
        ]
        skipped = {"completed_by": 2, "result": [], "was_cancelled": True}
        return {
            "id": 1,
            "data": data,
            "annotations": [{"completed_by": 1, "result": result}, skipped],
        }

    return write_json(folder / "t.json", [task(*both) for both in answered_tasks(folder, rows)])


def as_label_studio_csv(folder, rows):
    cells = [
        {"id": 1, "annotator": 1, "annotation_id": 1, "score": f"{row['score']}: a level"}
        | data
        | {"sics_pair": json.dumps(data["sics_pair"]), "explanation": row["explanation"]}
        for data, row in answered_tasks(folder, rows)
    ]
    return write_csv(folder / "t.csv", cells)


WRITERS = {
    "csv": lambda folder, rows: write_csv(folder / "t.csv", flat(rows)),
    "tsv": lambda folder, rows: write_csv(folder / "t.tsv", flat(rows), "\t"),
    "json": lambda folder, rows: write_json(folder / "t.json", {"rows": flat(rows)}),
    "jsonl": lambda folder, rows: write_rows(folder / "t.jsonl", flat(rows)),
    "pairs": lambda folder, rows: write_rows(folder / "t.json", rows),
    **{name[3:]: writer for name, writer in globals().items() if name.startswith("as_")},
}


def content(images):
    return tuple(fingerprint(load_image(image, 10**6)) for image in images)


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_reaches_examples_with_its_images_and_scores(name, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    rows = pair_rows(tmp_path, subjects=4)
    source, pairs = WRITERS[name](tmp_path, rows), tmp_path / "out/pairs.jsonl"
    layout = ReadOptions(references=tmp_path / "references" if name == "lithe" else None)
    import_pairs([source], pairs, layout)
    sources = {rating.source for pair in read_pairs(pairs) for rating in pair.ratings}
    assert sources == {"lithe": {"model"}, "dreambench_plus": {"human", "model"}}.get(
        name, {"human"}
    )
    assert check_pairs(pairs, tmp_path / "check").findings == {}

    build_dataset(pairs, data := tmp_path / "data")
    examples = read_lines(data / "train.jsonl") + read_lines(data / "validation.jsonl")
    explained = name not in ("dreambench_plus", "imagenhub")
    assert {
        content(data / image for image in row["images"]): json.loads(
            row["completion"][0]["content"][0]["text"]
        )
        for row in examples
    } == {
        content([tmp_path / row["reference"], tmp_path / row["generated"]]): {"score": row["score"]}
        | ({"explanation": row["explanation"]} if explained else {})
        for row in flat(rows)
    }


def test_outputs_are_paired_by_their_folder_or_the_start_of_their_name(tmp_path):
    names = ["refs/dog.png", "refs/dog 2/00.png", "refs/dog 2/01.png", "out/uno/Dog/0.png"]
    for name in [*names, "out/dog_2_0.png", "out/dog-7.PNG", "out/._dog.png", "out/doge.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        picture(1).save(tmp_path / name)
    layout = ReadOptions(references=tmp_path / "refs")
    account = import_pairs([tmp_path / "out"], tmp_path / "p.jsonl", layout, skip_refused=True)
    assert [(p.id, p.subject, p.reference[0].name, p.generator) for p in account.pairs] == [
        ("dog-7.PNG", "dog", "dog.png", "out"),
        ("dog_2_0.png", "dog 2", "00.png", "out"),
        ("uno/Dog/0.png", "dog", "dog.png", "uno"),
    ]
    assert ["doge.png" in problem for problem in account.refused] == [True]


def test_dreambench_plus_ratings_of_style_are_not_taken_for_ratings_of_identity(tmp_path):
    scores = {"object_00_mug-0": 4, "style_00_ink-0": 4}
    source = write_json(tmp_path / "group1/emu2-cp.json", scores)
    summary = import_pairs([source], tmp_path / "pairs.jsonl")
    assert [(r.rubric, r.score) for pair in summary.pairs for r in pair.ratings] == [
        (None, 5),
        ("dreambench-plus-style", 4),
    ]


@pytest.mark.skipif(not SHARED.exists(), reason="DreamBench++'s rating files are not at hand")
def test_dreambench_plus_has_its_known_agreement_between_the_groups(tmp_path):
    pooled = RatingOptions(scale=(0, 4))
    assert len(import_pairs([SHARED], tmp_path / "pairs.jsonl", meaning=pooled).pairs) == 1350
    assert round(check_pairs(tmp_path / "pairs.jsonl", tmp_path).alphas["human"], 3) == 0.647
