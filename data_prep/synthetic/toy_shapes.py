"""A toy set of drawn shapes, for trying the whole pipeline with no data."""

import math
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from sics.errors import InputError
from sics.io.files import staged
from sics.io.jsonl import to_lines
from sics.io.outputs import claim
from sics.pairs import DRAWN_GENERATOR, pair_row
from sics.records import Pair, Rating

SIDE = 512
COLOURS = {
    "red": (220, 35, 35),
    "orange": (250, 135, 15),
    "yellow": (250, 220, 25),
    "green": (35, 165, 60),
    "blue": (35, 95, 230),
    "purple": (140, 50, 195),
    "pink": (250, 130, 190),
}
MARKINGS = ("plain", "striped", "dotted")
PAIRS_FILE = "pairs.jsonl"
DEFAULT_SUBJECTS = 20


def _ring(corners: int, radii: tuple[float, ...] = (1.0,)) -> list[tuple[float, float]]:
    turns = [(2 * math.pi * i / corners, radii[i % len(radii)]) for i in range(corners)]
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for angle, radius in turns]


def _heart() -> list[tuple[float, float]]:
    def height(t: float) -> float:
        return 13 * math.cos(t) - 5 * math.cos(2 * t) - 2 * math.cos(3 * t) - math.cos(4 * t)

    return [(math.sin(t) ** 3, -height(t) / 16) for t in (2 * math.pi * i / 90 for i in range(90))]


def _cross() -> list[tuple[float, float]]:
    arm = [(-0.33, -0.33), (-0.33, -1.0), (0.33, -1.0)]
    half = arm + [(-y, x) for x, y in arm]
    return half + [(-x, -y) for x, y in half]


SHAPES = {
    "circle": _ring(90, (0.9,)),
    "square": [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)],
    "triangle": _ring(3, (1.1,)),
    "star": _ring(10, (1.1, 0.5)),
    "heart": _heart(),
    "cross": _cross(),
}
_TRAITS = {"colour": list(COLOURS), "marking": list(MARKINGS), "shape": list(SHAPES)}
_POINTS = {"colour": 2, "marking": 1, "shape": 2}
# Indices into a subject's five images: the subject twice, two near misses and an unrelated figure.
# Each image is used in several pairs, because encoding one costs as much as a training step.
_PAIRINGS = [(0, 1), (1, 0), *((a, b) for a in range(5) for b in range(2, 5) if a != b)]
_PAIRINGS += [(2, 0), (3, 1)]


@dataclass(frozen=True)
class ToyShape:
    colour: str
    marking: str
    shape: str

    def __str__(self) -> str:
        return f"{self.colour} {self.marking} {self.shape}"


def draw(figure: ToyShape, random: Random) -> Image.Image:
    """The figure at a random place and size, under a pale sky and on a pale floor."""
    image = Image.new("RGB", (SIDE, SIDE), _pale(random))
    ImageDraw.Draw(image).rectangle((0, random.randint(280, 420), SIDE, SIDE), _pale(random))
    radius = random.randint(150, 190)
    left, top = (SIDE // 2 + random.randint(-40, 40) for _ in range(2))
    outline = [(left + x * radius, top + y * radius) for x, y in SHAPES[figure.shape]]
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).polygon(outline, 255)
    image.paste(_surface(figure), mask=mask)
    return image


def _pale(random: Random) -> tuple[int, ...]:
    grey = random.randint(195, 235)
    return tuple(grey + random.randint(-14, 14) for _ in range(3))


def _surface(figure: ToyShape) -> Image.Image:
    surface = Image.new("RGB", (SIDE, SIDE), COLOURS[figure.colour])
    pen = ImageDraw.Draw(surface)
    for y in range(0, SIDE, 48):
        if figure.marking == "striped":
            pen.rectangle((0, y, SIDE, y + 13), "black")
        elif figure.marking == "dotted":
            for x in range(y % 96 // 2, SIDE, 48):
                pen.circle((x, y), 10, "black")
    return surface


def draw_sample(
    folder: Path, subjects: int = DEFAULT_SUBJECTS, seed: int = 0, overwrite: bool = False
) -> Path:
    """Write the images and return their pairs file. No two subjects share a figure."""
    with claim(folder / PAIRS_FILE, overwrite=overwrite) as output:
        output.check_constructed(DRAWN_GENERATOR)
        _draw_pairs(folder, subjects, seed)
    return folder / PAIRS_FILE


def _draw_pairs(folder: Path, subjects: int, seed: int) -> None:
    random = Random(seed)
    unused = [ToyShape(*traits) for traits in product(*_TRAITS.values())]
    random.shuffle(unused)
    pairs = []
    with staged(folder, last=PAIRS_FILE) as scratch:
        for _ in range(subjects):
            figures = _take_family(unused, random)
            subject = str(figures[0]).replace(" ", "-")
            images = [scratch / f"{subject}-{index}.png" for index in range(len(figures))]
            for figure, image in zip(figures, images, strict=True):
                draw(figure, random).save(image)
            pairs += [
                Pair(
                    id=f"{subject}-{a}{b}",
                    reference=[images[a]],
                    generated=images[b],
                    subject=subject,
                    generator=DRAWN_GENERATOR,
                    ratings=[rate(figures[a], figures[b])],
                )
                for a, b in _PAIRINGS
            ]
        lines = to_lines(pair_row(pair, scratch) for pair in pairs)
        (scratch / PAIRS_FILE).write_text(lines, encoding="utf-8")


def _take_family(unused: list[ToyShape], random: Random) -> list[ToyShape]:
    """A figure twice, two that differ from it in one trait each, and one that differs in all."""
    for base in unused:
        overlaps = [*random.sample(list(combinations(_TRAITS, 2)), 2), ()]
        by_overlap = {_shared_traits(base, figure): figure for figure in unused}
        if all(shared in by_overlap for shared in overlaps):
            family = [base, base, *(by_overlap[shared] for shared in overlaps)]
            unused[:] = [figure for figure in unused if figure not in family]
            return family
    raise InputError("there are too few different figures for so many subjects. Ask for fewer.")


def _shared_traits(first: ToyShape, second: ToyShape) -> tuple[str, ...]:
    return tuple(trait for trait in _TRAITS if getattr(first, trait) == getattr(second, trait))


def rate(reference: ToyShape, generated: ToyShape) -> Rating:
    """Two points for the same colour, two for the same shape and one for the same marking."""
    shared = _shared_traits(reference, generated)
    # A small model learns to compare two words only if its finding comes right after them.
    findings = [
        f"{trait.title()}: {getattr(reference, trait)} and {getattr(generated, trait)}, "
        + ("same." if trait in shared else "different.")
        for trait in _TRAITS
    ]
    score = sum(_POINTS[trait] for trait in shared)
    return Rating(rater="rule", score=score, explanation=" ".join(findings), source="constructed")
