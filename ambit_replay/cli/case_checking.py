"""`case check` and `case shell`."""

import typer

app = typer.Typer()
