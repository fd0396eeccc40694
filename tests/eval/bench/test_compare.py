import json
import shutil
from itertools import groupby, product

import pytest
from PIL import Image
from playwright.sync_api import expect

from sics import InputError, Judge, compare_outputs, load_rubric
from sics.images.loading import load_image, picture_url
from sics.judges.specs import JudgeSpec, learned_references
from sics.rubric import Prompting
from sics.runtime import extras
from tests.eval.bench.runs import coloured, save, score_by_colour
from tests.helpers import sics, textured
from tests.marked import FindsColour
from tests.pages import MARKUP, broken_words, gallery_page, offline_page

SUBJECTS = ["cat", "dog", "dog2", "mug"]


@pytest.fixture
def compare(mock, tmp_path, monkeypatch):
    """Without the encoders, so that the judge alone decides. test_overfitting.py has them."""
    monkeypatch.setitem(extras._MODULES, "local", ("absent",))
    score_by_colour(mock, explanation=MARKUP)
    for seed, subject in enumerate(SUBJECTS):
        save(tmp_path / f"refs/{subject}/0.png", textured(seed))
    save(tmp_path / "refs/cat/1.png", textured(9))

    def run(*words):
        result = sics("compare", *words, "--out=out", f"--judge={mock.url}", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "out/leaderboard.json").read_text())

    return run


def two_models(folder, second="{n:04}_{subject}_on_the_beach_seed42.png"):
    for subject in SUBJECTS:
        for n in range(4):
            coloured(folder / f"good/{n:04}_{subject}_on_the_beach_seed42.png", 4, n)
            coloured(folder / "bad" / second.format(n=n, subject=subject), [1, 1, 4, 5][n], n)


def test_models_are_compared_case_by_case_and_other_files_are_listed(compare, tmp_path):
    two_models(tmp_path)
    coloured(tmp_path / "bad/horse.png", 3), coloured(tmp_path / "bad/=cat_and_dog.png", 3)
    board = compare("refs", "bad", "good")
    assert [(name, m["n"], m["sp"]) for name, m in board["models"].items()] == [
        ("good", 16, pytest.approx(0.8)),
        ("bad", 16, pytest.approx(0.55)),
    ]
    (lead,) = board["comparisons"]
    assert (lead["first"], lead["cases"], lead["win_rate"]) == ("good", 16, 0.625)
    assert lead["difference"] == pytest.approx(0.25)
    assert (lead["difference_ci"], lead["is_clear"]) == (None, False)  # four equal differences
    listed = (tmp_path / "out/left-out.csv").read_text()
    assert 'horse.png","unmatched"' in listed and 'dog.png","ambiguous"' in listed
    assert sum("Left out 1" in note for note in board["notes"]) == 2


def test_models_whose_names_differ_are_compared_by_subject(compare, tmp_path):
    two_models(tmp_path, "{subject}/image_{n}.png")
    board = compare("refs", "good", "worse=bad")
    assert (board["cases"], board["comparisons"][0]["win_rate"]) == (4, 0.625)
    assert board["models"]["worse"]["missing"] == 0 and board["common"] is None


def test_a_checkpoint_that_copies_its_one_reference_is_not_best(compare, mock, tmp_path):
    reference = textured(1)
    reference.paste((100, 0, 0), (0, 0, 12, 12))  # the judge reads a 5 here
    save(tmp_path / "dog.png", reference)
    for n in range(8):
        coloured(tmp_path / f"run/checkpoint-500/ComfyUI_{n:05}_.png", 1 + n % 2, n)
        coloured(tmp_path / f"run/checkpoint-1000/ComfyUI_{n:05}_.png", 3 + n % 2, n)
        save(tmp_path / f"run/checkpoint-1500/ComfyUI_{n:05}_.png", reference)
    board = compare("dog.png", "run")
    models = board["models"]
    assert [(m["step"], m["rank"], m["copies"]) for m in models.values()] == [
        (1000, 1, 0),
        (500, 2, 0),
        (1500, 3, 8),
    ]
    assert models["checkpoint-1500"]["sp"] == 1 and board["resampled"] == "images"
    low, high = models["checkpoint-1000"]["intervals"]["sp"]
    assert low < 0.7 < high and any("one subject" in note for note in board["notes"])
    assert "Signs of overfitting by step" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
def test_the_gallery_shows_every_failure_and_enlarges_it(compare, tmp_path):
    two_models(tmp_path)
    compare("refs", "good", "<b>bad</b>=bad")
    with gallery_page(tmp_path / "out", width=360) as page:
        page.get_by_label("Model").last.select_option("<b>bad</b>")
        page.get_by_label("At most").fill("0.4")
        expect(page.get_by_role("status")).to_have_text("8 of 32 images")
        expect(page.locator("article .score")).to_have_text(["SP without copies: 0.2 (0 to 1)"] * 8)
        page.locator("article .open").first.click()
        dialog = page.get_by_role("dialog")
        expect(dialog).to_contain_text("bad/0000_cat_on_the_beach_seed42.png")
        expect(dialog).to_contain_text(MARKUP)
        expect(dialog.get_by_alt_text("Reference")).to_have_count(2)
        expect(dialog.get_by_alt_text("Generated")).to_have_js_property("naturalWidth", 48)
        page.keyboard.press("Escape")
        page.locator("[name=view]").select_option("cases")
        expect(page.locator("section").first.locator("article strong")).to_have_text(
            ["<b>bad</b> · cat", "good · cat"]
        )


@pytest.mark.slow
def test_a_long_name_hides_no_figure_on_a_phone_and_old_pictures_go(compare, tmp_path):
    two_models(tmp_path)
    compare("refs", "good", "bad")
    (tmp_path / "out/gallery-pictures/mine.jpg").touch()
    compare("refs", f"{'flux_dev_lora_rank64' * 5}=good", "--overwrite")
    assert len(list((tmp_path / "out/gallery-pictures").iterdir())) == 5 + 16 + 1
    with offline_page(tmp_path / "out/report.html", 360) as page:
        score = page.locator("tbody td").nth(2).bounding_box()
        assert score["x"] + score["width"] <= 360


def test_refusals_say_what_to_do(compare, tmp_path):
    coloured(tmp_path / "run/ComfyUI_00001_.png", 3)
    unnamed = sics("compare", "refs", "run", "--out=out", cwd=tmp_path)
    assert unnamed.returncode == 2 and "add --pattern" in unnamed.stderr
    folder = sics("score", "refs/cat/0.png", "run", cwd=tmp_path)
    assert folder.returncode == 2 and "sics compare" in folder.stderr


def test_a_folder_of_numbered_photos_is_one_subject(compare, tmp_path):
    coloured(tmp_path / "run/image_1.png", 3), coloured(tmp_path / "run/image_2.png", 3)
    board = compare("refs/cat", "run")
    assert (board["subjects"], board["models"]["run"]["n"]) == (1, 2)


def test_checkpoints_are_scored_together_so_a_reference_is_loaded_once(compare, tmp_path):
    two_models(tmp_path)
    folders = {name: tmp_path / name for name in ("good", "bad")}
    compare_outputs(
        tmp_path / "refs", folders, tmp_path / "out", judges={"j": (judge := FindsColour())}
    )
    references = [pair.references[0].tobytes() for pair in judge.inputs[:32]]
    assert len(list(groupby(references))) == len(SUBJECTS)


def test_the_paired_difference_leaves_out_the_images_that_one_model_lacks(compare, tmp_path):
    for n in range(6):
        coloured(tmp_path / f"more/{n}.png", 4 if n < 3 else 0, n)
        coloured(tmp_path / f"fewer/{min(n, 2)}.png", 4, n)
    (lead,) = compare("refs/dog", "more", "fewer")["comparisons"]
    assert (lead["cases"], lead["difference"]) == (3, pytest.approx(0))


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1, -0.1])
def test_a_judge_of_an_unknown_scale_is_refused_and_not_clipped(factor, compare, tmp_path):
    class Unscaled(Judge):
        def judge_pair(self, pair, explain):
            return factor * pair.generated.getpixel((0, 0))[0] / 20

    two_models(tmp_path)
    paths = tmp_path / "refs", {name: tmp_path / name for name in ("bad", "good")}, tmp_path / "out"
    with pytest.raises(InputError, match=r"Unscaled gave .* set its trained_for"):
        compare_outputs(*paths, judges={"j": Unscaled()})
    factor, Unscaled.trained_for = 1, load_rubric()
    assert compare_outputs(*paths, judges={"j": Unscaled()}).models["good"].value("sp") == 0.8


@pytest.mark.parametrize(("tuned", "limit", "shown"), [(0, None, 2), (1, None, 1), (1, 7, 2)])
def test_a_tuned_vlm_sees_no_more_photos_than_it_learned_from(
    tuned, limit, shown, compare, tmp_path
):
    judge = FindsColour()
    if tuned:
        judge.follows_rubrics, judge.prompting = True, Prompting(rubric=judge.trained_for)
    coloured(tmp_path / "run/0.png", 3)
    paths = tmp_path / "refs/cat", {"run": tmp_path / "run"}, tmp_path / "out"
    compare_outputs(*paths, judges={"j": judge}, max_references=limit, cache=False)
    assert len(judge.inputs[0].references) == shown


@pytest.mark.slow
@pytest.mark.parametrize(("recorded", "limit"), [(3, 3), (None, 1)])
def test_a_judge_folder_says_how_many_references_it_learned_from(recorded, limit, judge, tmp_path):
    info = json.loads((judge / "judge.json").read_text())
    assert info["max_references"] == 1
    (tmp_path / "judge.json").write_text(json.dumps(info | {"max_references": recorded}))
    assert learned_references(JudgeSpec(str(tmp_path))) == limit


def test_copies_can_be_allowed(compare, tmp_path):
    two_models(tmp_path)
    (photo := textured(0)).paste((100, 0, 0), (0, 0, 12, 12))
    save(tmp_path / "bad/0000_cat_on_the_beach_seed42.png", photo)
    assert compare("refs", "bad", "good")["ranked_by"] == "sp_original"
    assert compare("refs", "bad", "good", "--allow-copies")["ranked_by"] == "sp"


def test_the_report_says_what_may_make_a_lead_unfair(compare, tmp_path):
    two_models(tmp_path, second="{subject}_best{n}.png")
    (tmp_path / "bad/cat_best0.png").unlink()
    assert "earlier run" not in " ".join(compare("refs", "good")["notes"])
    notes = " ".join(compare("refs", "bad", "good")["notes"])
    assert "from 15 to 16 images" in notes and "from an earlier run" in notes


def beside(*images, gap=0):
    sheet = Image.new("RGB", (sum(image.width + gap for image in images) - gap, images[0].height))
    for place, image in enumerate(images):
        sheet.paste(image, (place * (image.width + gap), 0))
    return sheet


def scoring(score, seed):
    """A picture with detail, in whose corner the judge reads the score."""
    (image := textured(seed).resize((128, 128))).paste((20 * score, 0, 0), (0, 0, 16, 16))
    return image


def test_a_sheet_of_pictures_is_never_scored_as_one(compare, mock, tmp_path):
    for n in range(3):
        save(tmp_path / f"run/{n}.png", beside(scoring(1, 20 + n), scoring(4, 30 + n), gap=2))
        save(tmp_path / f"plain/{n}.png", scoring(3, 40 + n))
    refused = sics("compare", "refs/cat", "run", "--out=out", f"--judge={mock.url}", cwd=tmp_path)
    assert refused.returncode == 2 and "--grid 1x2" in refused.stderr
    model = compare("refs/cat", "run", "--grid=1x2", "--panel=2")["models"]["run"]
    assert (model["n"], model["sp"]) == (3, pytest.approx(0.8))
    shutil.copy(tmp_path / "run/0.png", tmp_path / "plain/overview.png")
    assert compare("refs/cat", "plain", "--overwrite")["models"]["plain"]["n"] == 3
    assert 'overview.png","stitched"' in (tmp_path / "out/left-out.csv").read_text()


def test_of_simpletuners_sheet_only_the_checkpoints_picture_is_scored(compare, tmp_path):
    save(tmp_path / "run/step_0_beach_0_128x128.png", scoring(1, 20))
    save(
        tmp_path / "run/step_50_beach_0_128x128.png", beside(scoring(1, 20), scoring(4, 21), gap=5)
    )
    scores = {name: model["sp"] for name, model in compare("refs/cat", "run")["models"].items()}
    assert scores == pytest.approx({"step_50": 0.8, "step_0": 0.2})


def test_long_names_in_any_script_get_files_of_their_own(compare, tmp_path):
    two_models(tmp_path)
    name = "柴犬のモデル" * 12
    assert len(compare("refs", f"{name}1=good", f"{name}2=bad")["models"]) == 2
    assert len(list((tmp_path / "out/scores").iterdir())) == 2


def test_it_says_how_it_read_the_files_and_what_it_could_not_measure(compare, mock, tmp_path):
    two_models(tmp_path)
    words = "compare", "refs", "good", "bad", "--out=out", f"--judge={mock.url}"
    result = sics(*words, cwd=tmp_path)
    before_scoring = result.stderr.partition("Scoring with")[0]
    assert "cat (2 photos)" in before_scoring and "16 from names: cat on the" in before_scoring
    assert result.stdout.startswith("Use good") and "by identity alone" in result.stdout
    assert "Overfitting is not measured, because this needs the 'local' extra" in result.stderr


def test_many_checkpoints_meet_only_the_best_and_their_neighbours(compare, tmp_path):
    for step, n in product(range(14), range(4)):
        coloured(tmp_path / f"run/step{step}/{n}.png", (3 if step == 5 else 0) + n % 2, n)
    board = compare("refs/dog", "run")
    rivals = {(c["first"], c["second"]) for c in board["comparisons"]}
    steps = [sorted(int(name[4:]) for name in both) for both in rivals]
    assert len(steps) == 13 + 11 and all(5 in both or both[1] - both[0] == 1 for both in steps)
    assert next(iter(board["models"])) == "step5"


def test_a_judge_can_score_the_prompts_and_cases_are_matched_by_them(compare, mock, tmp_path):
    score_by_colour(mock, second_for="Prompt:")
    for n, prompt in enumerate(["on a beach", "in the snow", "at night"]):
        for model, name, scores in ("rigid", n, (5, 0)), ("pliant", f"x{2 - n}", (4, 4)):
            path = coloured(tmp_path / f"{model}/{name}.png", *scores)
            path.with_suffix(".txt").write_text(f"a {'sks' * (model == 'rigid')} dog {prompt}")
    board = compare("refs/dog", "rigid", "pliant", "--prompt-rubric=dreambench-plus-prompt")
    assert board["cases"] == 3
    overall = {name: model["overall"] for name, model in board["models"].items()}
    assert overall == pytest.approx({"pliant": 0.8, "rigid": 0.5})
    assert "follows the prompts better (1.00 against 0.00)" in board["recommendation"]


@pytest.mark.slow
def test_the_pages_show_a_copy_beside_its_photo_keep_their_state_and_no_path(compare, tmp_path):
    two_models(tmp_path)
    (photo := textured(9)).paste((100, 0, 0), (0, 0, 12, 12))
    save(tmp_path / "bad/0000_cat_on_the_beach_seed42.png", photo)
    (tmp_path / "bad/horse.png").write_bytes(b"")
    compare("refs", "good", "bad")
    for name in "report.html", "gallery.html":
        assert str(tmp_path) not in (text := (tmp_path / "out" / name).read_text())
        assert "interval: n/a" not in text
    with gallery_page(tmp_path / "out", width=320) as page:
        page.locator("[name=only]").select_option("copies")
        page.get_by_role("link", name="Back to the report").click()
        bad = page.locator("details", has=page.locator("summary", has_text="bad"))
        headed = bad.locator("h3:text('Worst') + .grid, h3:text('Copies') + .grid")
        expect(headed.first).not_to_contain_text("5.000")
        expect(headed.last).to_contain_text("5.000")
        sources = headed.last.locator("img").evaluate_all("all => all.map(i => i.src)")
        assert sources[0] == picture_url(load_image(tmp_path / "refs/cat/1.png", 200 * 200))
        assert not broken_words(page)
        page.go_back()
        expect(page.locator("[name=only]")).to_have_value("copies")
        expect(page.get_by_role("status")).to_have_text("1 of 32 images")
        page.locator("article .open").click()
        expect(page.get_by_role("dialog").locator("figure").first).to_contain_text("cat/1.png")
        page.get_by_role("dialog").evaluate("dialog => dialog.scrollTop = 1e6")
        for name in "Close", "Next →":
            expect(page.get_by_role("button", name=name)).to_be_in_viewport(ratio=1)
        page.evaluate("history.back()")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(page.get_by_role("status")).to_have_text("1 of 32 images")
