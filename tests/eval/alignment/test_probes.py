import numpy as np
import pytest
from PIL import Image, ImageDraw

import sics
from sics.eval.alignment.probes import make_probes, run_probes
from sics.eval.alignment.run import align
from sics.judges.specs import JudgeSpec
from sics.records import Verdict

COLOURS = [(220, 30, 30), (30, 200, 30), (30, 30, 220)]


class Looking(sics.Judge):
    """Compares the colour at one place."""

    name, max_pixels = "looking", 10**6

    def __init__(self, place):
        self.place = place

    def judge_batch(self, pairs, explain):
        seen = np.array([[i.resize((8, 8)).getpixel(self.place) for i in p.images] for p in pairs])
        gaps = np.abs(seen[:, 0] - seen[:, 1]).max(1)
        return [Verdict(score=1 - min(gap / 100, 1)) for gap in gaps]


DEGRADED = ["recoloured copy", "grey copy", "blurred copy"]


@pytest.fixture
def probes(request, tmp_path, monkeypatch):
    subjects = getattr(request, "param", COLOURS)
    mask = Image.new("1", (128, 128))
    ImageDraw.Draw(mask).rectangle((32, 32, 96, 96), 1)
    monkeypatch.setattr(
        "sics.images.segmentation.SubjectSegmenter", lambda: lambda image: np.asarray(mask)
    )
    pairs = [sics.Pair(id="gone", reference=tmp_path / "gone.png")]
    for name, colour, ground in zip("abc", subjects, np.roll(COLOURS, 1, 0), strict=True):
        both = (Image.new("RGB", mask.size, tuple(map(int, c))) for c in (colour, ground))
        Image.composite(*both, mask).save(tmp_path / f"{name}.png")
        pairs.append(sics.Pair(id=name, subject=name, reference=tmp_path / f"{name}.png"))
    return make_probes(pairs, tmp_path, seed=0)


@pytest.mark.parametrize(
    ("place", "failed"), [((4, 4), []), ((0, 0), ["new surround", "recoloured"])]
)
def test_a_judge_of_the_subject_passes_and_one_of_the_scene_fails(place, failed, probes):
    outcomes = run_probes(Looking(place), probes, [], cache=False)
    # The colour at one place shows no blur.
    assert [kind for kind, probe in outcomes.items() if not probe.passed] == [*failed, DEGRADED[2]]
    assert set(outcomes["itself"].scores) == {"a", "b", "c"}


def test_a_judge_that_sees_nothing_gets_no_credit_for_being_steady(probes):
    blind = Looking((4, 4))
    blind.judge_batch = lambda pairs, explain: [Verdict(score=0.5)] * len(pairs)
    outcomes = run_probes(blind, probes, [Verdict(score=0), Verdict(score=1)], cache=False)
    assert [probe.passed for probe in outcomes.values()] == [False] * 2 + [None] * 3 + [False] * 4


def test_a_judge_of_sharpness_passes_the_blurred_copy(probes):
    class Sharpness(sics.Judge):
        def judge_pair(self, pair, explain):
            return np.abs(np.diff(np.asarray(pair.generated, int), axis=1)).max()

    outcomes = run_probes(Sharpness(), probes, [], cache=False)
    assert outcomes["blurred copy"].passed and not outcomes["recoloured copy"].passed


@pytest.mark.parametrize(
    ("probes", "colourful"),
    [([(90, 90, 90), COLOURS[1], (250, 245, 240)], {"b"}), ([(90, 90, 90)] * 3, set())],
    indirect=["probes"],
)
def test_a_subject_without_colour_gets_no_grey_or_recoloured_copy(probes, colourful):
    outcomes = run_probes(Looking((4, 4)), probes, [], cache=False)
    assert [set(outcomes[kind].scores) for kind in DEGRADED] == [colourful, colourful, set("abc")]
    assert outcomes["grey copy"].note == (None if colourful else "no subject is colourful")


@pytest.mark.slow
def test_the_page_shows_each_judges_probes(pairs_file, dinov2, judge, tmp_path):
    judges = {"base": JudgeSpec("dinov2"), "mine": JudgeSpec(str(judge))}
    alignment = align(pairs_file, tmp_path, judges=judges, probes=True)
    assert alignment.probes["base"]["itself"].mean == pytest.approx(1, abs=1e-5)
    assert alignment.probes["mine"]["itself"].passed is False
    page = (tmp_path / "report.html").read_text()
    assert (
        page.count('alt="recoloured"') == page.count('alt="blurred copy"') == 3
        and "mine fails" in page
    )
