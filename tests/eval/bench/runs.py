"""Outputs whose colour is their score, a judge that reads it, and the command between the two."""

import base64
import io
import json
from pathlib import Path

from PIL import Image

from tests.endpoint import says
from tests.helpers import picture, sics, write_rows

SHARED = Path(__file__).parents[4] / "shared/data"
NO_SCORE = 12
_STEP = 20


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, "JPEG" if path.suffix.lower() == ".jpg" else "PNG")
    return path


def coloured(path, first, second=0):
    """An output whose colour tells the judge two scores."""
    return save(path, Image.new("RGB", (48, 48), (_STEP * first, _STEP * second, 0)))


def parts(body, kind):
    return [part[kind] for part in body["messages"][0]["content"] if part["type"] == kind]


def text_of(body):
    return "".join(parts(body, "text"))


def scores_in(body):
    content = base64.b64decode(parts(body, "image_url")[-1]["url"].partition(",")[2])
    return [round(value / _STEP) for value in Image.open(io.BytesIO(content)).getpixel((9, 9))[:2]]


def score_by_colour(mock, second_for=None, explanation="Because."):
    """It gives the second score where the request holds `second_for`. Returns the requests."""
    requests = []

    def answer(body):
        requests.append(body)
        score = scores_in(body)[bool(second_for and second_for in text_of(body))]
        reply = json.dumps({"score": score, "explanation": explanation})
        return says("I cannot tell." if score == NO_SCORE else reply)

    mock.answer = answer
    return requests


def custom_suite(folder, subjects=4, each=2, **fields):
    for subject in range(subjects):
        save(folder / f"s{subject}.png", picture(subject))
    rows = [
        {"reference": f"s{subject}.png", "prompt": f"scene {n}", "scene": f"n{n}", **fields}
        for subject in range(subjects)
        for n in range(each)
    ]
    return write_rows(folder / "cases.jsonl", rows).parent


def dreambench_plus_data(folder, subjects):
    """`subjects` has the first line of each caption, by the path of its files."""
    for seed, (stem, subject) in enumerate(subjects.items()):
        save(folder / f"images/{stem}.jpg", picture(seed))
        (caption := folder / f"captions/{stem}.txt").parent.mkdir(parents=True, exist_ok=True)
        caption.write_text(f"{subject}\nA photo of it\nA drawing of it\n")
    return folder


def outputs(folder, scores):
    """`scores` has a row a subject of `custom_suite`. None leaves the image out."""
    for subject, row in enumerate(scores):
        for n, score in enumerate(row):
            if score is not None:
                coloured(folder / f"s{subject}/{n}_0.png", score)
    return folder


def bench(suite, data, out, *words, status=0):
    result = sics("bench", suite, f"--data={data}", f"--out={out}", *words)
    assert result.returncode == status, result.stderr
    assert "<h2>Coverage</h2>" in (out / "report.html").read_text()
    return json.loads((out / "leaderboard.json").read_text())


def refusal(*words):
    result = sics("bench", *words)
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


def by(board, field, metric, model="m"):
    groups = board["breakdowns"][field].items()
    return {value: group["models"][model][metric] for value, group in groups}
