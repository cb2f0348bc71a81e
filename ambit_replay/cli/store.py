"""The `store` commands: list and clean what is kept on this machine."""

from typing import Annotated

import typer

import ambit_replay
from ambit_replay.cli import output, shared

app = typer.Typer()
store_app = typer.Typer(name="store", help="What is kept on this machine.", no_args_is_help=True)
app.add_typer(store_app)


@store_app.command("list")
def list_store(as_json: shared.Json = False) -> None:
    """List the stored cases, and the disk space that everything takes."""
    with shared.command_options() as options:
        inventory = ambit_replay.list_store(options=options)
    if as_json:
        output.json_object(inventory)
        return
    if inventory.cases:
        rows = [
            (each.name, output.size(each.size), "yes" if each.has_oracle else "no", each.case_id)
            for each in inventory.cases
        ]
        output.table(("case", "size", "oracle", "case id"), rows)
        output.line()
    output.table(
        ("kept", "size", "in"), [(area.name, output.size(area.size), area.path) for area in inventory.areas]
    )


@store_app.command()
def clean(
    forget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CASE",
            help="Also remove this case from the store. Commands on its results then need --bundle.",
        ),
    ] = None,
    unused_days: Annotated[
        float,
        typer.Option(
            min=0, metavar="DAYS", help="Keep the environments that were used within this many days."
        ),
    ] = 30,
    as_json: shared.Json = False,
) -> None:
    """Free disk space, and remove the sandboxes that killed commands left behind."""
    with shared.command_options() as options:
        cleaning = ambit_replay.clean_store(forget=forget or (), unused_days=unused_days, options=options)
    if as_json:
        output.json_object(cleaning)
        return
    forgotten = f" Forgot {', '.join(cleaning.forgotten)}." if cleaning.forgotten else ""
    docker = "" if cleaning.docker else " No Docker engine answered, so none was cleaned."
    output.line(f"Freed {output.size(cleaning.freed)}.{forgotten}{docker}")
