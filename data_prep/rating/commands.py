"""`sics rate`."""

import socket
from importlib.resources import files
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from sics.chat.api_keys import clean_key
from sics.cli.options import OverwriteOption, RubricOption
from sics.errors import InputError
from sics.io.outputs import claim
from sics.pairs import absolute_paths, pair_files
from sics.rubric import load_rubric
from sics.runtime.logs import counted, log
from sics.runtime.origins import clean_origins, server_key
from sics.runtime.processes import LOOPBACK

from .questions import plan_questions, read_pairs_to_rate
from .queue import QuestionQueue
from .session import RatingSession
from .store import AnswerStore
from .web import RatingServer, RatingSite

app = typer.Typer()


@app.command()
def rate(
    pairs: Annotated[Path, typer.Argument(help="The pairs to rate.")],
    out: Annotated[Path, typer.Option(help="The pairs file for the answers. It is resumed.")],
    choose: Annotated[
        bool, typer.Option("--choose", help="Ask which of two outputs is better, not for a score.")
    ] = False,
    overlap: Annotated[
        float, typer.Option(min=0, max=1, help="The share of the pairs that every rater gets.")
    ] = 0.2,
    rubric: RubricOption = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines connect.")] = LOOPBACK,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port.")] = 8100,
    api_key: Annotated[
        str | None,
        typer.Option(envvar="SICS_RATE_KEY", help="The raters' key. A shared address gets one."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="Accept this name as the Host, as behind a proxy.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Random seed for the order.")] = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Serve a page on which several people rate pairs at once."""
    loaded = load_rubric(rubric)
    if out.suffix.lower() != ".jsonl":
        raise InputError(f"the answers are a pairs file. Name it {out.stem}.jsonl.")
    rows = read_pairs_to_rate(pairs, loaded)
    inputs = [pairs, *(file for pair in rows for file in pair_files(pair))]
    shows_prompt = loaded.roles.prompt is not None
    if not (questions := plan_questions(rows, choose, overlap, seed, shows_prompt)):
        common = "reference and prompt" if shows_prompt else "reference"
        raise InputError(f"--choose needs two outputs of one {common}, and {pairs} has none.")
    if alone := len(rows) - len({pair.id for question in questions for pair in question.pairs}):
        log.warning(f"left out {counted(alone, 'pair')} with no other output to compare with.")
    task = {"rubric": loaded.text, "scale": loaded.scale, "choose": choose}
    task["dimensions"] = loaded.dimensions
    page = files(__package__).joinpath("templates/page.html").read_bytes()
    with claim(out, inputs=inputs, overwrite=overwrite) as output:
        output.check_link()
        store = AnswerStore(rows, output.path, loaded, overwrite, absolute_paths(pairs))
        session = RatingSession.beside(output.path)
        kind = f"{loaded.name} {'choices' if choose else 'scores'}"
        session.check_plan(kind, f"--seed {seed} --overlap {overlap:g}", out, overwrite)
        if (key := server_key(host, api_key)) and not clean_key(api_key):
            key = session.key = session.key or key
        queue = QuestionQueue(questions, store, loaded, session)
        site = RatingSite(queue, page, task, key, clean_origins(allow_origin or []))
        try:
            server = RatingServer(host, port, site)
        except OSError as error:
            cause = f"cannot listen on {host}, port {port}: {error.strerror}"
            raise InputError(f"{cause}. Choose another --host or --port.") from error
        session.save()
        shared = sum(question.is_shared for question in questions)
        log.info(
            f"{counted(len(questions), 'question')}, of which {shared} go to every rater. "
            f"Each answer is saved in {out}. Press Ctrl-C to stop.\n"
            f"Ready: open {_address(host, port, key)}"
        )
        try:
            with server:
                server.serve_forever()
        finally:
            print(*queue.summary(), sep="\n")


def _address(host: str, port: int, key: str | None) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::", "") else host
    name = f"[{name}]" if ":" in name else name
    return f"http://{name}:{port}/" + (f"#key={quote(key, safe='')}" if key else "")
