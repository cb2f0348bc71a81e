"""The `import` commands, one for each format."""

import typer

from ambit_replay.cli import import_effects, import_suites, import_tasks

app = typer.Typer()
import_app = typer.Typer(name="import", help="Write case folders from another format.", no_args_is_help=True)
for module in (import_tasks, import_suites, import_effects):
    import_app.add_typer(module.app)
app.add_typer(import_app)
