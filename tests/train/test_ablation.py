import csv
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from sics.io.yaml_config import shipped_configs
from sics.recipe import load_recipe
from tests.helpers import TINY, pair_rows, write_rows


@pytest.mark.parametrize("name", shipped_configs("grids"))
def test_each_run_of_a_shipped_grid_is_a_recipe_of_its_own(name):
    grid = yaml.safe_load(shipped_configs("grids")[name].read_text())
    recipe, runs = name.replace("7b", "7b-ordinal"), grid["runs"].values()
    assert len({load_recipe(recipe, grid["every"] | changes) for changes in runs}) == len(runs)


def test_a_grid_gives_one_table_of_paired_differences(qwen, data, warm_python, tmp_path):
    grid = {"every": TINY | {"model": str(qwen)}, "runs": {"x": {}, "b": {"explanations": False}}}
    (tmp_path / "grid.yaml").write_text(yaml.safe_dump(grid))
    test = write_rows(tmp_path / "test.jsonl", pair_rows(tmp_path, first=20))
    words = ["qwen2.5-vl-7b", tmp_path / "grid.yaml", f"--data={data}", f"--test={test}"]
    command = [warm_python, "-m", "scripts.ablate", *words, f"--out={tmp_path}/out", "seed=3"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    _, first, second = csv.reader((tmp_path / "out/ablation.csv").read_text().splitlines())
    tau, _, _, change, low, high = map(float, second[1:])
    assert change == pytest.approx(tau - float(first[1])) and low < change < high
    settings = json.loads((tmp_path / "out/judges/b/judge.json").read_text())["settings"]
    assert (settings["seed"], settings["explanations"]) == (3, False)
