import os
import shutil
import subprocess
from contextlib import closing
from queue import SimpleQueue
from urllib.parse import urlsplit

import psutil
import pytest
from safetensors.torch import load_file, save_file

from sics import InputError, load_judge, read_pairs, score_pairs
from sics.chat.protocol import ChatRequest
from sics.judge_folder import ADAPTER_FILE
from sics.runtime.devices import Runtime
from sics.runtime.processes import free_port
from sics.serve import server
from sics.serve.config import ServeOptions
from sics.serve.embedded.scheduler import PendingRequest, VlmScheduler
from sics.vlm.engine import Engine
from sics.vlm.model_spec import resolve_model
from tests.helpers import (
    SICS,
    pair_rows,
    read_lines,
    served,
    sics,
    sics_process,
    wait_for,
    write_rows,
)
from tests.serve.calls import HELLO, KEY, PAIRS, call, pair_body, send


@pytest.mark.slow
@pytest.mark.parametrize(
    "field", [{"n": 2}, {"top_p": 0.5}, {"logit_bias": {"1": 5}}, {"response_format": {}}]
)
def test_a_parameter_that_cannot_be_honoured_is_refused(embedded, field):
    body = {"model": "judge", "messages": HELLO} | field
    status, answer = call(embedded, "/v1/chat/completions", body)
    assert status == 400
    assert answer["error"]["message"].startswith(f"{min(field)}: ")


@pytest.mark.slow
def test_waiting_requests_run_as_one_batch_without_those_that_were_dropped(judge, monkeypatch):
    scheduler = VlmScheduler({"judge": resolve_model(str(judge))}, Runtime())
    sizes, reports, complete = [], SimpleQueue(), Engine.complete
    monkeypatch.setattr(Engine, "complete", lambda *a: sizes.append(len(a[1])) or complete(*a))
    ask = ChatRequest([{"role": "user", "content": [{"type": "text", "text": "?"}]}], [], 1)
    jobs = [PendingRequest("judge", ask, reports.put) for _ in range(5)]
    with scheduler._changed:
        for job in jobs:
            scheduler.submit(job)
        scheduler.drop(jobs[0])
    assert [reports.get(timeout=60).finish_reason for _ in range(4)] == ["length"] * 4
    assert sizes == [4]


@pytest.mark.slow
def test_a_busy_port_is_refused(embedded, judge):
    result = sics("serve", judge, "--port", urlsplit(embedded).port)
    assert result.returncode == 2
    assert "Choose another --host or --port" in result.stderr


@pytest.mark.parametrize(
    ("flags", "has_key", "is_printed"),
    [
        (["--host=0.0.0.0"], True, True),
        (["--host=0.0.0.0", "--api-key= "], True, True),
        (["--host=0.0.0.0", f"--api-key={KEY}"], True, False),
        (["--host=0.0.0.0", "--no-api-key"], False, False),
        (["--host=::1"], False, False),
    ],
)
def test_a_public_address_gets_a_key_unless_the_user_asks_for_none(
    flags, has_key, is_printed, qwen, monkeypatch
):
    keys = []

    def announce(sources, options):  # nothing listens
        keys.append(options.api_key)
        server._announce_when_ready(server._config(sources, options), options, lambda: True)

    monkeypatch.setattr(server, "health", lambda *_: True)
    monkeypatch.setattr(server, "serve", announce)
    printed = sics("serve", qwen, *flags).stderr
    assert (bool(keys[0]), str(keys[0]) in printed) == (has_key, is_printed)


@pytest.mark.slow
def test_an_adapter_that_changes_nothing_stops_the_server(judge, warm_sics, tmp_path):
    copy = shutil.copytree(judge, tmp_path / "idle")
    save_file({k: v * 0 for k, v in load_file(judge / ADAPTER_FILE).items()}, copy / ADAPTER_FILE)
    result = sics_process("serve", judge, copy, "--port", free_port(), command=warm_sics)
    assert result.returncode == 1
    assert "the adapter of idle changes nothing" in result.stderr and "Ready" not in result.stderr


@pytest.mark.slow
def test_judges_that_cannot_share_a_server_are_refused(judge, smolvlm):
    sources = {"a": resolve_model(str(judge)), "b": resolve_model(str(smolvlm))}
    with pytest.raises(InputError, match="not adapters on one base model"):
        server.describe_server(sources, ServeOptions())
    assert "two judges are named" in sics("serve", judge, judge).stderr
    assert "has no --enforce-eager" in sics("serve", judge, "--enforce-eager").stderr


@pytest.mark.slow
def test_a_run_that_loses_its_server_is_finished_by_the_same_command(
    explaining_judge, warm_sics, tmp_path
):
    pairs = write_rows(tmp_path / "pairs.jsonl", pair_rows(tmp_path, subjects=8))
    port, out, cache = free_port(), tmp_path / "scores.jsonl", tmp_path / "cache/verdicts"
    environment = os.environ | {"SICS_API_KEY": KEY, "SICS_CACHE": str(cache.parent)}
    start = {"port": port, "env": environment, "stderr": (tmp_path / "server.log").open("w")}
    words = ["score", f"--pairs={pairs}", f"--out={out}", "--concurrency=4", "--judge"]

    with served(*warm_sics, "serve", explaining_judge, **start) as url:
        run = subprocess.Popen([*SICS, *words, url], env=environment, stderr=subprocess.PIPE)
        wait_for(lambda: any(cache.glob("*/*.json")), run)
        (server,) = [p for p in psutil.Process().children() if f"--port={port}" in p.cmdline()]
        server.kill()
    assert b"cannot reach" in run.communicate()[1]
    assert run.returncode == 1 and not out.exists()

    with served(*warm_sics, "serve", explaining_judge, "--max-queue=4", **start) as url:
        again = sics(*words, url, env=environment)
        assert again.returncode == 0
        assert "of 24 verdicts came from the cache" in again.stderr
        # Uploads that never end fill the queue.
        stalled = [send(url, "/v1/score", b"{", content_length="9") for _ in range(4)]
        with closing(send(url, "/v1/score", b"{}")) as extra, extra.getresponse() as refused:
            assert (refused.status, refused.headers["retry-after"]) == (429, "2")
        for connection in stalled:
            connection.close()
        assert call(url, "/health")[0] == call(url, "/v1/score", pair_body(*PAIRS[0]))[0] == 200

    expected = score_pairs(load_judge(explaining_judge), read_pairs(pairs), cache=False)
    assert [(row["id"], row["score"]) for row in read_lines(out)] == [
        (row.id, pytest.approx(row.score, abs=1e-3)) for row in expected
    ]
    for file in [*cache.glob("*/*.json"), tmp_path / "server.log"]:
        assert KEY.encode() not in file.read_bytes()
