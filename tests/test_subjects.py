"""Both Unicode spellings of an accented name are one subject, in every stage."""

import json
from unicodedata import normalize

import pytest

import sics
from sics.io.files import digest
from sics.migrations.fingerprints import is_fingerprinted
from sics.subjects import subject_fingerprint
from tests.helpers import pair_rows, write_rows

SPELLINGS = [normalize(form, "Café") for form in ("NFC", "NFD")]


def test_a_test_subject_is_not_trained_on_under_its_other_spelling(tmp_path):
    rows, test = pair_rows(tmp_path), pair_rows(tmp_path, subjects=1, first=9)
    rows[0]["subject"], rows[5]["other_subjects"] = SPELLINGS[0], [SPELLINGS[0].upper()]
    test_file = write_rows(tmp_path / "t.jsonl", [row | {"subject": SPELLINGS[1]} for row in test])
    pairs = write_rows(tmp_path / "p.jsonl", rows)
    info = sics.build_dataset(pairs, tmp_path / "data", test=test_file)
    assert info.dropped["a subject of the test file"] == [rows[0]["id"], rows[5]["id"]]


def test_an_import_and_a_report_count_one_subject(tmp_path):
    lines = [f"{i},{name},{rater},{i}" for i in range(4) for rater, name in enumerate(SPELLINGS)]
    (tmp_path / "a.csv").write_text("\n".join(["id,subject,rater,score", *lines]))
    meaning = sics.RatingOptions(scale=(0, 5))
    pairs = sics.import_pairs([tmp_path / "a.csv"], tmp_path / "p.jsonl", meaning=meaning).pairs
    pairs[0].subject = SPELLINGS[1]
    sics.write_pairs(tmp_path / "p.jsonl", pairs)
    sics.align(tmp_path / "p.jsonl", tmp_path / "out", as_judges=["0"])
    labels = json.loads((tmp_path / "out/alignment.json").read_text())["labels"]
    assert (labels["pairs"], labels["subjects"]) == (4, 1)


@pytest.mark.parametrize("trained", SPELLINGS)
@pytest.mark.parametrize("asked", SPELLINGS)
def test_released_and_new_fingerprints_match_either_spelling(trained, asked):
    assert is_fingerprinted(asked, {digest(trained.casefold())})
    assert is_fingerprinted(asked, {subject_fingerprint(trained)})
    assert not is_fingerprinted("Cafe", {digest(trained.casefold()), subject_fingerprint(trained)})
