"""Opens a report in Chromium, and checks what holds for every one."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import CHROMIUM

MARKUP = '<img src="http://127.0.0.1:9/x" onerror="document.title=1"><b>bold</b> $\\frac$'


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def gallery_page(folder, width=1280):
    """The gallery, opened from its report. It may load only files of that folder."""
    requests, errors = [], []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((folder / "report.html").as_uri())
        page.get_by_role("link", name="Gallery").click()
        expect(page.get_by_role("status")).to_contain_text("images")
        yield page
        assert page.locator("b, [onerror]").count() == 0 and errors == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert broken_words(page) == []
    assert all(url.startswith(("data:", folder.as_uri())) for url in requests)


@contextmanager
def offline_page(path, width):
    url, requests = path.as_uri(), []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": width, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        yield page
        assert page.locator("b, script, [onerror]").count() == 0
        assert all(page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)"))
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert broken_words(page) == []
    assert [address for address in requests if not address.startswith("data:")] == [url]


def broken_words(page):
    """The ordinary words that a line break cuts in two."""
    return page.evaluate(
        """() => {
        const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
        while (texts.nextNode()) {
          for (const word of texts.currentNode.data.matchAll(/(?<!\\S)[A-Za-z]{2,12}(?!\\S)/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]);
          }
        }
        return broken;
        }"""
    )
