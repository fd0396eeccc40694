"""Checks that `sics compare` prefers T-LoRA to an overfitted LoRA, and times it against scoring.

python -m scripts.bench_compare pairs/test.jsonl teddybear dog8

The file needs outputs of the generators `LoRA (FLUX)` and `T-LoRA (FLUX)`, with their prompts. A
third model answers each prompt with T-LoRA's picture of the other subject. For the time, all of
the file's images that have a prompt are also dealt out to four checkpoints.
"""

import argparse
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, product
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.usage import measure_cpu
from sics import compare_outputs
from sics.io.jsonl import to_lines
from sics.pairs import stream_pairs
from sics.records import Pair
from sics.reports.tables import Cell, Table

_MODELS = {"LoRA (FLUX)": "lora", "T-LoRA (FLUX)": "t-lora"}
_METRICS = ("overall", "sp", "pf", "memorising")


Sample = tuple[str, Pair, str]
"""A path among the outputs, the pair that gives the reference, and the prompt."""


def lora_samples(pairs: Sequence[Pair], subjects: Sequence[str]) -> Iterator[Sample]:
    for subject in subjects:
        own = [pair for pair in pairs if pair.subject == subject]
        texts = sorted({str(pair.prompt) for pair in own})
        for pair in own:
            name = f"{_MODELS[str(pair.generator)]}/{subject}/{texts.index(str(pair.prompt))}"
            yield name, pair, str(pair.prompt)
        others = (p for p in pairs if p.subject != subject and p.generator == "T-LoRA (FLUX)")
        for number, (text, other) in enumerate(zip(texts, cycle(others))):
            pair = own[0].model_copy(update={"generated": other.generated})
            yield f"another/{subject}/{number}", pair, text


def checkpoint_samples(pairs: Sequence[Pair]) -> Iterator[Sample]:
    for subject in {pair.subject for pair in pairs}:
        own = [pair for pair in pairs if pair.subject == subject]
        for place, pair in enumerate(own):
            number, step = divmod(place, 4)
            moved = pair.model_copy(update={"reference": own[0].reference})
            yield f"step{step}/{subject}/{number}", moved, str(own[4 * number].prompt)


def lay_out(samples: Iterable[Sample], folder: Path, prompts: bool) -> None:
    rows = []
    for name, pair, prompt in samples:
        reference, image = f"references/{pair.subject}.jpg", f"outputs/{name}.jpg"
        for source, path in (pair.reference[0], reference), (pair.generated, image):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(source), folder / path)
        if prompts:
            (folder / image).with_suffix(".txt").write_text(prompt)
        rows.append({"id": name, "reference": reference, "generated": image})
    (folder / "pairs.jsonl").write_text(to_lines(rows))


def time_against_scoring(samples: Sequence[Sample], prompts: bool) -> None:
    commands = ["score", "--pairs=pairs.jsonl"], ["compare", "references", "outputs", "--out=board"]
    with TemporaryDirectory() as scratch:
        lay_out(samples, Path(scratch), prompts)
        score, compare = (
            measure_cpu(sys.executable, *words, "--no-cache", cwd=Path(scratch)).seconds
            for words in commands
        )
    print(
        f"{len(samples)} images, {'with' if prompts else 'without'} prompts: score takes "
        f"{score:.1f} CPU seconds, and compare {compare / score:.2f} times as long."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("subjects", nargs=2)
    arguments = parser.parse_args()
    pairs = [pair for pair in stream_pairs(arguments.pairs) if pair.prompt]
    loras = [p for p in pairs if p.subject in arguments.subjects and p.generator in _MODELS]
    rows: list[list[Cell]] = []
    for subjects, prompts in product([arguments.subjects, *zip(arguments.subjects)], [True, False]):
        with TemporaryDirectory() as scratch:
            lay_out(lora_samples(loras, subjects), folder := Path(scratch), prompts)
            board = compare_outputs(
                folder / "references", {"all": folder / "outputs"}, folder / "b"
            )
        for name, model in board.models.items():
            setting = ["+".join(subjects), "yes" if prompts else "no", name, model.rank]
            rows.append([*setting, *map(model.value, _METRICS)])
    print(Table(["Subjects", "Prompts", "Model", "Rank", *_METRICS], rows).text(), flush=True)
    few = [sample for sample in lora_samples(loras, arguments.subjects) if "lora" in sample[0]]
    for samples, prompts in (few, False), (few, True), ([*checkpoint_samples(pairs)], True):
        time_against_scoring(samples, prompts)


if __name__ == "__main__":
    main()
