"""`sics rate`, as a real process, with real browsers."""

import json
import subprocess
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import MagicMock
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import PngImagePlugin
from playwright.sync_api import expect

from sics import InputError, load_rubric, read_pairs
from sics.data_prep.rating import queue as queue_module
from sics.data_prep.rating.questions import RatingQuestion, plan_questions
from sics.data_prep.rating.queue import QuestionQueue, RaterRequest
from sics.data_prep.rating.session import RatingSession
from sics.data_prep.rating.store import AnswerStore
from sics.images.loading import load_image
from sics.judge_folder import kind_of
from sics.preferences import choices_in
from sics.records import Rating
from sics.runtime.processes import free_port
from tests.helpers import (
    SICS,
    blends,
    pair_rows,
    picture,
    rating,
    read_lines,
    sics,
    sics_process,
    write_rows,
)
from tests.pages import MARKUP, chromium


@contextmanager
def rating_server(pairs, port, *flags):
    command = [*SICS, "rate", pairs, f"--out={pairs.parent / 'rated.jsonl'}", f"--port={port}"]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Ready") for line in process.stderr)
            yield process
        finally:
            process.kill()


def ask(port, route, body=None, **headers):
    request = Request(
        f"http://127.0.0.1:{port}{route}", body and json.dumps(body).encode(), headers
    )
    try:
        with urlopen(request) as response:
            content = response.read()
    except HTTPError as error:
        return error.code
    return json.loads(content) if body else content


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def join(browser, port, name, key="", **options):
    page = browser.new_page(**options)
    page.goto(f"http://127.0.0.1:{port}/#key={key}")
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    settle(page)
    return page


def start_queue(pairs, overlap=0.0, choose=False):
    """As a server starts it. Nothing is shared with an earlier queue but the files."""
    rows, out = read_pairs(pairs), pairs.with_name("rated.jsonl")
    questions, session = plan_questions(rows, choose, overlap, 0), RatingSession.beside(out)
    return QuestionQueue(questions, AnswerStore(rows, out), load_rubric(), session)


def unrated(path):
    return write_rows(path, [row | {"ratings": []} for row in read_lines(path)])


@pytest.mark.slow
def test_three_raters_outlast_a_killed_server_and_their_file_trains_a_judge(
    siglip, warm_sics, tmp_path
):
    pairs, port = unrated(blends(tmp_path / "pairs", range(5))), free_port()
    rated, given = pairs.parent / "rated.jsonl", {}

    def answer_at_once(pages):
        """Each rater's key goes out before any answer is awaited. Returns whether any had work."""
        working = {n: p for n, p in pages.items() if p.evaluate("view.question")}
        for name, page in working.items():
            pair = pair_of[page.evaluate("view.question")]
            given[name, pair] = int(pair[2])  # the blend's share
            page.keyboard.press(pair[2])
        list(map(settle, working.values()))
        return bool(working)

    def stored():
        return [((r.rater, p.id), r.score) for p in read_pairs(rated) for r in p.ratings]

    pair_of = {q.token: q.pairs[0].id for q in plan_questions(read_pairs(pairs), False, 0.2, 0)}
    with chromium() as browser:
        with rating_server(pairs, port) as process:
            pages = {name: join(browser, port, name) for name in ("Ana", "Bo", "Cy")}
            for _ in range(5):
                answer_at_once(pages)
            process.kill()
        assert sorted(stored()) == sorted(given.items()) and len(given) == 15
        answer_at_once({"Ana": pages["Ana"]})
        expect(pages["Ana"].get_by_role("alert")).to_contain_text("cannot be reached")
        pages["Cy"].close()

        with rating_server(pairs, port):
            pages["Ana"].get_by_role("button", name="Try again").click()
            pages["Cy"] = join(browser, port, " Cy ")
            expect(pages["Cy"].get_by_role("status")).to_contain_text("5 answered")
            pages["Cy"].keyboard.type("eToo dark, 0 of 5\n0")
            expect(pages["Cy"].get_by_role("status")).to_contain_text("6 answered")
            settle(pages["Cy"])
            pages["Cy"].keyboard.press("u")
            expect(pages["Cy"].get_by_label("Explanation")).to_have_value("Too dark, 0 of 5")
            list(map(settle, pages.values()))
            while answer_at_once(pages):
                pass
            expect(pages["Bo"].locator("#summary")).to_contain_text("α is 1.00")
    assert sorted(stored()) == sorted(given.items())
    assert (
        Counter(Counter(pair for _, pair in given).values())[3] == 6
        and len(read_pairs(rated)) == 30
    )

    words = ["run", rated, "--recipe=lite", "init_from=lite", f"--out={tmp_path / 'run'}"]
    result = sics_process(*words, command=warm_sics)
    assert result.returncode == 0 and "Agreement with human ratings" in result.stdout, result.stderr
    judges = json.loads((tmp_path / "run/alignment.json").read_text())["judges"]
    assert set(judges) == {"tuned", "lite", "dinov2"} and kind_of(tmp_path / "run/judge") == "lite"
    assert "judge is already trained" in sics_process(*words, command=warm_sics).stderr


@pytest.mark.slow
def test_a_choice_is_blind_stored_for_the_right_side_and_guarded(tmp_path):
    rows = [row | {"generator": "secret"} for row in pair_rows(tmp_path, subjects=4, each=2)]
    (text := PngImagePlugin.PngInfo()).add_text("comment", "secret")
    for row in rows:
        colour = "white" if row["id"].endswith("1") else "black"
        (image := picture(0)).paste(colour, (0, 0, 96, 72))
        image.save(tmp_path / row["generated"], pnginfo=text)
    pairs, port, key = write_rows(tmp_path / "pairs.jsonl", rows), free_port(), "Bearer k"
    with rating_server(pairs, port, "--choose", "--overlap=1", "--api-key=k"):
        assert ask(port, "/resume", {"rater": "a"}) == 401
        for rater in "ab":
            view = ask(port, "/resume", {"rater": rater}, Authorization=key)
            while token := view["question"]:
                route = f"/images/{token}/{view['outputs'][0]}"
                left = ask(port, route, Authorization=key)
                assert not any(w in json.dumps(view) for w in ("secret", ".png", "Much", "s0-"))
                assert b"secret" not in left and ask(port, route) == 401
                choice = "left" if load_image(left, 64).getpixel((0, 0))[0] else "right"
                body = {"rater": rater, "question": token, "choice": choice}
                view, again = (ask(port, "/answer", body, Authorization=key) for _ in range(2))
                assert again == view
        assert "100% of the time" in view["summary"][-1]
        for route in "/pairs.jsonl", "/images/../pairs.jsonl", f"/images/{body['question']}/3":
            assert ask(port, route, Authorization=key) == 404
        (tmp_path / "link.jsonl").symlink_to("rated.jsonl")
        for name in "rated.jsonl", "link.jsonl":
            second = sics("rate", pairs, f"--out={tmp_path / name}", f"--port={port}")
            assert second.returncode == 2 and "another command is writing" in second.stderr
    assert [choice.share for choice in choices_in(read_pairs(tmp_path / "rated.jsonl"))] == [1] * 8
    with rating_server(pairs, port):
        assert ask(port, "/resume", {"rater": "c"}, Origin="http://other.invalid") == 403
        token = ask(port, "/resume", {"rater": "c"})["question"]
        assert ask(port, "/answer", {"rater": "c", "question": token, "score": 6}) == 400


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("pairs.jsonl", "also an input"),
        ("other.jsonl", "has none of these pairs"),
        ("a.csv", "a.jsonl"),
    ],
)
def test_no_other_file_is_overwritten(out, cause, tmp_path):
    rows = pair_rows(tmp_path)
    write_rows(tmp_path / "pairs.jsonl", rows[:3]), write_rows(tmp_path / "other.jsonl", rows[3:])
    result = sics("rate", "pairs.jsonl", f"--out={out}", cwd=tmp_path)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.slow
def test_answers_are_added_to_a_teachers_file_through_its_link(tmp_path):
    rows = pair_rows(tmp_path, subjects=2)
    teacher = [row | {"ratings": [rating(3, rater="t", source="model")], "own": 1} for row in rows]
    file = write_rows(tmp_path / "teacher.jsonl", [*teacher[:4], rows[4] | {"ratings": []}])
    (tmp_path / "rated.jsonl").symlink_to(file.name)
    pairs, port = unrated(write_rows(tmp_path / "pairs.jsonl", rows)), free_port()
    with rating_server(pairs, port, "--overlap=1"):
        view = ask(port, "/resume", {"rater": "a"})
        ask(port, "/answer", {"rater": "a", "question": view["question"], "score": 1})
    saved = read_pairs(file)
    assert (tmp_path / "rated.jsonl").is_symlink() and len(saved) >= 5
    assert [(p.ratings[0].rater, p.others["own"]) for p in saved[:4]] == [("t", 1)] * 4
    assert sum(r.source == "human" for pair in saved for r in pair.ratings) == 1


@pytest.mark.parametrize("overwrite", [False, True])
def test_answers_outlast_the_removal_of_their_pairs_from_the_input(overwrite, tmp_path):
    rows = pair_rows(tmp_path)
    pairs = read_pairs(unrated(write_rows(tmp_path / "pairs.jsonl", rows[:3])))
    out = write_rows(tmp_path / "rated.jsonl", rows[1:])
    before = {pair.id: pair.ratings for pair in read_pairs(out)}
    (store := AnswerStore(pairs, out, overwrite=overwrite)).resume()
    store.save(RatingQuestion("q", (pairs[0],), False), "z", Rating(**rating(1, rater="z")))
    after = {pair.id: pair.ratings for pair in read_pairs(out)}
    assert after.pop(pairs[0].id) and after == before
    pairs[2].generated = pairs[1].generated
    with pytest.raises(InputError, match="has other images"):
        AnswerStore(pairs, out, overwrite=overwrite).resume()


def test_a_second_round_asks_only_the_people_who_have_not_rated(tmp_path):
    queue = start_queue(write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path)))
    assert [queue.resume(RaterRequest(rater=name))["left"] for name in "ab"] == [0, 15]


@pytest.mark.slow
def test_each_dimension_of_a_prompt_without_a_reference_is_rated_by_keys_or_clicks(tmp_path):
    roles, names = {"prompt": "Prompt:", "generated": "Image:"}, ["layout", MARKUP]
    rubric = {"name": "own", "text": "Rate", "roles": roles, "scale": [1, 10], "dimensions": names}
    (tmp_path / "own.yaml").write_text(json.dumps(rubric))
    rows = [row | {"reference": [], "prompt": MARKUP} for row in pair_rows(tmp_path, 1, each=2)]
    pairs, port = write_rows(tmp_path / "pairs.jsonl", rows), free_port()
    flags = "--overlap=1", f"--rubric={tmp_path / 'own.yaml'}"

    def wait_for(count):
        expect(page.get_by_role("status")).to_contain_text(f"{count} answered")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")

    with chromium() as browser, rating_server(pairs, port, *flags):
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_label("Your name").fill("a")  # who has rated these pairs under `sics`
        page.keyboard.press("Enter")
        wait_for(0)
        assert MARKUP in page.locator("#prompt").inner_text() and page.locator("img").count() == 1
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.keyboard.type("5u03")
        wait_for(1)
        page.get_by_role("group").last.get_by_role("button", name="7").click()
        page.keyboard.type("2")
        wait_for(2)
        view = ask(port, "/resume", {"rater": "b"})
        for scores in {"layout": 3}, dict.fromkeys(names, 11):
            body = {"rater": "b", "question": view["question"], "dimensions": scores}
            assert ask(port, "/answer", body) == 400
        for scores in (10, 7), (2, 3):
            body |= {
                "question": view["question"],
                "dimensions": dict(zip(names, scores, strict=True)),
            }
            view = ask(port, "/answer", body)
    assert f"1.00 for layout, -0.50 for {MARKUP}" in view["summary"][-1]
    rated = read_pairs(tmp_path / "rated.jsonl")
    assert [pair.ratings[0].explanation for pair in rated] == ["Much alike!", "Much alike!!"]
    own = sorted((r.score, *r.dimensions.values(), r.scale) for r in (p.ratings[1] for p in rated))
    assert own == [(4.5, 2, 7, (1, 10)), (6.5, 10, 3, (1, 10))]


@pytest.mark.slow
def test_a_rubric_that_shows_the_prompt_compares_only_outputs_of_one_prompt(tmp_path):
    rows = pair_rows(tmp_path, subjects=1, each=4)
    rows = [row | {"reference": [], "prompt": text} for row, text in zip(rows, "abac", strict=True)]
    pairs, port = write_rows(tmp_path / "pairs.jsonl", rows), free_port()
    with rating_server(pairs, port, "--choose", "--rubric=prism-entity"):
        view = ask(port, "/resume", {"rater": "a"})
        assert (view["left"], view["prompt"], view["references"]) == (1, "a", [])
        ask(port, "/answer", {"rater": "a", "question": view["question"], "choice": "tie"})
    assert [c.key for c in choices_in(read_pairs(tmp_path / "rated.jsonl"))] == [("s0-1", "s0-3")]


@pytest.mark.parametrize("seed", range(6))
def test_no_answer_is_lost_to_restarts_undo_or_other_raters(seed, tmp_path, monkeypatch):
    random, choose, names = Random(seed), bool(seed % 2), ["Ana", "Bo", "Cy"]
    # With no lease, raters often have the same question, as they do after a long pause.
    monkeypatch.setattr(queue_module, "_LEASE_SECONDS", 0 if seed < 4 else 1e9)
    pairs = unrated(write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path, subjects=4)))
    queue, given, ever = start_queue(pairs, 0.3, choose), {}, set()
    views = {name: queue.resume(RaterRequest(rater=name)) for name in names}

    def answer(name, token, mark):
        fields = {"choice": "left"} if choose else {"score": mark % 6}
        request = RaterRequest(rater=name, question=token, explanation=str(mark), **fields)
        views[name] = queue.answer(request)
        given.setdefault((name, token), str(mark))
        ever.add((name, token))

    def stored():
        rows = (
            read_pairs(out)
            if (out := tmp_path / "rated.jsonl").exists() and out.stat().st_size
            else []
        )
        labels = [((p.id,), r) for p in rows for r in p.ratings]
        labels += [(choice.key, choice.preference) for choice in choices_in(rows)]
        tokens = {tuple(p.id for p in q.pairs): token for token, q in queue.questions.items()}
        return sorted(((label.rater, tokens[ids]), label.explanation) for ids, label in labels)

    for step in range(100):
        name, chance = random.choice(names), random.random()
        if chance < 0.15:
            queue = start_queue(pairs, 0.3, choose)
        elif chance < 0.5 and (token := views[name]["last"]):
            for _ in range(random.choice([1, 2])):  # a request may be sent again
                views[name] = queue.undo(RaterRequest(rater=name, question=token))
            shown = views[name]["question"], views[name]["explanation"]
            assert shown == (token, given.pop((name, token)))
        elif chance < 0.6 and (token := views[name]["last"]):
            answer(name, token, step)  # from a stale window
        elif token := views[name]["question"]:
            answer(name, token, step)
        assert stored() == sorted(given.items())
    for name in names:
        views[name] = queue.resume(RaterRequest(rater=name))
        while token := views[name]["question"]:
            answer(name, token, 0)
    assert stored() == sorted(given.items()) and given.keys() == ever
    assert {token for _, token in given} == set(queue.questions)


def test_a_restart_keeps_the_key_the_open_pairs_and_the_paths_and_notices_a_new_seed(
    tmp_path, monkeypatch
):
    rows = [row | {"generated": str(tmp_path / row["generated"])} for row in pair_rows(tmp_path)]
    pairs, out = unrated(write_rows(tmp_path / "pairs.jsonl", rows)), tmp_path / "new/rated.jsonl"
    server = MagicMock()  # so that nothing listens on a shared address
    monkeypatch.setattr("sics.data_prep.rating.commands.RatingServer", server)

    def start(*flags):
        result = sics("rate", pairs, f"--out={out}", "--host=0.0.0.0", "--overlap=0", *flags)
        return result, server.call_args.args[2]

    def question(site, name):
        return site.queue.resume(RaterRequest(rater=name))["question"]

    _, first = start()
    opened, (_, second) = question(first, "Ana"), start()
    assert first.key and second.key == first.key
    assert question(second, "Bo") != opened == question(second, "Ana")
    second.queue.answer(RaterRequest(rater="Ana", question=opened, score=3))
    (row,) = read_lines(out)
    assert row["generated"] in {r["generated"] for r in rows} and row["reference"][:3] == "../"
    refused, _ = start("--seed=1")
    assert refused.returncode == 2 and "started with --seed 0 --overlap 0" in refused.stderr
    assert start("--seed=1", "--overwrite", "--api-key=mine")[1].key == "mine"
    session = out.with_name(".rated.jsonl.session")
    assert read_lines(out) == [row] and "mine" not in session.read_text()
    assert session.stat().st_mode & 0o077 == 0


@pytest.fixture(scope="class")
def browser():
    with chromium() as browser:
        yield browser


@pytest.mark.slow
class TestPage:
    @pytest.fixture
    def pairs(self, tmp_path):
        return unrated(write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path, 4, each=2)))

    @staticmethod
    def press(page, keys):
        for key in keys:
            page.keyboard.press(key)
            settle(page)

    @staticmethod
    def saved(pairs):
        rows = read_pairs(pairs.with_name("rated.jsonl"))
        return sorted((r.rater, r.score) for pair in rows for r in pair.ratings)

    def test_no_namesake_stray_key_double_click_or_restart_costs_an_answer(self, browser, pairs):
        port, flags = free_port(), ("--overlap=0", "--api-key=k")
        with rating_server(pairs, port, *flags):
            wrong = join(browser, port, "Kim", "ключ")
            expect(wrong.get_by_role("alert")).to_contain_text("key is missing or wrong")
            kim, other = (join(browser, port, name, "k") for name in ("Kim", "kim"))
            expect(other.get_by_role("alert")).to_contain_text("already rates as Kim")
            other.get_by_role("button", name="Continue as Kim").click()
            expect(other.get_by_role("status")).to_contain_text("Kim: 0 answered")
            kim.get_by_role("button", name="4").dblclick(delay=100)
            settle(kim)
            self.press(kim, ["Backspace"])
            self.press(other, "1")
            expect(other.locator("#notice")).to_contain_text("The first answer is kept")
            assert self.saved(pairs) == [("Kim", 4)]
        with rating_server(pairs, port, *flags):
            bo, token = join(browser, port, "Bo", "k"), kim.evaluate("view.question")
            assert bo.evaluate("view.question") != token
            body = {"rater": "Cy", "question": token, "score": 0}
            ask(port, "/answer", body, Authorization="Bearer k")
            self.press(kim, "2u")
            kim.reload()
            expect(kim.locator("#notice")).to_contain_text("You took back your answer (2)")
            assert kim.evaluate("view.question") == token
            self.press(kim, "3")
        assert self.saved(pairs) == [("Cy", 0), ("Kim", 3), ("Kim", 4)]

    def test_a_lost_image_stops_nobody_and_the_rater_learns_what_is_saved(self, browser, pairs):
        _, _, third, *_ = plan_questions(read_pairs(pairs), False, 0, 0)
        with rating_server(pairs, port := free_port(), "--overlap=0"):
            page = join(browser, port, "a")
            page.route("**/images/**", lambda route: route.abort(), times=1)
            self.press(page, "15")
            expect(page.get_by_role("alert")).to_contain_text("Your answer is saved")
            page.get_by_role("button", name="Try again").dispatch_event("click")
            expect(page.get_by_role("status")).to_contain_text("1 answered")
            third.pairs[0].generated.unlink()
            self.press(page, "2")
            expect(page.locator("#notice")).to_contain_text("is saved. A pair was skipped")
            self.press(page, "33333")
            expect(page.locator("#summary")).to_contain_text("cannot read an image: 1")
        assert [score for _, score in self.saved(pairs)] == [1, 2, 3, 3, 3, 3, 3]

    def test_on_a_phone_a_finger_pans_errors_are_seen_and_ties_count(self, browser, pairs):
        phone = {"viewport": {"width": 360, "height": 480}, "has_touch": True, "is_mobile": True}
        with rating_server(pairs, port := free_port(), "--choose", "--overlap=1"):
            page = join(browser, port, "a", **phone)
            frame, image = page.locator(".frame").first, page.locator("img").first
            frame.tap()
            box, before = frame.bounding_box(), image.bounding_box()
            assert box["width"] > 280 and before["width"] > 3 * box["width"]
            touch = page.context.new_cdp_session(page)
            for kind, shift in ("Start", 0), ("Move", 30), ("Move", 60), ("End", None):
                points = [] if shift is None else [{"x": 100 + shift, "y": box["y"] + 50}]
                event = {"type": f"touch{kind}", "touchPoints": points}
                touch.send("Input.dispatchTouchEvent", event)
            assert image.bounding_box()["x"] - before["x"] == pytest.approx(60, abs=2)
            page.route("**/answer", lambda route: route.abort(), times=1)
            page.get_by_role("button", name="No difference").tap()
            expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
            assert page.evaluate("scrollY") > 100
            self.press(page, "tttt")
            self.press(page := join(browser, port, "b"), "ttta")
            expect(page.locator("#summary")).to_contain_text("75% of the time (3 of 4)")
