"""The `sics` command: loads each stage's commands, and turns errors into exit statuses."""

import io
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from sics.errors import SicsError
from sics.io.files import reporting_full_disk
from sics.runtime.logs import log
from sics.runtime.processes import STOP_SIGNALS

# A commands module imports its stage's libraries only when a command runs.
_COMMAND_MODULES = (
    "sics.pipeline.commands",
    "sics.data_prep.commands",
    "sics.train.commands",
    "sics.serve.commands",
    "sics.data_prep.rating.commands",
    "sics.cli.score",
    "sics.eval.alignment.commands",
    "sics.eval.bench.commands",
    "sics.doctor.commands",
    "sics.cli.machine",
)


def _print_version(requested: bool) -> None:
    if requested:
        print(version("sics-judge"))
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
    # The `deepspeed` launcher puts this first. The same number is in LOCAL_RANK.
    local_rank: Annotated[int, typer.Option("--local_rank", hidden=True)] = 0,
) -> None:
    """Train, serve and evaluate a judge of whether two images show the same subject."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_global_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in _COMMAND_MODULES:
        app.add_typer(import_module(name).app)
    return app


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return label + super().format(record)


def _exit_on_signal(number: int, frame: object) -> None:
    """Exit with an exception, so that servers are stopped and partial files are removed."""
    # On Ctrl-C a stage gets SIGINT from the terminal, then SIGTERM from `sics run`.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit(128 + number)


@contextmanager
def _flushing_results() -> Iterator[None]:
    """Raise a failed write to standard output here, and not again while Python shuts down."""
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError:
            with suppress(OSError):
                sys.stdout.close()
            raise


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
    for number in STOP_SIGNALS:
        # `nohup` ignores SIGHUP so that a run outlives its terminal.
        if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit_on_signal)
    try:
        with reporting_full_disk(), _flushing_results():
            build_app()(prog_name="sics")
    except (SicsError, OSError) as error:
        log.error(error)
        sys.exit(error.status if isinstance(error, SicsError) else SicsError.status)
