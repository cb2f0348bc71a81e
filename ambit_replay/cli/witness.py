"""The `witness` commands: run a witness, and check its log."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared

app = typer.Typer()
witness_app = typer.Typer(
    name="witness",
    help="Run or check a witness, a third party that passes on model calls and signs a record of them.",
    no_args_is_help=True,
)
app.add_typer(witness_app)


@witness_app.command()
def serve(
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. 0 takes any free port.")
    ],
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS",
            help="The address to listen on. Any but a loopback address needs --certificate.",
        ),
    ] = "127.0.0.1",
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The server's TLS certificate, as a PEM file.")
    ] = None,
    private_key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The certificate's private key, as a PEM file without a passphrase."
        ),
    ] = None,
    prices: shared.Prices = None,
    max_cost: Annotated[
        float | None, typer.Option(metavar="AMOUNT", help="The most that each runner may ever spend.")
    ] = None,
    allowed_fields: shared.AllowFields = None,
    trust: shared.Trust = None,
    as_json: shared.Json = False,
) -> None:
    """Pass trusted runners' model calls to your own providers, log them, and sign receipts."""
    with (
        shared.command_options(
            trust=trust, prices=prices, max_cost=max_cost, allowed_fields=allowed_fields or ()
        ) as options,
        ambit_replay.serve_witness(
            port, host=host, certificate=certificate, private_key=private_key, options=options
        ) as running,
    ):
        if as_json:
            output.json_object(running)
        else:
            output.line(f"The witness {running.signer} is listening at {running.url}")
        sys.stdout.flush()
        while True:
            signal.pause()


@witness_app.command()
def check(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="Results whose plans name the same witness.")
    ],
    url: Annotated[
        str | None,
        typer.Option(
            "--witness",
            metavar="URL",
            help="The witness's address, to check the results against its present log too.",
        ),
    ] = None,
    trust: shared.Trust = None,
    as_json: shared.Json = False,
) -> None:
    """Check that a witness told one history to several results."""
    with shared.command_options(trust=trust) as options:
        found = ambit_replay.check_witness(results, url=url, options=options)
    if as_json:
        output.json_object(found)
    elif found.against_log:
        output.line(f"All {found.heads} heads that {found.witness} signed are in one log.", "good")
    else:
        output.line(f"No two of the {found.heads} heads that {found.witness} signed conflict.", "good")
        output.line("To check that one log links them all, add --witness URL.")
