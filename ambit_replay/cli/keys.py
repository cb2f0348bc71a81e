"""`key` and `trust`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()
key_app = typer.Typer(name="key", help="Your signing and encryption keys.", no_args_is_help=True)
trust_app = typer.Typer(name="trust", help="Whom you trust, and for which role.", no_args_is_help=True)
app.add_typer(key_app)
app.add_typer(trust_app)


class RoleChoice(enum.StrEnum):
    AUTHOR = "author"
    RUNNER = "runner"
    JUDGE = "judge"
    ADJUDICATOR = "adjudicator"
    REPLAYER = "replayer"


@key_app.command("show")
def show_key(as_json: shared.Json = False) -> None:
    """Show your key's fingerprint, making the key if you have none."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        key = keys.show_key(options=options)
    if as_json:
        output.json_object(key)
    else:
        output.line(f"Signs as     {key.fingerprint}\nGrants go to {key.recipient or 'no encryption key'}")


@key_app.command("export")
def export_key(
    file: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="[default: print it]")
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Write your public keys, for others to trust or to grant cases to. cosign reads the file too."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        key = keys.export_key(file, options=options) if file else keys.show_key(options=options)
    if as_json:
        output.json_object(key)
    else:
        output.line(
            f"Wrote the public keys of {key.fingerprint} to {file}." if file else key.exported.rstrip()
        )


@key_app.command("backup")
def back_up_key(
    file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")], as_json: shared.Json = False
) -> None:
    """Write your private keys, to keep safe or to give CI as AMBIT_REPLAY_KEY."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        key = keys.back_up_key(file, options=options)
    if as_json:
        output.json_object(key)
    else:
        output.line(
            f"Wrote your private keys to {file}. Whoever holds it can sign as you and open your cases."
        )


@trust_app.command("add")
def add_trust(
    file: Annotated[Path, typer.Argument(metavar="KEY_FILE")],
    roles: Annotated[
        list[RoleChoice] | None, typer.Option("--role", help="May repeat. [default: all but replayer]")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to call them. [default: the file's name]")] = None,
    as_json: shared.Json = False,
) -> None:
    """Trust the owner of an exported key."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        party = keys.add_trust(file, roles=[role.value for role in roles or ()], name=name, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You trust {party.name} ({party.signer}) as {', '.join(party.roles)}.")


@trust_app.command("remove")
def remove_trust(
    who: Annotated[str, typer.Argument(metavar="NAME_OR_FINGERPRINT")], as_json: shared.Json = False
) -> None:
    """Stop trusting someone."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        party = keys.remove_trust(who, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You no longer trust {party.name} ({party.signer}).")


@trust_app.command("list")
def list_trust(as_json: shared.Json = False) -> None:
    """List whom you trust."""
    import dataclasses

    from ambit_replay.api import keys

    with shared.command_options() as options:
        parties = keys.list_trust(options=options)
    if as_json:
        output.json_object({"signers": [dataclasses.asdict(party) for party in parties]})
    else:
        output.table(
            ("name", "roles", "signer"), [(each.name, ", ".join(each.roles), each.signer) for each in parties]
        )
