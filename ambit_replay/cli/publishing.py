"""`publish` and `pull`."""

import typer

app = typer.Typer()
