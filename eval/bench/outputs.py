"""Finds a model's generated images, and detects broken images and copies."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from PIL import Image

from sics.errors import InputError, PairError, attempt
from sics.images.copies import COPY_THRESHOLD, copy_score
from sics.images.fingerprints import FINGERPRINT_PIXELS, fingerprint
from sics.images.folders import walk_images
from sics.images.loading import load_image, load_sizes
from sics.records import Verdict
from sics.references import Reference, load_reference
from sics.runtime.logs import tracked
from sics.runtime.threads import prefetch_map

from .cases import file_key, output_name
from .suites.base import Case, NameReader, OutputName, ReleasedVerdicts, Suite

_PIXELS_TO_CHECK, _PIXELS_TO_COMPARE = 128 * 128, 512 * 512


@dataclass(slots=True)
class Output:
    case: int
    sample: str
    path: Path | None
    broken: str | None = None
    copy_score: float = 0
    answers: dict[tuple[str, str], str] = field(default_factory=dict)
    """The verdicts by task and judge, stored as JSON to save memory."""
    fingerprint: str | None = None
    blocked: tuple[tuple[str, str], ...] = ()
    """The tasks whose reference cannot be read, each with the reason."""
    prompt: str | None = None
    """If it may differ from its case's."""
    measures: Mapping[str, float] = field(default_factory=dict)

    @property
    def is_copy(self) -> bool:
        return self.copy_score > COPY_THRESHOLD

    @property
    def error(self) -> str | None:
        """Why it is kept from a judge."""
        return self.broken or next((f"a reference: {reason}" for _, reason in self.blocked), None)

    def record(self, ask: str, judge: str, verdict: Verdict) -> None:
        self.copy_score = max(self.copy_score, verdict.copy_score or 0)
        self.answers[ask, judge] = verdict.model_dump_json(exclude_defaults=True, exclude={"id"})

    def verdicts(self) -> Iterator[tuple[str, str, Verdict]]:
        for (ask, judge), text in self.answers.items():
            yield ask, judge, Verdict.model_validate_json(text)


@dataclass
class ModelOutputs:
    """One model's images."""

    name: str
    outputs: list[Output]
    folder: Path = Path()
    unmatched: list[Path] = field(default_factory=list)
    """Images that belong to no case."""
    wanted: int = 1
    """The minimum number of samples per case."""
    has_manifest: bool = True
    """Without a list of cases, no image can be missing."""
    has_own_layout: bool = True
    """Whether its files are named as `--cases` lists them."""
    due: Set[int] | None = None
    """The cases that it should have. By default, all."""
    per_file: int = 1
    """The number of samples in each of its files."""

    @property
    def samples(self) -> int:
        return max(self.wanted, *Counter(output.case for output in self.outputs).values())

    def counts(self, cases: int) -> dict[str, int]:
        cases = cases if self.due is None else len(self.due)
        expected = cases * self.samples if self.has_manifest else len(self.outputs)
        return {
            "samples": self.samples,
            "expected": expected,
            "missing": expected - len(self.outputs),
            "broken": sum(output.broken is not None for output in self.outputs),
            "copies": sum(output.is_copy for output in self.outputs),
            "strays": len(self.unmatched),
        }

    def missing(self, suite: Suite, cases: Sequence[Case]) -> Iterator[Path]:
        present = {(output.case, output.sample) for output in self.outputs}
        counts, samples = Counter(case for case, _ in present), self.samples
        usual = [sample for sample, _ in Counter(o.sample for o in self.outputs).most_common()]
        usual += [str(number) for number in range(samples) if str(number) not in usual]
        for index, case in enumerate(cases if self.has_manifest else ()):
            if self.due is not None and index not in self.due:
                continue
            lacking = [sample for sample in usual if (index, sample) not in present]
            for sample in lacking[: samples - counts[index]]:
                number = int(sample) // self.per_file if self.per_file > 1 else sample
                name = output_name(suite, case, number).relative_to(suite.folder)
                yield self.folder / name if self.has_own_layout else name.with_suffix("")


def find_models(
    name: str,
    folder: Path,
    suite: Suite,
    cases: Sequence[Case],
    every: Collection[str],
    upstream: NameReader | None,
) -> list[ModelOutputs]:
    """Match files to cases. The images of `every` other case id are skipped without a note.

    A folder in an upstream layout may have several models. If one is called `name`, it is the
    only one that is used.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give --outputs NAME=DIR.")
    root = folder / suite.folder if (folder / suite.folder).is_dir() else folder
    indices = {file_key(case.id): index for index, case in enumerate(cases)}
    names = _read_names(root, suite, {*indices, *map(file_key, every)})
    unknown = [path for path, found in names.items() if not found]
    if upstream:
        names |= {path: upstream(root, path.relative_to(root)) for path in unknown}
    unmatched = [path for path, found in names.items() if not found]
    methods = {found.model for found in names.values() if found}
    wanted = {name} & methods or methods
    models: dict[str, dict[tuple[int, str], Output]] = defaultdict(dict)
    for path, found in names.items():
        if found and found.model in wanted and file_key(found.case) in indices:
            output = Output(indices[file_key(found.case)], found.sample, path)
            if models[found.model].setdefault((output.case, found.sample), output) is not output:
                unmatched.append(path)
    if not models:
        example = next(iter(unmatched), "no image")
        raise InputError(
            f"{folder} is not in the layout of {suite.name}: expected "
            f"{folder / output_name(suite, cases[0])}, and found {example}. "
            "--cases FILE lists every name."
        )
    entries = []
    for model, images in models.items():
        outputs = [images[key] for key in sorted(images)]
        entry = ModelOutputs(
            model if model and len(methods) > 1 else name, outputs, root, unmatched
        )
        entry.has_own_layout = not any(map(names.get, unknown))
        entries.append(_with_due_cases(entry, suite, cases))
    return entries


def _read_names(root: Path, suite: Suite, known: Set[str]) -> dict[Path, OutputName | None]:
    """The name of each image, except collages. It is None if it names no known case."""
    stems = {p: file_key(p.relative_to(root).with_suffix("").as_posix()) for p in walk_images(root)}
    stems = {path: _without_comfyui_ending(stem, known) for path, stem in stems.items()}
    samples = set(stems.values()) - known
    names = {}
    for path, stem in stems.items():
        if suite.has_collages and stem in known and samples >= {f"{stem}_0", f"{stem}_1"}:
            continue
        (start, _, number), sample = stem.rpartition("_"), "0"
        # With cases mug and mug_1, the file mug_1 is a sample only if other files are numbered.
        numbered = stem not in known or not samples.isdisjoint([f"{start}_0", f"{stem}_0"])
        if numbered and number.isdecimal() and start in known:
            stem, sample = start, str(int(number))
        names[path] = OutputName(stem, sample) if stem in known else None
    return names


def _with_due_cases(entry: ModelOutputs, suite: Suite, cases: Sequence[Case]) -> ModelOutputs:
    if not suite.parts:
        return entry
    parts = [tuple(map(case.group, suite.parts)) for case in cases]
    started = {parts[output.case] for output in entry.outputs}
    return replace(entry, due={index for index, part in enumerate(parts) if part in started})


def _without_comfyui_ending(stem: str, cases: Collection[str]) -> str:
    """ComfyUI writes PREFIX_00001_. The counter is the sample, unless the prefix has its own."""
    if stem in cases or not (match := re.fullmatch(r"(.+)_(\d{5,})_", stem)):
        return stem
    return f"{match[1]}_{match[2]}" if match[1] in cases else match[1]


def released_entries(
    rows: Sequence[ReleasedVerdicts], cases: Sequence[Case], suite: Suite
) -> list[ModelOutputs]:
    indices = {case.id: index for index, case in enumerate(cases)}
    entries: dict[str, ModelOutputs] = {}
    for row in rows:
        if row.case in indices:
            output = Output(indices[row.case], row.sample, None)
            (ask,) = cases[output.case].asks
            for judge, verdict in row.verdicts.items():
                output.record(ask, judge, verdict)
            entry = entries.setdefault(row.model, ModelOutputs(row.model, [], has_own_layout=False))
            entry.outputs.append(output)
    return [_with_due_cases(e, suite, cases) for e in entries.values()]


def inspect(
    entry: ModelOutputs,
    cases: Sequence[Case],
    fingerprints: bool = False,
    asks: Collection[str] = (),
) -> None:
    """Decode each image, and look for a copy of each reference that the `asks` will not show."""
    read_reference = lru_cache(16)(_small_or_error)

    def unshown(case: Case) -> list[Path]:
        shown = {r for ask, task in case.asks.items() if ask in asks for r in task.references}
        return [path for path in case.references if path not in shown]

    def read(output: Output) -> tuple[Image.Image, str | None] | PairError:
        pixels = _PIXELS_TO_COMPARE if unshown(cases[output.case]) else _PIXELS_TO_CHECK
        return attempt(_read_output, str(output.path), pixels, fingerprints)

    intact = [output for output in entry.outputs if not output.broken]
    images = prefetch_map(read, intact, 16)
    outputs = tracked(intact, f"Checking {entry.name}", "image", delay=2)
    for output, result in zip(outputs, images, strict=True):
        if isinstance(result, PairError):
            output.broken = str(result)
            continue
        small, output.fingerprint = result
        references = map(read_reference, unshown(case := cases[output.case]))
        if readable := [image for image in references if isinstance(image, Image.Image)]:
            output.copy_score = copy_score(readable, small)
        output.blocked = tuple(
            (ask, str(error))
            for ask, task in case.asks.items()
            for error in map(read_reference, task.references)
            if isinstance(error, PairError)
        )


def _read_output(path: str, pixels: int, fingerprints: bool) -> tuple[Image.Image, str | None]:
    """A small copy of the image and, on request, its fingerprint."""
    if not fingerprints:
        return load_image(path, pixels), None
    sizes = load_sizes(path, [FINGERPRINT_PIXELS, pixels])
    small = sizes.get(pixels) or load_image(path, pixels)
    return small, fingerprint(sizes[FINGERPRINT_PIXELS])


def _small_or_error(reference: Path | Reference) -> Image.Image | PairError:
    return attempt(load_reference, reference, _PIXELS_TO_COMPARE)


def unreadable_references(cases: Sequence[Case]) -> list[str]:
    judged = (r for case in cases for task in case.asks.values() for r in task.references)
    references = dict.fromkeys([*(path for case in cases for path in case.references), *judged])
    results = prefetch_map(_small_or_error, list(references), 4)
    return list({str(result): None for result in results if isinstance(result, PairError)})
