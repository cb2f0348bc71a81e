"""`case from-git` and `case from-pypi`."""

import typer

app = typer.Typer()
