import json

import pytest
from playwright.sync_api import expect

from tests.helpers import pair_rows, sics, write_rows
from tests.pages import gallery_page


def prefers(row, other, *results):
    row["preferences"] = row.get("preferences", []) + [
        {"rater": f"r{n}", "source": "human", "against": other["id"], "result": result}
        for n, result in enumerate(results)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("rated", [False, True])
def test_accuracy_leaves_ties_out_and_counts_equal_scores_as_half(rated, tmp_path):
    rows = pair_rows(tmp_path, subjects=6)
    for row in rows:
        row |= {"half": "first" if row["subject"] < "s2" else "second"}
        row["ratings"] = row["ratings"] * rated
    for first, second, third in zip(rows[::3], rows[1::3], rows[2::3], strict=True):
        prefers(first, second, "win", "win", "loss")
        prefers(third, first, "loss")
        prefers(second, third, "tie")
    for name, scores in {"good": [3, 2, 1], "flat": [1, 2, 1]}.items():
        scored = [{"id": row["id"], "score": scores[n % 3]} for n, row in enumerate(rows)]
        write_rows(tmp_path / f"{name}.jsonl", scored)
    flags = ["--scores=flat.jsonl", "--scores=good.jsonl", "--by=half", "--out=out"]
    result = sics("align", write_rows(tmp_path / "pairs.jsonl", rows), *flags, cwd=tmp_path)
    assert result.returncode == 0 and "good has a preference accuracy of 0.750" in result.stdout
    report = json.loads((tmp_path / "out/alignment.json").read_text())
    good, flat, results = *map(report["judges"].get, ["good", "flat"]), report["preferences"]
    assert (good["preference_accuracy"], flat["preference_accuracy"]) == (3 / 4, 1.5 / 4)
    assert good["preference_accuracy_ci"] == pytest.approx([0.75, 0.75])
    assert (good["preference_n"], good["kendall"] is not None) == (24, rated)
    assert (results["n"], results["ties"], results["raters_agreement"]) == (30, 6, 1 / 3)
    assert [(c["first"], c["difference"], c["outcome"]) for c in results["comparisons"]] == [
        ("good", 0.375, "ahead")
    ]
    assert results["breakdowns"]["half"]["first"]["good"]["preference_n"] == 8
    if not rated:
        with gallery_page(tmp_path / "out") as page:
            page.get_by_label("Disagreement from").fill("1")
            expect(page.get_by_role("status")).to_have_text("12 of 18 images")
            expect(page.locator("article").first).to_contain_text("r0 preferred s0-1")
