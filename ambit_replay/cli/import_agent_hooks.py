"""`import agent-hooks`."""

import typer

app = typer.Typer()
