"""Cells, quotes, settings and paths, as people and spreadsheets really write them."""

import pytest

from sics import InputError, PairError, load_recipe, load_rubric
from sics.io.spreadsheets import as_number, read_csv
from sics.judges.specs import split_name


@pytest.mark.parametrize(
    "cell",
    [
        "4 - High",
        "4-High",
        "4 – very alike",
        "4: high",
        "4 (high)",
        "4 - Maybe",
        "4 - 高",
        "4-Marginal",
    ],
)
def test_a_form_option_is_its_number(cell):
    assert as_number(cell) == 4


@pytest.mark.parametrize(
    "cell",
    ["5-Jan", "01-May", "5-Jan-26", "5 - Mar", "Jan-05", "5-janv.", "2-Mai", "5-янв", "1/5/2026",
     "2026-01-05 00:00:00"],
)  # fmt: skip
def test_a_date_is_refused_as_a_date(cell):
    with pytest.raises(PairError, match="is a date"):
        as_number(cell)


@pytest.mark.parametrize(
    "cell",
    ["3-D", "4-ish", "3 (or 4)", "4 (out of 10)", "2-dog.png", "3-4", "4/5", "4:30 PM", "5th"],
)
def test_another_cell_that_starts_with_a_digit_is_refused(cell):
    with pytest.raises(PairError, match="not a number"):
        as_number(cell)


def rows_of(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    return [row for _, row in read_csv(tmp_path / "a.csv", {"score"}).rows]


@pytest.mark.parametrize("fence", ["```", "```,,", "~~~~ "])
def test_a_markdown_fence_around_a_table_is_no_row(fence, tmp_path):
    text = f"Here it is:\n```csv\nid,score,why\na,4,```\n{fence}\n\n"
    assert rows_of(tmp_path, text) == [{"id": "a", "score": "4", "why": "```"}]
    with pytest.raises(InputError, match=r"a\.csv:7: this line follows the Markdown fence"):
        rows_of(tmp_path, f"{text}Is there anything else?\n")


@pytest.mark.parametrize(
    "text",
    [
        'id,score,why\na,4,"same ears\nb,2,other ears\nc,1,about 5"\nd,3,fine\n',
        'id,score,why\na,4,"same ears\nb,2,about 5"\n',
        'why;score;file\n"same;4;a.png\nother;;b.png\nabout 5";1;c.png\n',
        'file,why,score\na.png,"same,4\nb.png,about 5",2\n',
        'score,file,why\n,a.png,"same\n,b.png,about 5"\n',
        'why,score\n"same,4\nabout 5",2\n',
    ],
)
def test_a_stray_quote_that_swallows_rows_is_reported(text, tmp_path):
    with pytest.raises(InputError, match=r"a.csv:2: a quote on this line is not closed until line"):
        rows_of(tmp_path, text)


@pytest.mark.parametrize(
    "why",
    ["Same:\ncolour, shape, and size", "Ears\n2, not 3", "a\n\nb.png", "1. ears\n2. tail, 3 legs"],
)
@pytest.mark.parametrize(
    "table", ['id,score,why\na,4,"{}"\nb,2,no\n', 'why,id,score\n"{}",a,4\nno,b,2\n']
)
def test_an_explanation_of_several_lines_is_one_cell(why, table, tmp_path):
    rows = rows_of(tmp_path, table.format(why))
    assert [row["why"] for row in rows] == [why, "no"]


def recipe(tmp_path, line):
    (tmp_path / "mine.yaml").write_text(f"model: m\n{line}\n")
    return load_recipe(tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("seed", "0123", 123),
        ("seed", "089", 89),
        ("max_steps", "1_000", 1000),
        ("max_steps", "null", None),
        ("learning_rate", "1e-4", 1e-4),
        ("explanations", "no", False),
        ("model_revision", "0123456", "0123456"),
        ("model_revision", "1.10", "1.10"),
        ("model_revision", "2026-01-05", "2026-01-05"),
    ],
)
def test_a_yaml_value_is_read_as_typed(key, text, value, tmp_path):
    assert getattr(recipe(tmp_path, f"{key}: {text}"), key) == value


@pytest.mark.parametrize("line", ["lora_rank: yes", "seed: true", "epochs: on", "max_steps: 1:30"])
def test_a_yaml_value_that_is_no_number_is_refused(line, tmp_path):
    with pytest.raises(InputError, match=f"mine.yaml:2: {line.partition(':')[0]}"):
        recipe(tmp_path, line)


def test_a_boolean_from_python_is_no_number_and_a_rubrics_word_stays_a_word(tmp_path):
    with pytest.raises(InputError, match="lora_rank"):
        load_recipe("smolvlm-cpu", {"lora_rank": True})
    (tmp_path / "r.yaml").write_text("name: no\ntext: yes\nroles: {generated: on}\nscale: [1, 010]")
    rubric = load_rubric(tmp_path / "r.yaml")
    assert (rubric.name, rubric.text, rubric.scale) == ("no", "yes", (1, 10))


@pytest.mark.parametrize(
    ("word", "name", "value"),
    [
        ("runs/lr=0.1/judge", None, "runs/lr=0.1/judge"),
        ("runs/lr=0.1", None, "runs/lr=0.1"),
        ("runs/lr=0.1/typo", None, "runs/lr=0.1/typo"),
        ("runs/lr=0.1/mine.py:Mine", None, "runs/lr=0.1/mine.py:Mine"),
        ("a=runs/lr=0.1/judge", "a", "runs/lr=0.1/judge"),
        ("lr=0.1=runs/lr=0.1/judge", "lr=0.1", "runs/lr=0.1/judge"),
        ("org/model=runs", "org/model", "runs"),
        ("a=dinov2", "a", "dinov2"),
        ("a=http://127.0.0.1:9/v1", "a", "http://127.0.0.1:9/v1"),
    ],
)
def test_a_path_may_contain_an_equals_sign(word, name, value, tmp_path, monkeypatch):
    (tmp_path / "runs/lr=0.1/judge").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert split_name(word) == (name, value)
