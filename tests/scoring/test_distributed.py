"""The scoring commands on two real processes."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sics.runtime.processes import free_port
from sics.scoring.run import split_by_reference
from sics.scoring.runner import ScoringRequest
from tests.endpoint import says
from tests.helpers import (
    SICS,
    pair_rows,
    patched_at_start,
    read_lines,
    sics,
    sics_process,
    write_rows,
)

TWO = "--processes=2"
# It notes who scored what. A rank that has scored $FAULT_AFTER pairs sends itself $FAULT.
JUDGE = """
import json, os, sics
from sics.scoring.distributed import current_ranks

class Noting(sics.Judge):
    identity, batch_size, scored = "noting", 2, 0

    def judge_batch(self, pairs, explain):
        rank = current_ranks().index
        if rank == 1 and str(self.scored) == os.getenv("FAULT_AFTER"):
            os.kill(os.getpid(), int(os.environ["FAULT"]))
        self.scored += len(pairs)
        with open("notes.jsonl", "a") as notes:
            for pair in pairs:
                pixel = pair.references[0].getpixel((0, 0))
                note = {"rank": rank, "reference": hash(pixel), "n": len(pairs)}
                notes.write(json.dumps(note) + "\\n")
        return [pair.generated.getpixel((0, 0))[0] / 255 for pair in pairs]
"""
NOTING = "--judge=noting.py:Noting"
SCORE = ["score", "--pairs=pairs.jsonl", NOTING]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Four references with four pairs each, which are not side by side. One image is broken."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("SICS_CACHE", str(tmp_path / "cache"))
    rows = sorted(pair_rows(tmp_path, subjects=4, each=4), key=lambda row: row["id"][-1])
    write_rows(tmp_path / "pairs.jsonl", rows)
    (tmp_path / "s3-4.png").write_text("broken")
    (tmp_path / "noting.py").write_text(JUDGE)
    yield tmp_path
    sys.modules.pop("noting", None)


def take_notes(folder):
    notes = read_lines(folder / "notes.jsonl")
    (folder / "notes.jsonl").unlink()
    return notes


def ranks_in(notes):
    return {note["rank"] for note in notes}


def together(commands):
    """Run each `(words, variables)` at once."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    running = [subprocess.Popen(words, env=os.environ | more, **pipes) for words, more in commands]
    try:
        return [(*process.communicate(timeout=120), process.returncode) for process in running]
    finally:
        for process in running:
            process.kill()


def slurm_tasks(nodes):
    """The variables that `srun` gives each of two tasks."""
    step = {"STEP_NUM_TASKS": 2, "STEP_NUM_NODES": nodes, "JOB_ID": 7, "STEP_ID": 0}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    tasks = [step | {"PROCID": task, "LOCALID": task % (2 // nodes)} for task in range(2)]
    return [{f"SLURM_{k}": str(v) for k, v in task.items()} | address for task in tasks]


@given(st.lists(st.integers(0, 9), max_size=60), st.integers(1, 8))
def test_shares_cover_each_pair_once_and_split_only_a_reference_that_is_too_large(
    references, count
):
    requests = [ScoringRequest((str(name),), "") for name in references]
    shares, fair = split_by_reference(requests, count), -(-len(references) // count)
    assert sorted(index for share in shares for index in share) == list(range(len(requests)))
    assert len(shares) == count and max(map(len, shares)) <= 2 * fair
    owners = Counter(name for share in shares for name in {references[i] for i in share})
    assert all(references.count(name) > fair for name in owners if owners[name] > 1)


@pytest.mark.slow
def test_two_processes_print_the_rows_of_one_and_share_no_reference(folder, warm_sics):
    two = sics_process(*SCORE, TWO, "--batch-size=3", command=warm_sics)
    notes, one = take_notes(folder), sics(*SCORE, "--no-cache")
    assert (two.returncode, two.stdout) == (3, one.stdout), two.stderr
    assert two.stderr.count("s3-4.png") == 1
    assert len(notes) == 15 and max(note["n"] for note in notes) == 3
    assert ranks_in(notes) == {0, 1}
    assert len({(note["rank"], note["reference"]) for note in notes}) == 4


@pytest.mark.slow
def test_a_killed_process_loses_only_its_pairs_in_flight(folder, warm_sics):
    words, fault = [*SCORE, TWO, "--out=scores.jsonl"], {"FAULT_AFTER": "4", "FAULT": "9"}
    first = sics_process(*words, command=warm_sics, env=os.environ | fault)
    assert first.returncode == 1 and not (folder / "scores.jsonl").exists()
    assert "rank 1 was ended by signal 9" in first.stderr and "Traceback" not in first.stderr
    take_notes(folder)
    assert sics_process(*words, command=warm_sics).returncode == 3
    assert sum(note["rank"] == 1 for note in take_notes(folder)) == 7 - 4
    assert (folder / "scores.jsonl").read_text() == sics(*SCORE, "--no-cache").stdout


@pytest.mark.slow
def test_a_rank_that_falls_silent_ends_the_run(folder, warm_sics):
    impatient = patched_at_start(folder, "sics.runtime.ranks._MISSED_HEARTBEATS", "4")
    main, silent = (impatient | task for task in slurm_tasks(nodes=2))
    fault = {"FAULT_AFTER": "0", "FAULT": str(signal.SIGSTOP.value)}
    with subprocess.Popen([*warm_sics, *SCORE], env=silent | fault) as frozen:
        try:
            result = sics_process(*SCORE, command=warm_sics, env=main)
        finally:
            frozen.kill()
    assert result.returncode == 1 and "rank 1 does not answer" in result.stderr


@pytest.mark.slow
def test_a_users_own_torchrun_gives_the_rows_of_one_process(folder, warm_python):
    (folder / "s3-4.png").write_bytes((folder / "s3.png").read_bytes())
    torchrun = [warm_python, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*torchrun, f"--master-port={free_port()}", "--module", "sics"]
    result = sics_process(*SCORE, command=command)
    assert ranks_in(take_notes(folder)) == {0, 1}
    assert (result.returncode, result.stdout) == (0, sics(*SCORE, "--no-cache").stdout)


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "flags", "ranks"), [(1, [], 2), (2, [TWO], 4)])
def test_the_tasks_of_srun_score_together(folder, warm_sics, nodes, flags, ranks):
    main, other = together(([*warm_sics, *SCORE, *flags], task) for task in slurm_tasks(nodes))
    assert (main[2], other[2]) == (3, 0), main[1] + other[1]
    assert ranks_in(take_notes(folder)) == set(range(ranks))
    assert (main[0], other[0]) == (sics(*SCORE, "--no-cache").stdout, "")


@pytest.mark.slow
def test_tasks_with_different_arguments_each_score_their_own(warm_sics):
    commands = [["score", NOTING, "s0.png", f"s0-{number}.png"] for number in (1, 2)]
    results = together(zip(([*warm_sics, *c] for c in commands), slurm_tasks(1), strict=True))
    assert [result[0] for result in results] == [sics(*words).stdout for words in commands]


@pytest.mark.slow
def test_nodes_that_see_different_files_are_refused(folder, warm_sics):
    shutil.copytree(folder, other := folder / "other")
    write_rows(other / "pairs.jsonl", read_lines(other / "pairs.jsonl")[1:])
    commands = (["env", f"--chdir={place}", *warm_sics, *SCORE] for place in (folder, other))
    results = together(zip(commands, slurm_tasks(nodes=2), strict=True))
    assert [result[2] for result in results] == [2, 2]
    assert "have different pairs" in results[0][1] + results[1][1]


@pytest.mark.slow
def test_a_call_from_one_rank_of_a_training_script_waits_for_nobody():
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}
    script = ["sh", "-c", f"{shlex.join([*SICS, *SCORE])}; exit"]
    assert sics_process(command=script, env=os.environ | rank).stdout == sics(*SCORE).stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [([TWO, "--device=cuda:1"], "leave out --device"), (["--processes=9999"], "Lower --processes")],
)
def test_a_layout_that_cannot_work_is_refused(flags, cause):
    result = sics(*SCORE, *flags)
    assert result.returncode == 2 and cause in result.stderr


@pytest.fixture
def outputs(folder):
    """Two models' images of a custom suite."""
    (folder / "photos").mkdir()
    cases = ["id,subject,reference,prompt"]
    for subject in ("s0", "s1", "s2"):
        shutil.copy(f"{subject}.png", "photos")
        cases.append(f"{subject},{subject},{subject}.png,a photo")
        for number, model in enumerate("ab", 1):
            (folder / model).mkdir(exist_ok=True)
            shutil.copy(f"{subject}-{number}.png", f"{model}/{subject}.png")
    (folder / "cases.csv").write_text("\n".join(cases))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "report"),
    [
        ("bench custom --data=cases.csv --outputs a b --metrics=sp", "leaderboard.json"),
        ("compare photos a b --grid=1x1", "leaderboard.json"),
        ("align pairs.jsonl --probes", "alignment.json"),
    ],
)
def test_two_processes_write_the_report_of_one(folder, outputs, dinov2, warm_sics, words, report):
    words = [*words.split(), NOTING, "--batch-size=1"]
    two = sics_process(*words, TWO, "--out=two", command=warm_sics)
    notes, one = take_notes(folder), sics(*words, "--no-cache", "--out=one")
    assert ranks_in(notes) == {0, 1} and {note["n"] for note in notes} == {1}
    assert (two.returncode, two.stdout) == (one.returncode, one.stdout), two.stderr
    scores = [path.relative_to(folder / "one") for path in folder.glob("one/scores/*")]
    assert scores
    for name in [report, *scores]:
        assert (folder / "two" / name).read_text() == (folder / "one" / name).read_text()


@pytest.mark.slow
def test_two_processes_label_the_pairs_of_one_within_one_cap(folder, mock, warm_sics):
    asked = []

    def answer(body):
        asked.append(body)
        status, reply = says(json.dumps({"score": len(str(body)) % 6, "explanation": "Alike."}))
        return status, reply | {"usage": {"prompt_tokens": 10, "completion_tokens": 1}}

    mock.answer = answer
    words = ["data", "label", "pairs.jsonl", f"--judge={mock.url}", "--also-rated", "--max-calls=7"]
    two = sics_process(*words, TWO, "--out=two.jsonl", command=warm_sics)
    assert len(asked) == 7 and "70 prompt and 7 completion tokens" in two.stderr
    shutil.rmtree(folder / "cache")
    one = sics(*words, "--out=one.jsonl")
    assert (two.returncode, two.stdout) == (3, one.stdout)
    assert (folder / "two.jsonl").read_text() == (folder / "one.jsonl").read_text()
