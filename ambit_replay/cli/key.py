"""The `key` commands: manage the user's keys."""

from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared
from ambit_replay.errors import InputError

app = typer.Typer()
key_app = typer.Typer(name="key", help="Your signing and encryption keys.", no_args_is_help=True)
app.add_typer(key_app)


@key_app.command("show")
def show_key(as_json: shared.Json = False) -> None:
    """Show your key's fingerprint, making the key if you have none."""
    from ambit_replay.api import key as key_api

    with shared.command_options() as options:
        key = key_api.show_key(options=options)
    if as_json:
        output.json_object(key)
    else:
        latest = f"\nWith the key {key.latest}" if key.latest else ""
        output.line(f"Signs as     {key.fingerprint}{latest}")
        output.line(f"Grants go to {key.recipient or 'no encryption key'}")


@key_app.command("export")
def export_key(
    file: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The file to write the public keys to. [default: print them]",
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Write your public keys, for others to trust or to grant cases to. cosign reads the file too."""
    from ambit_replay.api import key as key_api

    with shared.command_options() as options:
        key = key_api.export_key(file, options=options) if file else key_api.show_key(options=options)
    if as_json:
        output.json_object(key)
    else:
        output.line(
            f"Wrote the public keys of {key.fingerprint} to {file}." if file else key.exported.rstrip()
        )


@key_app.command("backup")
def back_up_key(
    file: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write the private keys to.")
    ],
    as_json: shared.Json = False,
) -> None:
    """Write your private keys, to keep safe or to give CI as AMBIT_REPLAY_KEY."""
    from ambit_replay.api import key as key_api

    with shared.command_options() as options:
        key = key_api.back_up_key(file, options=options)
    if as_json:
        output.json_object(key)
    else:
        output.line(
            f"Wrote your private keys to {file}. Whoever holds it can sign as you and open your cases."
        )


@key_app.command("protect")
def protect_key(
    file: Annotated[
        Path | None,
        typer.Option(
            "--from-file", metavar="FILE", help="Read the new passphrase from the first line of this file."
        ),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the passphrase.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Encrypt your private keys with a passphrase, or change it."""
    from ambit_replay.api import key as key_api

    with shared.command_options() as options:
        key = key_api.protect_key(None if remove else _new_passphrase(file), options=options)
    if as_json:
        output.json_object(key, protected=not remove)
    elif remove:
        output.line("Your private keys no longer have a passphrase.")
    else:
        output.line("Your private keys are encrypted. Nothing can recover a lost passphrase.")


def _new_passphrase(file: Path | None) -> str:
    from ambit_replay.store.config_files import read_text

    if file:
        return read_text(file).partition("\n")[0]
    typed = shared.ask_passphrase("New passphrase: ")
    if typed and typed != shared.ask_passphrase("Again: "):
        raise InputError("The two passphrases differ.", "Nothing was changed.")
    return typed


@key_app.command("rotate")
def rotate_key(
    encryption: Annotated[
        bool, typer.Option("--encryption", help="Also make a new key for future grants to go to.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Sign with a new key from now on. Your fingerprint, cases and grants stay yours."""
    from ambit_replay.api import key as key_api

    with shared.command_options() as options:
        done = key_api.rotate_key(encryption=encryption, options=options)
    if as_json:
        output.json_object(done)
        return
    output.line(f"You now sign with the key {done.key.latest}. Back it up, and export it again.")
    output.line("If the old key may be stolen, you and all who trust you should refuse what it signed:")
    output.command("trust", "revoke", done.replaced, "--successor", done.key.latest)
