"""`retire`, `reveal`, `hold` and `adjudicate`."""

import typer

app = typer.Typer()
