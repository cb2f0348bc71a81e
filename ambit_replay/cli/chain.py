"""`in-toto`."""

import typer

app = typer.Typer()
