import numpy as np
import pytest
from playwright.sync_api import expect

from sics.eval.alignment.run import align
from sics.judges.specs import JudgeSpec
from sics.records import Pair, Score
from sics.scoring.disagreements import SHOWN, worst
from tests.helpers import pair_rows, rating, read_lines, write_rows
from tests.pages import MARKUP, gallery_page, offline_page


@pytest.mark.slow
def test_the_page_draws_offline_and_shows_markup_as_text(tmp_path):
    rows, scores = pair_rows(tmp_path), []
    for i, row in enumerate(rows):
        row["generator"] = MARKUP * (i % 2)
        row["ratings"].append(rating(i % 6, MARKUP, rater=MARKUP))
        odds = np.random.default_rng(i).dirichlet(np.ones(6))
        verdict = {"score": odds @ range(6), "level": int(odds.argmax()), "explanation": MARKUP}
        scores.append({"id": row["id"], "probabilities": odds.tolist(), **verdict})
    file = write_rows(tmp_path / "scores.jsonl", [*scores, {"id": MARKUP, "score": 1}])
    align(write_rows(tmp_path / "pairs.jsonl", rows), tmp_path, scores={MARKUP: file, "b": file})

    for width in 1280, 360:
        with offline_page(tmp_path / "report.html", width) as page:
            expect(page.locator("article p").nth(1)).to_contain_text(f" {MARKUP}")
            assert page.locator("img").count() == 2 * (3 + 2 * SHOWN)

    with gallery_page(tmp_path, 320) as page:
        page.get_by_role("link", name="Back to the report").click()
        (second := page.locator("details", has=page.locator("article")).last).click()
        second.get_by_title("Enlarge").first.click()
        expect(page.locator("[name=score]")).to_have_value("b")
        expect(page.get_by_role("dialog").locator(".score").first).to_contain_text("b: ")


def test_the_worst_are_those_out_of_order_on_any_scale():
    pairs = [Pair(id=i, ratings=[rating(score)]) for i, score in enumerate([0, 0, 1, 3, 5, 5])]
    scores = [Score(id=i, score=s) for i, s in enumerate([0.1, 0.2, 0.9, 0.4, 0.3, None])]
    assert [pair.id for pair, _ in worst(pairs, scores)] == ["2", "4"]


@pytest.mark.slow
def test_a_judge_is_asked_to_explain_only_the_worst(judge, pairs_file, tmp_path):
    align(pairs_file, tmp_path, judges={"j": JudgeSpec(str(judge))})
    rows = read_lines(tmp_path / "scores/j.jsonl")
    assert sum(row["explanation"] is not None for row in rows) == SHOWN
