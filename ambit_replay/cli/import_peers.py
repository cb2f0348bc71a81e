"""`import harbor` and `import swebench`."""

import typer

app = typer.Typer()
