"""A stand-in for `python -m MODULE` that starts at once, with torch and TRL already imported.

A server imports the libraries once. The stand-in hands it its arguments, environment, working
folder and standard streams, and the server forks a process that runs the module. The stand-in
passes signals on to that process and ends as it does. The process's own `sys.executable` is the
stand-in, so the stages and ranks that it starts are forked too.

No module of SICS is preloaded. What the libraries print or read on import is not repeated, so a
test of that needs a real process.
"""

import gc
import json
import os
import runpy
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

PRELOADED = (
    "fastapi",
    "peft",
    "scipy.stats",
    "transformers.models.qwen2_5_vl.modeling_qwen2_5_vl",
    "transformers.models.qwen2_5_vl.processing_qwen2_5_vl",
    "trl.trainer.sft_trainer",
    "uvicorn",
)
STREAMS = (0, 1, 2)


@contextmanager
def fork_server(folder):
    """Start the server, and give the path of the stand-in. The socket is a file in `folder`."""
    from sics.runtime.processes import end_with_parent

    program, address = folder / "python", str(folder / "socket")
    stand_in = shlex.join([sys.executable, "-I", "-S", __file__, "stand-in", address])
    program.write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
    program.chmod(0o700)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-u", __file__, "server", str(listener.fileno()), program],
            # `sys.stdout` remembers if it can seek, and a forked process may be given a pipe.
            stdout=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            preexec_fn=end_with_parent,
            # torch reads this on import, which is before `sics train` can set it for its ranks.
            env=os.environ | {"TORCH_CPP_LOG_LEVEL": "ERROR"},
        )
    with server:
        try:
            yield program
        finally:
            server.kill()


def _stand_in(address, *words):
    if "-m" not in words or not set(words[: words.index("-m")]) <= {"-P", "-u"}:
        os.execv(sys.executable, [sys.executable, *words])
    request = {"words": words, "environment": dict(os.environ), "folder": str(Path.cwd())}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"\0"], STREAMS)
        connection.sendall(json.dumps(request).encode() + b"\n")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda number, _: connection.send(bytes([number])))
        status = int(connection.recv(16))
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _serve(descriptor, program):
    gc.disable()
    for name in PRELOADED:
        import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=int(descriptor)) as listener:
        while True:
            connection, _ = listener.accept()
            if os.fork() == 0:
                break
            connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection, connection.makefile("rb") as incoming:
        _, streams, _, _ = socket.recv_fds(connection, 1, len(STREAMS))
        request = json.loads(incoming.readline())
        if pid := os.fork():
            _supervise(pid, connection, incoming)
    for stream, standard in zip(streams, STREAMS, strict=True):
        os.dup2(stream, standard)
        os.close(stream)
    sys.executable = program
    _run(**request)


def _supervise(pid, connection, incoming):
    def relay_signals():
        with suppress(OSError):
            while number := incoming.read(1):
                os.kill(pid, number[0])
        # The stand-in was killed.
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=relay_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with suppress(OSError):
        connection.sendall(str(status).encode())
    os._exit(0)


def _run(words, environment, folder):
    """Do what a new interpreter would do with these, then run the module."""
    import numpy
    import torch
    from huggingface_hub import constants

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    constants.HF_HUB_CACHE = environment["HF_HUB_CACHE"]
    # wandb makes a temporary folder on import, which the first process to end would remove.
    if staging := sys.modules.get("wandb.sdk.data_types._private"):
        staging.MEDIA_TMP.__init__("wandb-media")
    # Ranks must not agree merely because they inherited one random state.
    numpy.random.seed()
    torch.seed()
    start = words.index("-m")
    sys.argv = words[start + 1 :]
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.modules.pop("sitecustomize", None)
    if find_spec("sitecustomize"):
        import_module("sitecustomize")
    if "-P" not in words[:start] and not environment.get("PYTHONSAFEPATH"):
        sys.path.insert(0, folder)
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    {"stand-in": _stand_in, "server": _serve}[sys.argv[1]](*sys.argv[2:])
