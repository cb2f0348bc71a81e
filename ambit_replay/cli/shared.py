"""The options that several commands take, and how they become `Options`."""

import contextlib
import enum
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
import typer.main
from typer.core import TyperOption

from ambit_replay.cli import output
from ambit_replay.cli.progress import progress_bar, progress_lines

if TYPE_CHECKING:
    from ambit_replay.options import Options


class SandboxChoice(enum.StrEnum):
    AUTO = "auto"
    BUBBLEWRAP = "bubblewrap"
    DOCKER = "docker"


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Trust = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Whom to trust for this command: a trust file, a root of trust, or an exported key (trusted "
        "in every role but replayer and witness).",
    ),
]
UnknownSigner = Annotated[
    bool,
    typer.Option(
        "--unknown-signer",
        help="Check that nothing has changed since signing, but not who signed. No trust is stored.",
    ),
]
Bundles = Annotated[
    list[Path] | None,
    typer.Option(
        "--bundle",
        metavar="BUNDLE",
        help="A bundle that holds the result's cases, if they are not in your store.",
    ),
]
SuiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The suite to use, if the result has several.")
]
Public = Annotated[bool, typer.Option("--public", help="Withhold protected content, as publish does.")]
NewFolder = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder to write to.")
]
RUNNING, _MODELS, _SIGNING = "Where and how it runs", "Model calls", "Signing"
Offline = Annotated[
    bool,
    typer.Option("--offline", help="Use no network, even to fetch an environment.", rich_help_panel=RUNNING),
]
Sandbox = Annotated[
    SandboxChoice,
    typer.Option(
        help="The sandbox to use. auto uses bubblewrap where it works, and otherwise Docker.",
        rich_help_panel=RUNNING,
    ),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help="How many runs to have in progress at once. [default: one for each processor]",
        rich_help_panel=RUNNING,
    ),
]
Live = Annotated[
    bool,
    typer.Option("--live", help="Call models, with your own keys and at your cost.", rich_help_panel=_MODELS),
]
Prices = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A file of model prices, so that the cost of each run is recorded.",
        rich_help_panel=_MODELS,
    ),
]
MaxCost = Annotated[
    float | None,
    typer.Option(
        metavar="AMOUNT",
        help="Stop when all model calls together have cost this much. It needs --prices.",
        rich_help_panel=_MODELS,
    ),
]
AllowFields = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-field",
        metavar="NAME",
        help="Let model requests use this field, which the gateway would refuse. Use it only if the field "
        "is harmless on your server.",
        rich_help_panel=_MODELS,
    ),
]

# What the common options said, whether they came before the command or after it.
_choices: ContextVar[dict[str, Any]] = ContextVar("common choices")
_log = logging.getLogger("ambit_replay")


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        output.line(
            f"[{record.relativeCreated / 1000:.2f} s] {record.getMessage()}", "faint", stream=sys.stderr
        )


_VERBOSE = _NoticeHandler()


@contextlib.contextmanager
def common_choices() -> Iterator[None]:
    """Keep what the common options choose for the length of one command line."""
    token, level = _choices.set({}), _log.level
    try:
        yield
    finally:
        _choices.reset(token)
        _log.removeHandler(_VERBOSE)
        _log.setLevel(level)


def common_options(*, show_signing: bool) -> list[Any]:
    """Return the options that every command takes. The signing ones are hidden unless `show_signing`."""
    app = typer.Typer(add_completion=False)
    app.command()(_common)
    options = typer.main.get_command(app).params
    for option in options:
        assert isinstance(option, TyperOption)
        option.expose_value = False
        option.hidden = option.rich_help_panel == _SIGNING and not show_signing
    return options


def _remember(parameter: typer.CallbackParam, value: object) -> None:
    if value is not None:
        _choices.get()[str(parameter.name)] = value


def _log_steps(verbose: bool) -> None:
    # Only our own logger: a library's may print addresses and headers that hold credentials.
    if verbose:
        _log.addHandler(_VERBOSE)
        _log.setLevel(logging.INFO)


def _common(
    verbose: Annotated[
        bool,
        typer.Option("--verbose", callback=_log_steps, help="Say what the command is doing, step by step."),
    ] = False,
    keyless: Annotated[
        bool | None,
        typer.Option(
            "--keyless/--no-keyless",
            callback=_remember,
            help="Sign through Sigstore with a login or a CI job's identity, and not with your key.",
            rich_help_panel=_SIGNING,
        ),
    ] = None,
    sigstore_config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            callback=_remember,
            help="With --keyless: the client trust configuration of a private Sigstore.",
            rich_help_panel=_SIGNING,
        ),
    ] = None,
    timestamp: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            callback=_remember,
            help="Get a timestamp for what you sign from this RFC 3161 authority.",
            rich_help_panel=_SIGNING,
        ),
    ] = None,
) -> None:
    """Declare the common options. Their callbacks do the work, so this is never called."""


def ask_passphrase(prompt: str = "Your key's passphrase: ") -> str:
    """Ask for a passphrase. Return an empty one if there is no terminal to ask at."""
    import getpass

    try:
        return getpass.getpass(prompt) if sys.stdin.isatty() else ""
    except EOFError:
        return ""


@contextlib.contextmanager
def command_options(
    *, trust: list[Path] | None = None, sandbox: SandboxChoice = SandboxChoice.AUTO, **others: Any
) -> Iterator["Options"]:
    """Give the `Options` for a command, with notices and progress sent to standard error."""
    from ambit_replay.options import Options

    with contextlib.ExitStack() as stack:
        yield Options(
            trust=trust or (),
            sandbox=sandbox.value,
            on_notice=output.notice,
            on_progress=progress_bar(stack) if sys.stderr.isatty() else progress_lines(),
            passphrase=ask_passphrase,
            **_choices.get({}) | others,
        )
