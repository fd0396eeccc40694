"""Checks that `sics compare` prefers T-LoRA to an overfitted LoRA, and times it against scoring.

python -m scripts.bench_compare pairs/test.jsonl teddybear dog8

The file needs outputs of the generators `LoRA (FLUX)` and `T-LoRA (FLUX)`, with their prompts. A
third model answers each prompt with T-LoRA's picture of the other subject.
"""

import argparse
import shutil
import sys
from collections.abc import Sequence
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


def lay_out(pairs: Sequence[Pair], subjects: Sequence[str], folder: Path, prompts: bool) -> None:
    rows = []
    for subject in subjects:
        own = sorted((p for p in pairs if p.subject == subject), key=lambda pair: str(pair.prompt))
        others = [p for p in pairs if p.subject != subject and p.generator == "T-LoRA (FLUX)"]
        (reference := folder / f"references/{subject}.jpg").parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(own[0].reference[0], reference)
        texts = list(dict.fromkeys(str(pair.prompt) for pair in own))
        images = [(_MODELS[str(p.generator)], str(p.prompt), p) for p in own]
        images += [("another", text, pair) for text, pair in zip(texts, others, strict=False)]
        for model, text, pair in images:
            path = folder / f"outputs/{model}/{subject}/{texts.index(text)}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(str(pair.generated), path)
            if prompts:
                path.with_suffix(".txt").write_text(text)
            rows.append({"id": str(path), "reference": str(reference), "generated": str(path)})
    (folder / "pairs.jsonl").write_text(to_lines(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("subjects", nargs=2)
    parser.add_argument("--no-timing", action="store_true")
    arguments = parser.parse_args()
    pairs = [
        pair
        for pair in stream_pairs(arguments.pairs)
        if pair.subject in arguments.subjects and pair.generator in _MODELS and pair.prompt
    ]
    rows: list[list[Cell]] = []
    with TemporaryDirectory() as scratch:
        for subjects in [arguments.subjects, *zip(arguments.subjects)]:
            for prompts in True, False:
                folder = Path(scratch, f"{'+'.join(subjects)}-{prompts}")
                lay_out(pairs, subjects, folder, prompts)
                given = folder / "references", {"all": folder / "outputs"}, folder / "board"
                for name, model in compare_outputs(*given).models.items():
                    setting = ["+".join(subjects), "yes" if prompts else "no", name, model.rank]
                    rows.append([*setting, *map(model.value, _METRICS)])
        print(Table(["Subjects", "Prompts", "Model", "Rank", *_METRICS], rows).text())
        for prompts in () if arguments.no_timing else (True, False):
            folder = Path(scratch, f"{'+'.join(arguments.subjects)}-{prompts}")
            commands = (
                ["score", "--pairs=pairs.jsonl"],
                ["compare", "references", "outputs", "--out=timed"],
            )
            score, compare = (
                measure_cpu(sys.executable, *words, "--no-cache", cwd=folder) for words in commands
            )
            ratio = compare.seconds / score.seconds
            print(f"Prompts: {prompts}. score: {score}. compare: {compare}. Ratio: {ratio:.2f}")


if __name__ == "__main__":
    main()
