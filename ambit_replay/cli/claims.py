"""`claim`."""

import typer

app = typer.Typer()
