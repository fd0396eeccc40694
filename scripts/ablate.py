"""Trains a recipe once for each run of a grid, and holds each judge against the first.

Run it again to resume: what is trained and scored is kept. Other words, such as --processes=8 or
seed=1, go to `sics train`. From the repository's root:
python -m scripts.ablate RECIPE GRID --data DIR --test PAIRS --out DIR
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from sics.errors import UNSCORED_STATUS, InputError, SicsError
from sics.eval.alignment.results import Alignment
from sics.io.files import check_outputs, write_text
from sics.io.jsonl import read_json
from sics.io.yaml_config import read_config
from sics.judges.registry import load_judge
from sics.pairs import read_pairs
from sics.recipe import load_recipe
from sics.reports.tables import FORMS, Cell, Table
from sics.runtime.processes import call, serving
from sics.scoring.run import score_pairs
from sics.scoring.score_files import scores_path, write_scores


class Grid(BaseModel, extra="forbid"):
    every: dict[str, Any] = {}
    runs: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], dict[str, Any]] = Field(min_length=2)


def tabulate(alignment: Alignment, names: Sequence[str]) -> Table:
    changes: dict[str, list[Cell]] = {}
    for comparison in alignment.comparisons:
        if comparison.difference is not None and names[0] in (comparison.first, comparison.second):
            name, sign = (
                (comparison.first, 1) if comparison.second == names[0] else (comparison.second, -1)
            )
            low, high = sorted(sign * end for end in comparison.difference_ci or (0, 0))
            changes[name] = [sign * comparison.difference, comparison.difference_ci and (low, high)]
    return Table(
        ["Run", "Kendall", "95% interval", f"Less {names[0]}", "Paired interval"],
        [
            [
                n,
                alignment.judges[n].kendall,
                alignment.judges[n].kendall_ci,
                *changes.get(n, [None, None]),
            ]
            for n in names
        ],
    )


def ablate(recipe: str, grid: Grid, data: Path, test: Path, out: Path, more: list[str]) -> Table:
    pairs, runs = (
        read_pairs(test),
        {name: grid.every | changes for name, changes in grid.runs.items()},
    )
    if len({(changes.get("model"), changes.get("max_pixels")) for changes in runs.values()}) > 1:
        raise InputError("the runs share a server, so give them one model and one max_pixels.")
    for settings in runs.values():
        load_recipe(recipe, settings)
    judges = {name: out.absolute() / "judges" / name for name in runs}
    for name, settings in runs.items():
        words = [f"{key}={'' if value is None else value}" for key, value in settings.items()]
        call("train", recipe, *words, *more, f"data={data}", f"output_dir={judges[name]}")
    # With one server, each image passes the vision tower once for all the judges.
    first, *others = runs
    with serving(judges[first], *(f"{name}={judges[name]}" for name in others)) as server:
        for name in runs:
            model = "tuned" if name == first else name
            judge = load_judge(server.url, model=model, api_key=server.api_key)
            write_scores(scores_path(out, name), score_pairs(judge, pairs))
    flags = [f"--scores={name}={scores_path(out, name)}" for name in runs]
    flags += [f"--trained={name}={folder}" for name, folder in judges.items()]
    if call("align", test, f"--out={out}", *flags, results=True) == UNSCORED_STATUS:
        print("Some pairs have no score: see the report.", file=sys.stderr)
    return tabulate(read_json(out / "alignment.json", Alignment), list(runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("recipe")
    parser.add_argument("grid", help="a YAML file, or the name of one in configs/grids")
    parser.add_argument("--data", type=Path, required=True, help="from `sics data build`")
    parser.add_argument("--test", type=Path, required=True, help="pairs of other subjects")
    parser.add_argument("--out", type=Path, required=True)
    arguments, more = parser.parse_known_args()
    try:
        names = [*(f"ablation{suffix}" for suffix in FORMS), "scores/run.jsonl", "report.html"]
        check_outputs(arguments.out / name for name in names)
        table = ablate(
            arguments.recipe,
            read_config(arguments.grid, Grid),
            arguments.data,
            arguments.test,
            arguments.out,
            more,
        )
    except SicsError as error:
        parser.exit(error.status, f"error: {error}\n")
    for suffix, form in FORMS.items():
        write_text(arguments.out / f"ablation{suffix}", form(table))
    print(table.text())


if __name__ == "__main__":
    main()
