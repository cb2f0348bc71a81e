"""`report` and `compare`."""

import typer

app = typer.Typer()
