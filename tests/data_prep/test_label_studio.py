"""Label Studio projects for every kind of rubric, and the import of ratings under such rubrics."""

import csv
import json
from xml.etree import ElementTree

import pytest
import yaml

from sics import InputError, RatingOptions, import_pairs, load_rubric, read_pairs
from sics.data_prep.labelling.label_studio import write_tasks
from tests.helpers import pair_rows, rating, sics, write_rows
from tests.pages import MARKUP

PROMPT = f'[{{"a": 1}}] $generated {MARKUP}'
# Each of these is also a field of a task, or no valid name for a control.
OWN = {
    "name": "own",
    "text": "Is it worth $prompt?",
    "roles": {"reference": "Photo:", "prompt": "Asked:", "generated": "Made:"},
    "scale": [1, 10],
    "dimensions": ["prompt", "subject", "text, 文字", "text 文字@"],
}
RUBRICS = ["sics", "lithe-legacy", "prism-entity", "prism-aesthetic", "osbench-adherence", "own"]


def project(folder, name):
    """The rubric, the project's controls, and its tasks."""
    (folder / "own.yaml").write_text(yaml.safe_dump(OWN))
    rubric = load_rubric(name := folder / "own.yaml" if name == "own" else name)
    changes = {"ratings": [], "prompt": PROMPT} | (
        {} if rubric.roles.reference else {"reference": []}
    )
    rows = [row | changes for row in pair_rows(folder, subjects=1)]
    write_tasks(write_rows(folder / "pairs.jsonl", rows), folder / "project", name)
    config = ElementTree.parse(folder / "project/config.xml").getroot()
    return rubric, config, json.loads((folder / "project/tasks.json").read_text())


def export(folder, kind, tasks, answers):
    """As Label Studio 1.23 exports one annotation per task."""
    if kind == "json":
        result = [{"from_name": name, "value": {"choices": [a]}} for name, a in answers.items()]
        annotations = [{"completed_by": 1, "result": result}]
        rows = [task | {"id": 1, "annotations": annotations} for task in tasks]
    else:
        rows = [t["data"] | {"id": 1, "annotator": 1, "annotation_id": 1} | answers for t in tasks]
    if kind != "csv":
        (folder / "export.json").write_text(json.dumps(rows))
        return folder / "export.json"
    with (folder / "export.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, sorted(rows[0]))
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()}
            )
    return folder / "export.csv"


@pytest.mark.parametrize("name", RUBRICS)
def test_a_project_shows_what_the_rubric_shows_and_has_a_control_per_score(name, tmp_path):
    rubric, config, tasks = project(tmp_path, name)
    shown = {tag.get("value"): tag.tag for tag in config.iter() if "$" in tag.get("value", "")}
    roles = [role for role, words in rubric.roles if words]
    assert shown == {f"${role}": "Text" if role == "prompt" else "Image" for role in roles}
    assert all(set(roles) <= task["data"].keys() for task in tasks)
    names = [tag.get("name") for tag in config.iter() if tag.get("name")]
    assert len(set(names)) == len(names) and all(name.isidentifier() for name in names)
    levels = [[int(choice.get("value")) for choice in tag] for tag in config.iter("Choices")]
    assert levels == [list(rubric.levels)] * len(rubric.fields)
    for choice in config.find("Choices"):
        assert choice.get("hotkey") in (choice.get("value")[-1], "x")


@pytest.mark.parametrize("kind", ["json", "json-min", "csv"])
@pytest.mark.parametrize("name", RUBRICS[1:])
def test_an_export_is_imported_under_its_rubric_with_or_without_the_flag(name, kind, tmp_path):
    rubric, config, tasks = project(tmp_path, name)
    scores = list(reversed(rubric.levels))[: len(rubric.fields)]
    answers = {t.get("name"): str(s) for t, s in zip(config.iter("Choices"), scores, strict=True)}
    path, out = export(tmp_path, kind, tasks, answers), tmp_path / "rated.jsonl"
    for meaning in None, RatingOptions(rubric):
        notes = " ".join(import_pairs(path, out, meaning=meaning).notes)
        assert "no reference" not in notes and "assumed" not in notes
        for pair in read_pairs(out):
            (given,) = pair.ratings
            assert (pair.prompt, pair.subject, pair.others) == (PROMPT, "s0", {})
            assert (given.rubric, given.scale) == (rubric.name, rubric.scale)
            assert given.score == sum(scores) / len(scores)
            assert given.dimensions == (dict(zip(rubric.dimensions, scores, strict=False)) or None)


@pytest.mark.parametrize(
    ("answers", "cause"), [(["5", "4"], "no score for VQ"), (["1", "7", "1"], "7 of PF is not")]
)
def test_a_missing_or_wrong_dimension_is_named(answers, cause, tmp_path):
    _, config, tasks = project(tmp_path, "lithe-legacy")
    answers = dict(zip((tag.get("name") for tag in config.iter("Choices")), answers, strict=False))
    with pytest.raises(InputError, match=cause):
        import_pairs(export(tmp_path, "json", tasks, answers), tmp_path / "rated.jsonl")


def test_a_benchmarks_pairs_give_one_rubrics_project_and_keep_their_scales_on_import(tmp_path):
    rows = pair_rows(tmp_path, subjects=1)
    rows[0]["ratings"] = [rating(4) | {"rubric": "dreambench-plus-subject", "scale": [0, 4]}]
    for row in rows[1:]:
        row |= {"reference": [], "ratings": [rating(9) | {"rubric": "prism-entity"}]}
    words = ["data", "tasks", pairs := write_rows(tmp_path / "p.jsonl", rows), f"--out={tmp_path}"]
    assert "--rubric: dreambench-plus-subject, prism-entity" in sics(*words).stderr
    assert 'Add its "prompt"' in sics(*words, "--rubric=prism-entity").stderr
    assert sics(*words, "--rubric=dreambench-plus-subject").stdout == "1 task\n"
    imported = import_pairs(pairs, tmp_path / "again.jsonl").pairs
    assert [pair.mean_rating for pair in imported] == [4, 9, 9]
    mapped = import_pairs(pairs, tmp_path / "mapped.jsonl", meaning=RatingOptions(scale=(1, 10)))
    assert (mapped.pairs[0].mean_rating, mapped.pairs[0].ratings[0].rubric) == (5, None)


def test_dimensions_are_mapped_with_their_score_which_may_be_left_out(tmp_path):
    given = {"rater": "a", "dimensions": {"si": "10", "PF": 5, "VQ": 0, "other": 7}}
    path = write_rows(tmp_path / "in.jsonl", [{"id": "a", "ratings": [given]}])
    meaning = RatingOptions("lithe-legacy", scale=(0, 10))
    (pair,) = import_pairs(path, tmp_path / "out.jsonl", meaning=meaning).pairs
    assert pair.ratings[0].dimensions == {"SI": 5, "PF": 3, "VQ": 1, "other": 7}
    assert (pair.mean_rating, pair.ratings[0].original.score) == (3, 5)


@pytest.mark.parametrize("kind", ["json", "csv"])
def test_a_doubtful_pair_stays_marked_after_it_is_rated(kind, tmp_path):
    rows = [row | {"selected_for": {"doubt": 1}} for row in pair_rows(tmp_path, subjects=1)]
    write_tasks(write_rows(tmp_path / "pairs.jsonl", rows), tmp_path / "project")
    tasks = json.loads((tmp_path / "project/tasks.json").read_text())
    rated = import_pairs(export(tmp_path, kind, tasks, {"score": "3"}), tmp_path / "rated.jsonl")
    assert [pair.others["selected_for"] for pair in rated.pairs] == [{"doubt": 1}] * 3
