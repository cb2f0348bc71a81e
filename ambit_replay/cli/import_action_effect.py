"""`import action-effect`."""

import typer

app = typer.Typer()
