"""`import effects-corpus`."""

import typer

app = typer.Typer()
