"""The `trust` commands: manage whom the user trusts."""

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
trust_app = typer.Typer(name="trust", help="Whom you trust, and for which role.", no_args_is_help=True)
app.add_typer(trust_app)


class RoleChoice(enum.StrEnum):
    AUTHOR = "author"
    RUNNER = "runner"
    JUDGE = "judge"
    ADJUDICATOR = "adjudicator"
    REPLAYER = "replayer"
    WITNESS = "witness"


@trust_app.command("add")
def add_trust(
    who: Annotated[
        str,
        typer.Argument(
            metavar="KEY_FILE_OR_IDENTITY",
            help="The file that their `key export` wrote or, with --issuer, their keyless identity.",
        ),
    ],
    issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="The OpenID Connect issuer of a keyless identity.")
    ] = None,
    roles: Annotated[
        list[RoleChoice] | None,
        typer.Option(
            "--role", help="A role to trust them in. May be repeated. [default: all but replayer and witness]"
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="What to call them. [default: the file's name]")] = None,
    as_json: shared.Json = False,
) -> None:
    """Trust the owner of an exported key, or a keyless identity."""
    from ambit_replay.api import trust as trust_api

    chosen: list[Role] = [role.value for role in roles or ()]
    with shared.command_options() as options:
        if issuer is None:
            party = trust_api.add_trust(who, roles=chosen, name=name, options=options)
        else:
            party = trust_api.add_trusted_identity(who, issuer, roles=chosen, name=name, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You trust {party.name} ({party.signer}) as {', '.join(party.roles)}.")


@trust_app.command("remove")
def remove_trust(
    who: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FINGERPRINT", help="The signer's name or fingerprint, as `trust list` shows it."
        ),
    ],
    as_json: shared.Json = False,
) -> None:
    """Stop trusting someone."""
    from ambit_replay.api import trust as trust_api

    with shared.command_options() as options:
        party = trust_api.remove_trust(who, options=options)
    if as_json:
        output.json_object(party)
    else:
        output.line(f"You no longer trust {party.name} ({party.signer}).")


@trust_app.command("revoke")
def revoke(
    who: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FINGERPRINT", help="The name or fingerprint of the key or identity to revoke."
        ),
    ],
    keep_before: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Still accept what a pinned authority timestamped before this time, such as "
            "2026-03-01T00:00Z.",
        ),
    ] = None,
    successor: Annotated[
        str | None,
        typer.Option(
            metavar="FINGERPRINT",
            help="A key that it was rotated to and that you still trust. All other such keys are "
            "revoked too.",
        ),
    ] = None,
    reason: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The reason, which is shown when a signature is refused."),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Refuse what a key or an identity has signed, even under --unknown-signer."""
    from ambit_replay.api import trust as trust_api

    with shared.command_options() as options:
        revoked = trust_api.revoke(
            who, keep_before=keep_before, successor=successor, reason=reason, options=options
        )
    if as_json:
        output.json_object({"revoked": revoked})
    else:
        _print_revoked(revoked)


@trust_app.command("root")
def pin_root(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="A Sigstore trusted root in JSON, or a timestamp authority's certificates in PEM.",
        ),
    ],
    as_json: shared.Json = False,
) -> None:
    """Pin a private Sigstore's root, or a timestamp authority's certificates."""
    from ambit_replay.api import trust as trust_api

    with shared.command_options() as options:
        copy = trust_api.pin_root(file, options=options)
    if as_json:
        output.json_object({"root": copy})
    else:
        output.line(f"Pinned {file}, as {copy}.")


@trust_app.command("list")
def list_trust(as_json: shared.Json = False) -> None:
    """List whom you trust, and the rest of your policy."""
    from ambit_replay.api import trust as trust_api

    with shared.command_options() as options:
        policy = trust_api.list_trust(options=options)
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
    if policy.require_witness:
        output.line("A result needs a witness.")
    output.line(f"The policy's file is {policy.file}.")


def _print_revoked(revocations: Sequence["Revocation"]) -> None:
    for each in revocations:
        kept = f", but for what is dated before {each.to_json()['keep_before']}" if each.keep_before else ""
        heir = f" Its successor is {each.successor}." if each.successor else ""
        output.line(f"{each.signer} is revoked{kept}.{heir}")
