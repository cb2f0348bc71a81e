"""The `ambit-replay` command. Its modules import nothing heavy until a command runs."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from ambit_replay.cli import output, shared
from ambit_replay.cli.commands import RootGroup
from ambit_replay.errors import AmbitReplayError, MachineError

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


class _Signalled(BaseException):
    """Unwinds the command, so that its sandboxes end and its result can be resumed."""


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.line(f"ambit-replay {version('ambit-replay')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Evaluation results that a stranger can check. Start with `ambit-replay demo`.

    The exit code is 0 for success, 1 if the answer is no, 2 for bad usage or input, 3 if verification
    failed, 4 if this machine failed, and 5 if the outcome is still undecided.
    """


def build_app() -> typer.Typer:
    """Return the whole command line, whose commands load as they are needed."""
    app = typer.Typer(
        cls=RootGroup,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        add_completion=False,
    )
    app.callback()(_root)
    return app


def invoke(arguments: Sequence[str]) -> int:
    """Run one command line in this process, and give its exit code."""
    try:
        with shared.common_choices():
            build_app()(list(arguments), prog_name="ambit-replay")
    except SystemExit as done:
        # typer has told a person of a usage error already, and exits from where it handles one.
        if "--json" in arguments and (explain := getattr(done.__context__, "format_message", None)):
            output.json_object({"error": explain(), "remedy": "See --help.", "exit_code": done.code})
        return done.code if isinstance(done.code, int) else int(done.code is not None)
    except AmbitReplayError as error:
        return output.failure(error, as_json="--json" in arguments)
    except OSError as error:
        return output.failure(MachineError.from_os_error(error), as_json="--json" in arguments)
    return 0


def _on_signal(number: int, _frame: object) -> NoReturn:
    # A second signal ends the process at once.
    signal.signal(number, signal.SIG_DFL)
    raise _Signalled(number)


def main() -> NoReturn:
    """Run the command line, and exit with its code."""
    # At the default of 700, a sixth of a short command goes on searching its imports for garbage.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Looking for them reads every installed package's metadata, and none should see what is being verified.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, _on_signal)
    try:
        sys.exit(invoke(sys.argv[1:]))
    except _Signalled as signalled:
        output.notice("Interrupted. Repeat the command to carry on from here.")
        sys.exit(128 + signalled.args[0])
    finally:
        # This spares a last search for garbage.
        gc.freeze()
