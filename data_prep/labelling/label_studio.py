"""A Label Studio project in which people rate pairs."""

import json
import math
from functools import cache
from pathlib import Path
from random import Random
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from PIL import Image, ImageOps

from sics.images.fingerprints import fingerprint
from sics.io.files import check_outputs, staged
from sics.io.outputs import claim
from sics.records import SELECTED_FOR, Pair
from sics.references import Reference, load_reference
from sics.rubric import Rubric, load_rubric

from ..importing.label_studio import PAIR_KEY, RUBRIC_KEY, TaskRubric
from ..rating.questions import read_pairs_to_rate

CONFIG_FILE = "config.xml"
TASKS_FILE = "tasks.json"
IMAGES_FOLDER = "images"
_MAX_PIXELS = 1024 * 1024


def write_tasks(
    pairs: Path, out: Path, rubric: str | Path | None = None, seed: int = 0, overwrite: bool = False
) -> int:
    """Write the project. Raters see shuffled pairs, with no file name, generator or rating."""
    files, images = (out / TASKS_FILE, out / CONFIG_FILE), out / IMAGES_FOLDER
    with claim(*files, inputs=[pairs], overwrite=overwrite, signature=PAIR_KEY, folders=[images]):
        check_outputs([images / "_"])
        return _write_project(pairs, out, load_rubric(rubric), seed)


def _write_project(pairs: Path, out: Path, loaded_rubric: Rubric, seed: int) -> int:
    rows = read_pairs_to_rate(pairs, loaded_rubric)
    stored = TaskRubric.model_validate(loaded_rubric, from_attributes=True)
    is_default = loaded_rubric == load_rubric()
    Random(seed).shuffle(rows)
    with staged(out / IMAGES_FOLDER) as scratch:

        @cache
        def image_url(*paths: Path | Reference) -> str:
            image = _tile(paths)
            image.save(scratch / (name := f"{fingerprint(image)}.jpg"), quality=95)
            return f"/data/local-files/?d={IMAGES_FOLDER}/{name}"

        tasks = []
        for pair in rows:
            data = {"generated": image_url(pair.images[-1]), PAIR_KEY: _without_ratings(pair)}
            if pair.reference:
                data["reference"] = image_url(*pair.marked_references)
            if loaded_rubric.roles.prompt is not None:
                data["prompt"] = pair.prompt or ""
            if not is_default:
                data[RUBRIC_KEY] = stored.model_dump()
            tasks.append({"data": data})
    with staged(out, last=TASKS_FILE) as scratch:
        (scratch / CONFIG_FILE).write_text(_config(loaded_rubric, stored), encoding="utf-8")
        (scratch / TASKS_FILE).write_text(json.dumps(tasks, indent=1), encoding="utf-8")
    return len(tasks)


def _without_ratings(pair: Pair) -> dict[str, object]:
    fields = {"id", "reference", "generated", "subject", "generator", "prompt", "other_subjects"}
    return pair.model_dump(mode="json", include=fields | {SELECTED_FOR}, exclude_defaults=True)


def _tile(paths: tuple[Path | Reference, ...]) -> Image.Image:
    """Tile the images into one, because every task of a project has the same number of images."""
    images = [load_reference(path, _MAX_PIXELS) for path in paths]
    if len(images) == 1:
        return images[0]
    columns, side = math.ceil(math.sqrt(len(images))), 640
    grid = Image.new("RGB", (columns * side, math.ceil(len(images) / columns) * side), "white")
    for index, image in enumerate(images):
        tile = ImageOps.pad(image, (side, side), color="white")
        grid.paste(tile, (index % columns * side, index // columns * side))
    return grid


def _config(rubric: Rubric, stored: TaskRubric) -> str:
    view = Element("View", style="white-space: pre-line")
    _add_header(view, rubric.text)
    if rubric.roles.prompt is not None:
        _add_header(view, rubric.roles.prompt or "Prompt:")
        SubElement(view, "Text", name="prompt", value="$prompt")
    row = SubElement(view, "View", style="display: flex; gap: 1em")
    for name, role in ("reference", rubric.roles.reference), ("generated", rubric.roles.generated):
        if role is not None:
            _add_header(half := SubElement(row, "View", style="flex: 1"), role or name.title())
            SubElement(half, "Image", name=name, value=f"${name}", zoom="true")
    for number, (dimension, control) in enumerate(stored.controls.items() or [("", "score")]):
        if dimension:
            _add_header(view, dimension)
        choices = SubElement(
            view, "Choices", name=control, toName="generated", required="true", showInline="true"
        )
        keys = _hotkeys(rubric.levels, number)
        for level in rubric.levels:
            hotkey = {"hotkey": keys[level]} if level in keys else {}
            SubElement(choices, "Choice", {"value": str(level)} | hotkey)
    box = SubElement(view, "TextArea", name="explanation", toName="generated")
    box.set("placeholder", "Why did you give this score?")
    box.attrib.update(rows="3", maxSubmissions="1", editable="true")
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def _add_header(parent: Element, words: str) -> None:
    # Label Studio reads `$name` as a task's field.
    escaped = words.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
    SubElement(parent, "Header", value=escaped, size="5")


def _hotkeys(levels: range, control: int) -> dict[int, str]:
    """Digits for the first control. Label Studio's own keys would make 1 give a score of 0."""
    if control:
        return {}
    return {level: str(level) for level in range(10)} | {10: "x" if 0 in levels else "0"}
