import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

from sics import load_rubric
from sics.data_prep.curation.tracks import CHARACTERISTICS
from sics.data_prep.curation.writer import lettering_in, translation_fault
from tests import curator
from tests.endpoint import fails, says
from tests.helpers import pair_rows, picture, rating, read_lines, sics, write_rows


@pytest.fixture
def asked(mock):
    """Each request that the stand-in gets. A test may set `mock.special` to answer some itself."""
    requests, mock.special = [], lambda kind, text: None

    def answer(body):
        requests.append(request := curator.read_request(body))
        return mock.special(*request[:2]) or curator.answer(body)

    mock.answer = answer
    return requests


@pytest.fixture
def caption(mock, asked, tmp_path):
    """`a` passes two characteristics, `b` one and `c` none. Only `a`'s own caption is true."""
    images = {
        "a": ({"entity": 9, "text_rendering": 7}, "A <image> of a 'Fish' stall"),
        "b": ({"style": 8, "entity": 6}, "IMG_0042"),
        "c": ({}, "A wall"),
    }
    rows = []
    for seed, (name, (scores, prompt)) in enumerate(images.items()):
        picture(seed).save(tmp_path / f"{name}.png")
        label = rating(3, source="model") | {
            "dimensions": dict.fromkeys(CHARACTERISTICS, 1) | scores
        }
        rows.append({"id": name, "generated": f"{name}.png", "prompt": prompt, "ratings": [label]})
    write_rows(tmp_path / "in.jsonl", rows)
    words = ["data", "caption", "in.jsonl", "--out=out.jsonl", f"--judge={mock.url}"]
    return lambda *more: sics(*words, *more, cwd=tmp_path)


def written(folder):
    return {row["id"]: row for row in read_lines(folder / "out.jsonl")}


@pytest.mark.slow
def test_captions_are_not_captioned_again(caption, asked, tmp_path):
    assert caption().returncode == 0
    calls = len(asked)
    assert caption("--translate=zh").returncode == 0
    assert {kind for kind, _, _ in asked[calls:]} == {"translation"}
    (tmp_path / "out.jsonl").replace(tmp_path / "in.jsonl")
    assert "is already captioned" in caption().stderr and not (tmp_path / "out.jsonl").exists()


def test_an_image_gets_a_caption_per_pass_and_one_that_joins_them(caption, asked, tmp_path):
    result = caption("--translate=zh")
    assert result.returncode == 0 and "original: 1 (1 failed the alignment check)" in result.stdout
    rows = written(tmp_path)
    assert {key: row["track_score"] for key, row in rows.items()} == {
        **{"a#entity": 9, "a#text_rendering": 7, "a#long_text": 9, "a#original": 9},
        **{"b#style": 8, "b#long_text": 8},
    }
    assert rows["a#original"]["prompt"] == "A <image> of a 'Fish' stall"
    assert all(row["translations"]["zh"].startswith("图中A") for row in rows.values())
    parts = {track: rows[f"a#{track}"]["prompt"] for track in ("entity", "text_rendering")}
    assert sum(kind == "reasoning" and json.dumps(parts) in text for kind, text, _ in asked) == 1
    assert Counter((kind, len(images)) for kind, _, images in asked) == {
        **{("caption", 1): 3, ("reasoning", 1): 2, ("check", 1): 2, ("translation", 0): 6}
    }
    assert not any("<image>" in text for _, text, _ in asked)


@pytest.mark.slow
def test_calls_are_counted_first_capped_and_paid_for_once(caption, asked, tmp_path):
    assert "At most 14 calls" in caption("--translate=zh", "--dry-run").stdout
    assert asked == [] and not (tmp_path / "out.jsonl").exists()
    # The fourteenth would translate the caption that fails its check, in the third of these runs.
    for done, due in [(2, 14), (4, 12), (8, 10)]:
        result = caption("--translate=zh", f"--max-calls={done - len(asked)}")
        assert f"At most {due} calls" in result.stdout
        assert (result.returncode, len(asked)) == (3, done) and "failed." not in result.stderr
    result = caption("--translate=zh")
    assert "At most 5 calls" in result.stdout and (result.returncode, len(asked)) == (0, 13)
    whole = written(tmp_path)
    assert "At most 0 calls" in caption("--translate=zh").stdout
    assert written(tmp_path) == whole and len(set(map(str, asked))) == len(asked) == 13


def test_a_translation_that_changes_the_lettering_is_asked_again_then_refused(
    caption, mock, asked, tmp_path
):
    def special(kind, text):
        stubborn, careless = "Fish" in text, "sign" in text and "An earlier reply" not in text
        return kind == "translation" and (stubborn or careless) and says('{"caption": "写着“鱼”"}')

    mock.special = special
    assert [caption("--translate=zh").returncode for _ in range(2)] == [3, 3] and len(asked) == 15
    rows = written(tmp_path)
    assert "changes the lettering 'Fish'" in rows["a#original"]["untranslated"]["zh"]
    assert "translations" not in rows["a#original"]
    assert "“No " in rows["a#text_rendering"]["translations"]["zh"]


def test_reasoning_does_without_a_refused_caption_but_waits_for_a_failed_one(
    caption, mock, tmp_path
):
    replies = {"its writing": says('{"caption": "A sign"}'), "technique": fails(400, "bad image")}
    mock.special = lambda kind, text: next((r for key, r in replies.items() if key in text), None)
    assert caption().returncode == 3
    rows = written(tmp_path)
    assert "quotes no lettering" in rows["a#text_rendering"]["uncaptioned"]
    assert [key for key, row in rows.items() if "prompt" not in row] == [
        *("a#text_rendering", "b#style", "b#long_text")
    ]
    del replies["technique"]
    assert "after 2 calls" in caption().stdout and written(tmp_path)["b#long_text"]["prompt"]


def test_each_characteristic_can_have_its_own_pass_mark(caption, tmp_path):
    assert caption("--min=Entity=6", "--min=9", "--min-alignment=10").returncode == 0
    assert list(written(tmp_path)) == ["a#entity", "a#long_text", "b#entity", "b#long_text"]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--min=mood=7", "name one of imagination"),
        ("--min=70", "from 1 to 10"),
        ("--min=high", "from 1 to 10"),
        ("--min=10", "Lower --min"),
        ("--translate=Chinese", "such as zh"),
        ("--judge=lite", "an endpoint's URL"),
        ("--out=in.jsonl", "also an input"),
    ],
)
def test_bad_usage_is_refused_before_any_call(caption, asked, flag, message):
    result = caption(flag)
    assert (result.returncode, asked) == (2, []) and message in result.stderr


@pytest.mark.parametrize(
    ("text", "lettering"),
    [
        ('A sign says "OPEN," and another says "OPEN".', ["OPEN"]),
        ("The dogs' bowls, a '90s poster and the cats' toys", []),
        ("A 12\" pizza and a 14\" pan under 'Joe's Diner'", ["Joe's Diner"]),
        ("写着'OPEN'和“Wait...”的「门」", ["OPEN", "Wait...", "门"]),
        ("Ein Schild „OPEN“ und ein »Stop«, une « Sortie »", ["OPEN", "Stop", "Sortie"]),
    ],
)
def test_lettering_is_what_a_prompt_quotes(text, lettering):
    assert lettering_in(text) == lettering


@pytest.mark.parametrize(
    ("translation", "fault"),
    [
        ("写着“Open 24h”的牌子", None),
        ("写着“OPEN 24H”的牌子", "changes"),
        ("写着“营业” (Open 24h) 的牌子", "changes"),
        ("写着“Open 24h”和“营业”的牌子", "adds"),
        ('A sign says "Open 24h."', "not translated"),
    ],
)
def test_a_translation_keeps_exactly_the_lettering(translation, fault):
    found = translation_fault('A sign says "Open 24h."', translation)
    assert fault in found if fault else found is None


def test_a_folder_is_labelled_with_the_captions_beside_its_images(mock, asked, tmp_path):
    (folder := tmp_path / "photos" / "dog").mkdir(parents=True)
    picture(0).save(folder / "1.png")
    picture(1).save(folder.with_name("cat.png"))
    (folder / "1.txt").write_bytes("\ufeffA dog\r\nin a café\r\n".encode())
    words = ["data", "label", "photos", f"--judge={mock.url}", "--out=out.jsonl"]
    assert "such as flux-reason" in sics(*words, cwd=tmp_path).stderr and asked == []
    result = sics(*words, "--rubric=flux-reason", cwd=tmp_path)
    assert result.returncode == 0 and "left out" not in result.stderr
    rows = written(tmp_path)
    assert [(key, row["subject"], row.get("prompt")) for key, row in rows.items()] == [
        ("cat.png", "cat", None),
        ("dog/1.png", "dog", "A dog in a café"),
    ]
    dimensions = tuple(rows["cat.png"]["ratings"][0]["dimensions"])
    assert dimensions == load_rubric("flux-reason").dimensions == CHARACTERISTICS


def test_a_teacher_scores_the_generated_images_of_pairs_that_it_has_rated(mock, asked, tmp_path):
    earlier = rating(4, rater="theirs", source="model") | {"rubric": "sics"}
    rows = [row | {"ratings": [earlier]} for row in pair_rows(tmp_path, subjects=1)]
    write_rows(tmp_path / "in.jsonl", rows)
    words = ["data", "caption", "in.jsonl", f"--judge={mock.url}", "--out=out.jsonl"]
    assert "--rubric flux-reason" in sics(*words, cwd=tmp_path).stderr
    words[1] = "label"
    assert sics(*words, "--rubric=flux-reason", cwd=tmp_path).returncode == 0
    assert [len(images) for _, _, images in asked] == [1, 1, 1]
    for row in written(tmp_path).values():
        assert [label["rubric"] for label in row["ratings"]] == ["sics", "flux-reason"]


@pytest.mark.slow
def test_the_manual_takes_photos_to_a_leaderboard(mock, asked, embedder, tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(24):
        picture(seed).save(tmp_path / "photos" / f"{seed}.png")
    manual = (Path(__file__).parents[2] / "docs/labelling.md").read_text()
    script = manual.split("```sh\n")[-1].split("```")[0].replace("\\\n", "")
    script = script.replace("URL", mock.url).replace("MODEL", "theirs")
    script = script.replace("--diverse 50", f"--diverse 2 --embedder {embedder}")
    *curate, bench = [shlex.split(line)[1:] for line in script.splitlines() if line[0] != "#"]
    for words in curate:
        assert sics(*words, cwd=tmp_path).returncode == 0
    for file in (tmp_path / "prism/captions/en").iterdir():
        (folder := tmp_path / "outputs" / file.stem).mkdir(parents=True)
        for index, row in enumerate(read_lines(file)):
            (folder / f"{index}.png").write_bytes((file.parent / row["source_image"]).read_bytes())
    for language in ("en", "zh"):
        asked.clear()
        assert sics(*bench, f"--language={language}", cwd=tmp_path).returncode == 0
        board = json.loads((tmp_path / "board/leaderboard.json").read_text())["models"]["mine"]
        assert board["n"] == board["expected"] == 14 and 10 <= board["overall"] <= 100
        assert sum("图中" in text for _, text, _ in asked) == (14 if language == "zh" else 0)
