"""A judge of several rubrics and dimensions, and Qwen3-VL, through each engine."""

import os

import pytest
from playwright.sync_api import expect

import sics
from tests.helpers import SICS, saved, served
from tests.pages import chromium
from tests.rubrics import PROMPT
from tests.serve.calls import PAIRS, call, needs_vllm, pair_body, score
from tests.serve.test_page import DROP

pytestmark = pytest.mark.slow


def in_vllm(judge):
    command = [os.environ["SICS_VLLM_PYTHON"], *SICS[1:], "serve", "--engine=vllm"]
    return served(*command, f"judge={judge}", "--precision=fp32", "--enforce-eager")


@pytest.fixture(scope="module", params=["embedded", pytest.param("vllm", marks=needs_vllm)])
def suite_url(suite_judge, warm_sics, request):
    embedded = served(*warm_sics, "serve", suite_judge)
    with in_vllm(suite_judge) if request.param == "vllm" else embedded as url:
        yield url


def test_served_dimensions_have_the_local_probabilities(suite_url, suite_judge):
    local, remote = sics.load_judge(suite_judge), sics.load_judge(suite_url)
    for pair in PAIRS:
        expected = local.score(*pair, prompt=PROMPT).dimension_probabilities
        asked = remote.score(*pair, prompt=PROMPT).dimension_probabilities
        posted = score(suite_url, *pair, prompt=PROMPT)["dimension_probabilities"]
        for name in ("identity", "prompt"):
            assert asked[name] == pytest.approx(expected[name], abs=1e-3)
            assert posted[name] == pytest.approx(expected[name], abs=1e-3)


def test_a_request_chooses_among_the_judges_rubrics(suite_url, suite_judge):
    image = PAIRS[0][1]
    expected = sics.load_judge(suite_judge, rubric="alone").score(None, image, prompt="a").score
    remote = sics.load_judge(suite_url, rubric="alone")
    assert remote.score(None, image, prompt="a").score == pytest.approx(expected, abs=1e-3)
    body = pair_body(image, image, prompt="a", rubric="alone") | {"reference": []}
    assert call(suite_url, "/v1/score", body)[1]["score"] == pytest.approx(expected, abs=1e-3)
    status, answer = call(suite_url, "/v1/score", body | {"rubric": "both.yaml"})
    assert status == 400 and "has only both, alone" in answer["error"]["message"]


def test_the_page_offers_each_rubric_and_shows_each_dimension(suite_url):
    expected = score(suite_url, *PAIRS[0], prompt="a dog")["dimension_probabilities"]
    with chromium() as browser:
        page = browser.new_page()
        page.goto(suite_url.removesuffix("/v1"))
        page.get_by_label("The prompt").fill("a dog")
        page.keyboard.press("Enter")
        for zone, image in zip(["#reference", "#generated"], PAIRS[0], strict=True):
            page.locator(zone).evaluate(DROP, [list(saved(image))])
        expect(page.locator("meter")).to_have_count(20, timeout=60_000)
        shown = [meter.evaluate("m => m.value") for meter in page.locator("meter").all()]
        assert shown == pytest.approx([*expected["identity"], *expected["prompt"]], abs=1e-3)
        page.get_by_label("Rubric").select_option("alone")
        expect(page.locator("meter")).to_have_count(5, timeout=60_000)
        expect(page.locator("#reference")).to_be_hidden()


@needs_vllm
def test_vllm_gives_a_qwen3_judges_local_probabilities(train, qwen3):
    folder = train(model=str(qwen3), max_steps=8)
    with in_vllm(folder) as url:
        for pair in PAIRS:
            expected = sics.load_judge(folder).score(*pair).probabilities
            assert score(url, *pair)["probabilities"] == pytest.approx(expected, abs=1e-3)
