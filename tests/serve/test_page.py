import re

import pytest
from playwright.sync_api import expect

from tests.helpers import saved, served
from tests.pages import chromium
from tests.serve.calls import FORM, KEY, PAIRS, call, form, inline, pair_body, score

pytestmark = pytest.mark.slow

DROP = """(zone, files) => {
  const dataTransfer = new DataTransfer();
  files.forEach((data, n) => dataTransfer.items.add(new File([new Uint8Array(data)], `${n}.png`)));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
CALL = """async ([url, pair]) => {
  const headers = { "Content-Type": "application/json" };
  const options = { method: "POST", headers, body: JSON.stringify(pair) };
  const response = await fetch(`${url}/score`, options);
  return (await response.json()).score;
}"""


def test_a_list_of_outputs_gets_a_verdict_each_and_a_broken_one_fails_alone(url):
    (reference, first), (_, second) = PAIRS[:2]
    expected = [score(url, reference, image)["score"] for image in (first, second)]
    body = pair_body(reference, first) | {"generated": [inline(i) for i in (first, b"?", second)]}
    verdicts = call(url, "/v1/score", body)[1]["verdicts"]
    assert [verdicts[0]["score"], verdicts[2]["score"]] == pytest.approx(expected, abs=1e-4)
    assert verdicts[1]["score"] is None and "not a readable image" in verdicts[1]["error"]
    files = [("reference", reference), ("generated", first), ("generated", second)]
    upload = form(*((name, saved(image)) for name, image in files))
    upload = b'--boundary\r\nContent-Disposition: form-data; name="model"\r\n\r\njudge\r\n' + upload
    verdicts = call(url, "/v1/score", upload, content_type=FORM)[1]["verdicts"]
    assert [verdict["score"] for verdict in verdicts] == pytest.approx(expected, abs=1e-4)
    assert call(url, "/v1/score", body | {"generated": [inline(first)] * 17})[0] == 400


def test_each_dropped_output_gets_a_row_from_all_references(url):
    references, output = [PAIRS[0][0], PAIRS[1][0]], PAIRS[0][1]
    body = pair_body(output, output, model="explaining") | {"reference": [*map(inline, references)]}
    expected = call(url, "/v1/score", body)[1]
    with chromium() as browser:
        page = browser.new_page()
        page.goto(url.removesuffix("/v1"))
        expect(page.get_by_role("status")).to_have_text("This server needs its key.")
        expect(page.get_by_text("lite judge compares faces")).to_be_visible()
        page.get_by_label("API key").fill(KEY)
        page.get_by_role("button", name="Connect").click()
        page.locator("#model").select_option("explaining")
        page.locator("#reference").evaluate(DROP, [list(saved(image)) for image in references])
        page.route("**/v1/score", lambda route: route.abort(), times=1)
        page.locator("#generated").evaluate(DROP, [list(saved(output)), list(b"<b>no image</b>")])
        good, bad = page.locator("article").all()
        expect(bad.get_by_role("alert")).to_contain_text("1.png is not a readable image")
        expect(good.get_by_role("alert")).to_contain_text("0.png was not scored. The server cannot")

        good.get_by_role("button", name="Try again").click()
        expect(good.locator(".score")).to_have_text(f"{expected['score']:.2f}")
        expect(good.locator(".explanation")).to_have_text(expected["explanation"])
        expect(good.get_by_role("rowheader").nth(1)).to_have_text("1: very low")
        shown = [meter.evaluate("m => m.value") for meter in page.locator("meter").all()]
        assert shown == pytest.approx(expected["probabilities"], abs=1e-4)


def test_with_no_key_the_page_works_and_only_an_allowed_site_can_call(
    suite_judge, warm_sics, shelf
):
    site, rubric = f"http://{shelf.name}", "--rubric=alone"
    body = pair_body(*PAIRS[0], prompt="a dog") | {"reference": []}
    with (
        served(
            *warm_sics, "serve", f"judge={suite_judge}", rubric, f"--allow-origin={site}"
        ) as url,
        chromium() as browser,
    ):
        expected = call(url, "/v1/score", body)[1]["score"]
        page = browser.new_page()
        page.goto(url.removesuffix("/v1"))
        page.locator("#generated").evaluate(DROP, [list(saved(PAIRS[0][1]))])
        page.get_by_label("The prompt").fill("a dog")
        page.keyboard.press("Enter")
        expect(page.locator(".score")).to_have_text(f"{expected:.2f}")

        page.goto(site)
        assert page.evaluate(CALL, [url, body]) == pytest.approx(expected, abs=1e-4)
        other_site = site.replace("127.0.0.1", "localhost")
        assert call(url, "/v1/score", pair_body(*PAIRS[0]), origin=other_site)[0] == 403


def test_outputs_are_ranked_and_a_changed_file_is_judged_again(url, tmp_path):
    (reference, first), (_, second) = PAIRS[:2]
    by_score = {score(url, reference, image)["score"]: image for image in (first, second)}
    (low, worse), (high, better) = sorted(by_score.items())
    files = [tmp_path / "a.png", tmp_path / "b.png"]
    worse.save(files[0]), better.save(files[1])
    with chromium() as browser:
        page = browser.new_page()
        page.goto(url.removesuffix("/v1"))
        for key, status in ("clé…", "This key is wrong"), (KEY, "^$"):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Connect").click()
            expect(page.get_by_role("status")).to_have_text(re.compile(status))
        page.locator("#model").select_option("judge")
        page.locator("#reference").evaluate(DROP, [list(saved(reference))])
        page.locator("#generated input").set_input_files(files)
        expect(page.locator(".rank")).to_have_text(["Rank 1 of 2", "Rank 2 of 2"])
        expect(page.locator("h2")).to_have_text(["b.png", "a.png"])
        expect(page.locator(".score")).to_have_text([f"{high:.2f}", f"{low:.2f}"])
        better.save(files[0])
        # A browser reports a choice only if it differs from the one that the input holds.
        expect(page.locator("#generated input")).to_have_value("")
        page.locator("#generated input").set_input_files(files)
        expect(page.locator(".rank")).to_have_text(["Rank 1 of 2"] * 2)
