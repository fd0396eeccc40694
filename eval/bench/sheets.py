"""Files that have several pictures side by side: recognises them, and cuts them into tiles."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from sics.errors import InputError, PairError, attempt
from sics.images.folders import TILES_FOLDER
from sics.images.loading import Box, Size, load_image
from sics.io.files import digest, file_digest, staged
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

from .outputs import ModelOutputs, Output

_MAX_SIDE = 16
_MAX_PIXELS = 8192 * 8192
# SimpleTuner names the size of its sample, and puts the base model's picture on the left of it.
_SIMPLETUNER = re.compile(r"step_\d+_.*_\d+_(\d{2,5})x(\d{2,5})")
_SEAM_PIXELS = 512 * 512
_SAMPLED_FILES = 7
_MAX_PANEL_ASPECT = 1.8
_MIN_SEAM = 0.55


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int
    panel: int | None = None
    """The only tile that is a sample, counted from 1."""

    @classmethod
    def parse(cls, text: str | None, panel: int | None = None) -> Self | None:
        if not (text or panel):
            return None
        match = re.fullmatch(r"\s*(\d{1,3})\s*[xX×*]\s*(\d{1,3})\s*", text or "")
        if not (match and all(1 <= int(side) <= _MAX_SIDE for side in match.groups())):
            raise InputError(
                f"--grid {text or 'is missing':.40}: write ROWSxCOLUMNS, such as 2x2, each from 1 "
                f"to {_MAX_SIDE}."
            )
        rows, columns = map(int, match.groups())
        if panel is not None and not 1 <= panel <= rows * columns:
            raise InputError(f"--panel {panel}: the grid has the panels 1 to {rows * columns}.")
        return cls(rows, columns, panel)

    @property
    def cells(self) -> int:
        return 1 if self.panel else self.rows * self.columns

    def split(self, entry: ModelOutputs, out: Path, whole: Collection[Path] = ()) -> ModelOutputs:
        """Each tile becomes a sample, row by row. A broken grid breaks all of its samples."""
        if self.rows == self.columns == 1:
            return entry
        key = self.rows, self.columns, *filter(None, [self.panel])

        def cut(path: Path) -> list[Path]:
            return [path] if path in whole else _cut(out, key, self.cells, self._boxes, path)

        results = prefetch_map(partial(attempt, cut), [Path(str(o.path)) for o in entry.outputs], 4)
        grids = tracked(entry.outputs, f"Splitting {entry.name}", "grid", delay=2)
        outputs = [
            _as_tile(grid, tiles, cell, str(int(grid.sample) * self.cells + cell))
            for grid, tiles in zip(grids, results, strict=True)
            for cell in range(1 if grid.path in whole else self.cells)
        ]
        return replace(entry, outputs=outputs, per_file=self.cells)

    def single_pictures(self, paths: Iterable[Path]) -> set[Path]:
        """The files that are as large as one tile of other files, and show no seam."""
        sizes = {path: _size_of(path) for path in paths}
        tiles = {(w // self.columns, h // self.rows) for w, h in sizes.values() if w}
        small = {path for path in sizes if sizes[path] in tiles and self.rows * self.columns > 1}
        return small - find_sheets(sorted(small)).keys()

    def _boxes(self, size: Size) -> list[Box]:
        width, height = size[0] // self.columns, size[1] // self.rows
        if not (width and height):
            raise PairError(f"too small for a grid of {self.rows}x{self.columns}")
        boxes = [
            (column * width, row * height, (column + 1) * width, (row + 1) * height)
            for row, column in product(range(self.rows), range(self.columns))
        ]
        return [boxes[self.panel - 1]] if self.panel else boxes


def _as_tile(sheet: Output, tiles: list[Path] | PairError, cell: int, sample: str) -> Output:
    if isinstance(tiles, PairError):
        return Output(sheet.case, sample, sheet.path, f"{sheet.path}: {tiles}", prompt=sheet.prompt)
    return Output(sheet.case, sample, tiles[cell], prompt=sheet.prompt)


def _cut(
    out: Path, key: Sequence[int], count: int, boxes: Callable[[Size], list[Box]], path: Path
) -> list[Path]:
    """An unchanged file is not cut again."""
    folder = out / TILES_FOLDER / digest(file_digest(path), *key)[:16]
    tiles = [folder / f"{path.stem:.60}_{cell}.png" for cell in range(count)]
    if not all(tile.is_file() for tile in tiles):
        image = load_image(path, _MAX_PIXELS)
        for tile, box in zip(tiles, boxes(image.size), strict=True):
            with staged(folder) as scratch:
                image.crop(box).save(scratch / tile.name, compress_level=1)
    return tiles


def _size_of(path: Path) -> Size:
    """Without decoding. A damaged file is reported when it is scored."""
    with suppress(Exception), Image.open(path) as image:
        return image.size
    return 0, 0


def stitched_sample(path: Path) -> Box | None:
    """Where the checkpoint's own picture is, if SimpleTuner has put others beside it."""
    if not (match := _SIMPLETUNER.fullmatch(path.stem)):
        return None
    (width, height), (full_width, full_height) = map(int, match.groups()), _size_of(path)
    if full_width < 1.25 * width or full_height < height:
        return None
    top = (full_height - height) // 2
    return full_width - width, top, full_width, top + height


def unstitch(entry: ModelOutputs, out: Path) -> ModelOutputs:
    def own_picture(output: Output) -> Output:
        if not (output.path and (box := stitched_sample(output.path))):
            return output
        tiles = attempt(_cut, out, box, 1, lambda _: [box], output.path)
        return _as_tile(output, tiles, 0, output.sample)

    return replace(entry, outputs=list(prefetch_map(own_picture, entry.outputs, 4)))


def find_sheets(paths: Iterable[Path]) -> dict[Path, Grid]:
    """The files of one model that are sheets. Those of one size are taken to be of one kind."""
    by_size = defaultdict(list)
    for path in paths:
        by_size[_size_of(path)].append(path)
    sheets: dict[Path, Grid] = {}
    for alike in by_size.values():
        sample = alike[:: -(-len(alike) // _SAMPLED_FILES)]
        images = prefetch_map(lambda path: attempt(load_image, path, _SEAM_PIXELS), sample, 4)
        found = [grid_of(image) for image in images if not isinstance(image, PairError)]
        for grid, count in Counter(filter(None, found)).most_common(1):
            sheets |= dict.fromkeys(alike, grid) if 2 * count >= len(found) else {}
    return sheets


def grid_of(image: Image.Image) -> Grid | None:
    """The finest grid of ordinary proportions whose every line is a seam between two pictures."""
    pixels = np.asarray(image, np.float32)
    if min(image.size) < 64:
        return None
    across, down = _seams(pixels), _seams(pixels.swapaxes(0, 1))
    grids = []
    for rows, columns in product(range(1, 7), range(1, 9)):
        aspect = image.width / columns * rows / image.height
        if rows * columns == 1 or max(aspect, 1 / aspect) > _MAX_PANEL_ASPECT:
            continue
        lines = [*_at_lines(across, columns), *_at_lines(down, rows)]
        # Pictures on plain ground have no seam. Then only square panels, all filled, are a sign.
        panels = (
            p for row in np.array_split(pixels, rows) for p in np.array_split(row, columns, 1)
        )
        is_plain = abs(aspect - 1) < 0.03 and all(p.std((0, 1)).max() > 10 for p in panels)
        if all(cut >= _MIN_SEAM or (is_plain and cut + blank > 0.97) for cut, blank in lines):
            grids.append(Grid(rows, columns))
    return max(grids, key=lambda grid: grid.cells, default=None)


def _seams(pixels: np.ndarray) -> np.ndarray:
    """For each column: the share of rows that jump there, and the share that is blank."""
    steps = np.pad(np.abs(pixels[:, 2:] - pixels[:, :-2]).max(-1), ((0, 0), (1, 1)))
    around = ndimage.uniform_filter1d(steps, 25, axis=1)
    return np.column_stack([(steps > 3 * around + 3).mean(0), (around < 1).mean(0)])


def _at_lines(seams: np.ndarray, parts: int) -> Sequence[np.ndarray]:
    """The strongest seam near each line that divides the axis, since gutters shift it."""
    reach = 2 + len(seams) // 100
    middles = (len(seams) * line // parts for line in range(1, parts))
    near = (seams[middle - reach : middle + reach] for middle in middles)
    return [columns[columns[:, 0].argmax()] for columns in near]
