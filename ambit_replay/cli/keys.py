"""`key` and `trust`."""

import enum
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ambit_replay.cli import output, shared

if TYPE_CHECKING:
    from ambit_replay.formats.statement import Role
    from ambit_replay.trust.policy import Revocation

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
        latest = f"\nWith the key {key.latest}" if key.latest else ""
        output.line(f"Signs as     {key.fingerprint}{latest}")
        output.line(f"Grants go to {key.recipient or 'no encryption key'}")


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


@key_app.command("protect")
def protect_key(
    file: Annotated[
        Path | None, typer.Option("--from-file", metavar="FILE", help="Its first line is the new passphrase.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the passphrase off.")] = False,
    as_json: shared.Json = False,
) -> None:
    """Encrypt your private keys with a passphrase, or change it."""
    from ambit_replay.api import keys

    with shared.command_options() as options:
        key = keys.protect_key(None if remove else _new_passphrase(file), options=options)
    if as_json:
        output.json_object(key, protected=not remove)
    elif remove:
        output.line("Your private keys no longer have a passphrase.")
    else:
        output.line("Your private keys are encrypted. Nothing can recover a lost passphrase.")


def _new_passphrase(file: Path | None) -> str:
    from ambit_replay.errors import InputError
    from ambit_replay.store.settings_files import read_text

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
    from ambit_replay.api import keys

    with shared.command_options() as options:
        done = keys.rotate_key(encryption=encryption, options=options)
    if as_json:
        output.json_object(done)
        return
    output.line(f"You now sign with the key {done.key.latest}. Back it up, and export it afresh.")
    output.line("If the old key may be stolen, you and all who trust you should refuse what it signed:")
    output.command("trust", "revoke", done.replaced, "--successor", done.key.latest)


@trust_app.command("add")
def add_trust(
    who: Annotated[str, typer.Argument(metavar="KEY_FILE_OR_IDENTITY")],
    issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="The OpenID Connect issuer of a keyless identity.")
    ] = None,
    roles: Annotated[
        list[RoleChoice] | None, typer.Option("--role", help="May repeat. [default: all but replayer]")
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to call them. [default: the file's name]")] = None,
    as_json: shared.Json = False,
) -> None:
    """Trust the owner of an exported key, or a keyless identity."""
    from ambit_replay.api import trusting

    chosen: list[Role] = [role.value for role in roles or ()]
    with shared.command_options() as options:
        if issuer is None:
            party = trusting.add_trust(who, roles=chosen, name=name, options=options)
        else:
            party = trusting.add_trusted_identity(who, issuer, roles=chosen, name=name, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You trust {party.name} ({party.signer}) as {', '.join(party.roles)}.")


@trust_app.command("remove")
def remove_trust(
    who: Annotated[str, typer.Argument(metavar="NAME_OR_FINGERPRINT")], as_json: shared.Json = False
) -> None:
    """Stop trusting someone."""
    from ambit_replay.api import trusting

    with shared.command_options() as options:
        party = trusting.remove_trust(who, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You no longer trust {party.name} ({party.signer}).")


@trust_app.command("revoke")
def revoke(
    who: Annotated[str, typer.Argument(metavar="NAME_OR_FINGERPRINT")],
    keep_before: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Keep what a pinned authority dates before, say, 2026-03-01T00:00Z."
        ),
    ] = None,
    successor: Annotated[
        str | None, typer.Option(metavar="FINGERPRINT", help="The one key that it truly handed on to.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    as_json: shared.Json = False,
) -> None:
    """Refuse what a key or an identity has signed, even under --unknown-signer."""
    from ambit_replay.api import trusting

    with shared.command_options() as options:
        revoked = trusting.revoke(
            who, keep_before=keep_before, successor=successor, reason=reason, options=options
        )
    if as_json:
        output.json_object({"revoked": revoked})
    else:
        _print_revoked(revoked)


@trust_app.command("root")
def pin_root(file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: shared.Json = False) -> None:
    """Pin a private Sigstore's root, or a timestamp authority's certificates."""
    from ambit_replay.api import trusting

    with shared.command_options() as options:
        copy = trusting.pin_root(file, options=options)
    if as_json:
        output.json_object({"root": copy})
    else:
        output.line(f"Pinned {file}, as {copy}.")


@trust_app.command("list")
def list_trust(as_json: shared.Json = False) -> None:
    """List whom you trust, and the rest of your policy."""
    from ambit_replay.api import trusting

    with shared.command_options() as options:
        policy = trusting.list_trust(options=options)
    if as_json:
        output.json_object(policy)
        return
    rows = [(each.name, ", ".join(each.roles), each.signer) for each in policy.signers]
    output.table(("name", "roles", "signer"), rows)
    _print_revoked(policy.revoked)
    output.line(f"Roots: {', '.join(policy.roots) or 'none'}.")
    if policy.independent_replays:
        output.line(f"A result needs {output.count(policy.independent_replays, 'independent replay')}.")
    if policy.require_time:
        output.line("Seals and plans need evidence of time.")
    output.line(f"The policy's file is {policy.file}.")


def _print_revoked(revocations: Sequence["Revocation"]) -> None:
    for each in revocations:
        kept = f", but for what is dated before {each.to_json()['keep_before']}" if each.keep_before else ""
        heir = f" Its successor is {each.successor}." if each.successor else ""
        output.line(f"{each.signer} is revoked{kept}.{heir}")
