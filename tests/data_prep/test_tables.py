"""Tables, as people save them."""

import json
import zipfile

import openpyxl
import pytest

from sics import InputError, read_pairs
from sics.data_prep.importing.columns import ReadOptions
from sics.data_prep.importing.ratings import RatingOptions
from sics.data_prep.importing.run import import_pairs
from tests.helpers import picture, rating, sics, write_rows

CLEAN = (
    "id,reference,generated,score,explanation,rater\n"
    '007,img/a.png,img/b.png,4,"Same coat,\nlonger ears",a\n'
    "007,img/a.png,img/b.png,2.5,,b\n"
    "8,img/a.png,img/c.png,0,=1+1,a\n"
)
EXPECTED = [
    ("007", "b.png", [("a", 4, "Same coat,\nlonger ears"), ("b", 2.5, None)]),
    ("8", "c.png", [("a", 0, "=1+1")]),
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "img").mkdir()
    for seed, name in enumerate("abc"):
        picture(seed).save(tmp_path / "img" / f"{name}.png")
    return tmp_path


def imported(folder, text, name="t.csv", layout=None, **meaning):
    if text is not None:
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    import_pairs(
        [folder / name],
        folder / "out/pairs.jsonl",
        layout,
        RatingOptions(**{"scale": (0, 5)} | meaning),
        overwrite=True,
    )
    return read_pairs(folder / "out/pairs.jsonl")


def gist(pairs):
    assert all(image.is_file() for pair in pairs for image in pair.images)
    return [
        (p.id, p.generated.name, [(r.rater, r.score, r.explanation) for r in p.ratings])
        for p in pairs
    ]


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"coat{mark}", "coat,")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + separated(";").replace("2.5", "2,5").replace(";4;", ";4,0;"),
        separated("\t").replace("\t4\t", "\t4.0\t"),
        separated(", "),
        CLEAN.replace("id,reference,generated,score", " ID ,Reference Image,GENERATED, Score"),
        "Study 3: score, by rater\n,,,\n\n" + CLEAN.replace("\n8", "\n,,,,,\n\n8") + "\n\n",
        CLEAN.replace("img/", "img\\"),
        CLEAN.replace("img/", "C:\\Users\\me\\study\\img\\"),
        CLEAN.replace(",a\n", ",a,,\n").replace(",4,", ",4 - High,"),
        CLEAN.replace("=1+1,a", "=1+1,A.").replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("007,img/a.png,img/b.png,2", "007,,,2"),
        'id,ref,output,rater_a,rater_a_reason,rater_b\n007,img/a.png,img/b.png,4,"Same coat,\n'
        'longer ears",2.5\n8,img/a.png,img/c.png,0,=1+1,N/A',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(folder, text):
    imported_gist = gist(imported(folder, text))
    assert json.dumps(imported_gist).replace("rater_", "") == json.dumps(
        gist(imported(folder, CLEAN))
    )
    assert gist(imported(folder, CLEAN)) == EXPECTED


def test_a_workbook_is_read_as_it_is_shown(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Round 1")
    for row in [
        ["Ratings"],
        [],
        ["Id", "Generated", "Score"],
        [7, "img/b.png", 4],
        [8.0, "img/c.png", "2,5"],
    ]:
        sheet.append([None, *row])
    sheet["B4"].number_format = "000"
    book.save(folder / "t.xlsx")
    expected = [("007", "b.png", [("rater1", 4, None)]), ("8", "c.png", [("rater1", 2.5, None)])]
    assert gist(imported(folder, None, "t.xlsx")) == expected
    book.copy_worksheet(sheet)
    book.save(folder / "t.xlsx")
    with pytest.raises(InputError, match=r"Round 1, Round 1 Copy\. Name one with --sheet"):
        imported(folder, None, "t.xlsx")
    assert gist(imported(folder, None, "t.xlsx", ReadOptions(part="round 1"))) == expected


def test_a_merged_cell_fills_its_rows_and_an_unsaved_formula_is_refused(folder):
    book = openpyxl.Workbook()
    for row in [["generated", "score", "rater"], ["img/b.png", 4, "a"], ["img/c.png", 2]]:
        book.active.append(row)
    book.active.merge_cells("C2:C3")
    book.save(folder / "t.xlsx")
    assert [pair.ratings[0].rater for pair in imported(folder, None, "t.xlsx")] == ["a", "a"]
    book.active["B3"] = "=B2"
    book.save(folder / "t.xlsx")
    with pytest.raises(InputError, match="the formula in B3 has no saved result"):
        imported(folder, None, "t.xlsx")


def test_what_was_guessed_or_left_out_is_said(folder):
    (folder / "img/t.csv").write_text("generated,rater1,rater2,mean\nC:\\else\\a.png,0.2,0.9,0.55")
    files = [folder / "img/t.csv"], folder / "p.jsonl"
    said = " ".join(
        import_pairs(
            *files, meaning=RatingOptions(scale=(0, 1), without=[("rater", "rater1")])
        ).notes
    )
    for part in ["from: rater1, rater2", "Mapped 0 to 1", "names alone: 1", "rater=rater1: 1"]:
        assert part in said
    with pytest.raises(InputError, match="matches no pair"):
        import_pairs(*files, meaning=RatingOptions(scale=(0, 1), without=[("ratr", "rater1")]))
    with pytest.raises(InputError, match="sics data import"):
        read_pairs(folder / "img/t.csv")


def test_other_headers_are_mapped_and_other_columns_are_kept(folder):
    text = "Photo,Result,A,B,Seed\nimg/a.png,img/b.png,1,5,9\nimg/c.png,img/b.png,3,,9\n"
    layout = ReadOptions({"reference": "photo", "generated": "Result"}, raters=["A", "B"])
    first, second = imported(folder, text, layout=layout, scale=(1, 5), source="model")
    assert (first.id, second.id, first.others) == ("img/b.png", "img/b.png#2", {"seed": "9"})
    assert [(r.rater, r.score, r.original.score, r.source) for r in first.ratings] == [
        ("A", 0, 1, "model"),
        ("B", 5, 5, "model"),
    ]
    assert (second.ratings[0].score, second.ratings[0].original.scale) == (2.5, (1, 5))


def test_a_file_a_rater_gives_one_pair(folder):
    for name, score in [("first", 1), ("second", 2)]:
        (folder / f"{name}.csv").write_text(
            f"reference,generated,score\nimg/a.png,img/b.png,{score}"
        )
    meaning = RatingOptions(scale=(0, 5))
    (pair,) = import_pairs(sorted(folder.glob("*.csv")), folder / "p.jsonl", meaning=meaning).pairs
    assert [(r.rater, r.score) for r in pair.ratings] == [("first", 1), ("second", 2)]


def test_the_counts_add_up_and_refused_rows_are_listed_by_line(folder):
    bad = [
        "9,img/a.png,img/c.png,7,,a",
        "9,img/a.png,img/c.png,good,,a",
        "8,img/a.png,img/c.png,1,,a",
    ]
    bad += ["8,img/a.png,img/b.png,1,,c", "9,img/a.png,img/c.png,4,5,why,a", "Later,,,3,,"]
    other = ["10,img/b.png,img/c.png,,,a", "8,img/a.png,img/c.png,1,,trainee"]
    (folder / "t.csv").write_text(CLEAN + "\n".join(bad + other))
    (folder / "p.jsonl").write_text("mine")
    words = ["data", "import", "t.csv", "--out=p.jsonl", "--without=rater=trainee", "--scale=0-5"]
    words.append("--overwrite")
    refused = sics(*words, cwd=folder)
    assert (refused.returncode, (folder / "p.jsonl").read_text()) == (2, "mine")
    skipped = sics(*words, "--skip-refused", cwd=folder)
    causes = [
        "the score 7",
        "the score 'good'",
        "'a' has already",
        "the id '8'",
        "more cells",
        "no gen",
    ]
    for line, cause in enumerate(causes, start=6):
        assert f"t.csv:{line}: {cause}" in refused.stderr and f":{line}: {cause}" in skipped.stderr
    assert skipped.stdout.splitlines() == [
        "11 rows = 3 rated + 1 with no score + 1 left out (rater=trainee) + 6 refused",
        "3 pairs, with 3 ratings",
    ]
    assert "Assumed that the raters are people" in skipped.stderr


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "", "has no rows"),
        ("t.csv", "id,generated,score\n", "has no rows"),
        ("t.csv", CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("t.csv", CLEAN.replace('ears"', "ears"), r"t\.csv:2: .*Close each quoted cell"),
        ("t.csv", CLEAN.replace("score", "grade"), "--column score=NAME"),
        ("t.csv", CLEAN.replace("explanation", "Score"), "two columns are named 'score'"),
        ("t.csv", CLEAN.replace("explanation", "rater1"), "--raters rater1 or --column score="),
        ("t.csv", "gen,output,score\na,b,1", "gen or output could be the generated"),
        ("t.csv", CLEAN.replace("rater", "source"), "`--column source=`"),
        ("t.csv", "generated,score\nhttps://example.org/a.png,1", "is a URL"),
        ("t.csv", "generated,score\nC:\\x\\img\\a.png,1\nC:\\y\\img\\a.png,2", "could both be"),
        ("t.csv", "generated,score\na.png," + "1" * 10**6, "1,000,000 characters per line"),
        ("t.csv", "generated,score" + "".join(f",c{i}" for i in range(999)), "1,000 columns"),
        ("t.json", "[" * 10**5, "nested over 32"),
        ("t.jsonl", '{"generated": "a", "score": 1, "x": ' + "[" * 40 + "]" * 40 + "}", "nested"),
        ("t.jsonl", '{"generated": "a", "score": 1, "x": "\\ud83d"}', "half of an emoji"),
        ("t.json", '[{"generated": "a", "score": true}]', "item 1: the score 'True'"),
        ("t.xlsx", "id,score", "not a readable workbook"),
        ("t.parquet", "id,score", "not a readable Parquet"),
        ("t.csv", "generated,rater1,rater_second\na,1,2", "rater_second looks like"),
        ("t.json", '{"generated": {"0": "a"}, "score": {"0": 1}}', 'orient="records"'),
        ("t.ods", "x", r"save it as \.csv"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unclear_or_broken_file_names_its_cause(folder, name, text, cause):
    with pytest.raises(InputError, match=cause):
        imported(folder, text, name)
    assert not (folder / "out/pairs.jsonl").exists()


def test_a_file_past_the_size_limit_is_refused_even_when_compressed(folder, monkeypatch):
    monkeypatch.setattr("sics.data_prep.importing.columns.MAX_FILE_BYTES", 2**20)
    with zipfile.ZipFile(folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 2**21)
    for text, name in [(None, "t.xlsx"), ("\n" * 2**21, "t.csv")]:
        with pytest.raises(InputError, match="is larger than 1 MiB"):
            imported(folder, text, name)


@pytest.mark.parametrize("scores", ["12345", "01234", "01"])
def test_scores_that_do_not_reach_both_ends_need_their_scale(tmp_path, scores):
    (tmp_path / "t.csv").write_text("id,score\n" + "".join(f"{n},{n}\n" for n in scores))
    words = ["data", "import", "t.csv", "--out=p.jsonl", "--skip-refused"]
    refused = sics(*words, cwd=tmp_path)
    assert refused.returncode == 2 and "--scale LOW-HIGH" in refused.stderr
    assert not (tmp_path / "p.jsonl").exists()
    sics(*words, f"--scale={scores[0]}-{scores[-1]}", cwd=tmp_path)
    first, *_, last = read_pairs(tmp_path / "p.jsonl")
    assert (first.mean_rating, last.mean_rating) == (0, 5)


def test_a_pairs_file_settles_its_own_scale_and_no_other_files(tmp_path):
    pairs = write_rows(tmp_path / "a.jsonl", [{"id": "a", "ratings": [rating(3)]}])
    assert import_pairs(pairs, tmp_path / "p.jsonl").pairs[0].mean_rating == 3
    (tmp_path / "full.csv").write_text("id,score\na,0\nb,5")
    (tmp_path / "likert.csv").write_text("id,score\na,1\nb,5")
    with pytest.raises(InputError, match=r"^\S*likert.csv: the scores run from 1 to 5"):
        import_pairs([pairs, *tmp_path.glob("*.csv")], tmp_path / "q.jsonl")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,rater,score\na,GPT-4o,0\nb,GPT-4o,5"),
        ("qwen2.5-vl.csv", "id,score\na,0\nb,5"),
        ("t.csv", "ref,chosen,rejected,rater\nr.png,a.png,b.png,claude"),
    ],
)
def test_a_rater_that_may_be_a_model_needs_its_source(folder, name, text):
    with pytest.raises(InputError, match=r"may name a model\. Name the models"):
        imported(folder, text, name, scale=None)
    imported(folder, text, name, scale=None, source="model")
    assert "human" not in (folder / "out/pairs.jsonl").read_text()


def test_the_models_among_the_raters_can_be_named(folder):
    text = "id,rater,score\na,gpt-4o,0\na,Hillman,5"
    (pair,) = imported(folder, text, model_raters=["GPT-4o"])
    assert [rating.source for rating in pair.ratings] == ["model", "human"]
    with pytest.raises(InputError, match="no rater is named 'gpt4'"):
        imported(folder, text, model_raters=["gpt4"], source="human")
