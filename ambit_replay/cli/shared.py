"""The options that several commands take, and how they become `Options`."""

import contextlib
import enum
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
        metavar="FILE", help="A trust file, a root, or an exported key to trust in every role but replayer."
    ),
]
UnknownSigner = Annotated[
    bool, typer.Option("--unknown-signer", help="Check all but who signed. No trust is stored.")
]
Bundles = Annotated[
    list[Path] | None,
    typer.Option("--bundle", metavar="BUNDLE", help="Where the cases are, if this home has not used them."),
]
SuiteName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which suite, if the result has several.")
]
Public = Annotated[bool, typer.Option("--public", help="Withhold protected content, as publish does.")]
NewFolder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty folder.")]
Offline = Annotated[bool, typer.Option("--offline", help="Use no network, even to fetch an environment.")]
Sandbox = Annotated[SandboxChoice, typer.Option(help="auto takes bubblewrap where it works.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help="Runs at once. [default: processors]")
]
Live = Annotated[bool, typer.Option("--live", help="Call models, with your own keys and at your cost.")]
Prices = Annotated[Path | None, typer.Option(metavar="FILE", help="Model prices, so that cost is recorded.")]
MaxCost = Annotated[
    float | None, typer.Option(metavar="AMOUNT", help="The most that the whole plan may cost, by --prices.")
]
AllowFields = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-field", metavar="NAME", help="A member of model requests that is harmless on your server."
    ),
]

_signing: ContextVar[dict[str, Any] | None] = ContextVar("how to sign", default=None)


@contextlib.contextmanager
def signing_choices(**choices: Any) -> Iterator[None]:
    """Hand the root command's options on to whichever command follows."""
    token = _signing.set(choices)
    try:
        yield
    finally:
        _signing.reset(token)


def ask_passphrase(prompt: str = "Your key's passphrase: ") -> str:
    """Nothing, where there is no terminal to ask at."""
    import getpass

    try:
        return getpass.getpass(prompt) if sys.stdin.isatty() else ""
    except EOFError:
        return ""


@contextlib.contextmanager
def command_options(
    *, trust: list[Path] | None = None, sandbox: SandboxChoice = SandboxChoice.AUTO, **others: Any
) -> Iterator["Options"]:
    """Options that send notices and progress to standard error."""
    from ambit_replay.options import Options

    with contextlib.ExitStack() as stack:
        yield Options(
            trust=trust or (),
            sandbox=sandbox.value,
            on_notice=output.notice,
            on_progress=progress_bar(stack) if sys.stderr.isatty() else progress_lines(),
            passphrase=ask_passphrase,
            **(_signing.get() or {}) | others,
        )
