"""The manual's loop, command by command, with a stand-in teacher and a real server."""

import json
import re
import shlex
from contextlib import ExitStack
from pathlib import Path
from string import Template

from PIL import Image

from tests.eval.bench.runs import coloured, dreambench_plus_data, score_by_colour
from tests.helpers import TINY, served, sics, textured

PAGE = Path(__file__).parents[2] / "docs/benchmarks.md"
SUBJECTS = {f"object/{n:02}": f"mug{n}" for n in range(9)}
SUBJECTS |= {f"style/{n:02}": f"art{n}" for n in range(6)}


def test_the_loop_of_the_manual_distils_dreambench_plus(mock, qwen, warm_sics, tmp_path):
    dreambench_plus_data(tmp_path / "data", SUBJECTS)
    for model, name in enumerate(["first", "second", "new"]):
        for number, (stem, subject) in enumerate(SUBJECTS.items()):
            for prompt in range(2):
                file = f"outputs/{name}/tgt_image/{stem.replace('/', '_')}_{subject}/{prompt}_0.jpg"
                image = coloured(tmp_path / file, (number + model) % 5, (number + 2 * prompt) % 5)
                vary(image, 6 * number + 2 * model + prompt)
    requests, url = score_by_colour(mock, second_for="Prompt:"), ""
    (blocks,) = re.findall(r"```sh\n([^`]*TEACHER[^`]*)```", PAGE.read_text())
    script = Template(blocks.replace("\\\n", "")).substitute(TEACHER=mock.url, MODEL="theirs")
    tiny = TINY | {"model": qwen, "max_steps": 12, "activation_checkpointing": False}
    with ExitStack() as servers:
        for line in script.splitlines():
            _, *words = shlex.split(line.replace("http://127.0.0.1:8000/v1", url))
            if words[0] == "serve":
                url = servers.enter_context(served(*warm_sics, *words, cwd=tmp_path))
                continue
            if words[0] == "train":
                words += [f"{key}={value}" for key, value in tiny.items()]
            result = sics(*words, cwd=tmp_path)
            assert result.returncode == 0, result.stderr
    assert len(requests) == 2 * 2 * 2 * len(SUBJECTS), "only the first step asks the teacher"
    agreement = json.loads((tmp_path / "agreement/alignment.json").read_text())
    assert {"dreambench-plus-prompt", "dreambench-plus-subject"} <= agreement["rubrics"].keys()
    assert not any(part["overlap"]["student"]["pairs"] for part in agreement["rubrics"].values())
    board = json.loads((tmp_path / "board/leaderboard.json").read_text())
    assert board["models"]["new"]["n"] == 2 * len(SUBJECTS) and board["models"]["new"]["cp_pf"] > 0
    assert board["overlap"]["student"]["subjects"]
    assert not any("not trained for" in note for note in board["notes"])


def vary(path, seed):
    """Give an image its own content, away from the corner in which the teacher reads."""
    with Image.open(path) as image:
        image.paste(textured(seed, (48, 24)), (0, 24))
        image.save(path)
