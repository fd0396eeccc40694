import pytest
from playwright.sync_api import expect

from tests.eval.bench.runs import bench, custom_suite, outputs, score_by_colour
from tests.pages import MARKUP, offline_page


@pytest.mark.slow
def test_the_page_draws_offline_and_shows_markup_as_text(mock, tmp_path):
    score_by_colour(mock, explanation=MARKUP)
    data = custom_suite(tmp_path / "data", prompt=MARKUP, **{MARKUP: MARKUP})
    folder = outputs(tmp_path / "m", [[0, 1], [2, 3], [4, 5], [2, 2]])
    name = "<b>bold</b>"
    bench("custom", data, tmp_path / "out", f"--outputs={name}={folder}", f"--judge={mock.url}")
    for width in 1280, 360:
        with offline_page(tmp_path / "out/report.html", width) as page:
            expect(page.locator("article p").nth(1)).to_contain_text(f"5.000 {MARKUP}")
            expect(page.locator("table.heat").first).to_contain_text(name)
            assert page.locator("article img").count() == 12
