"""`import agent-hooks`."""

import typer

from ambit_replay.cli import shared
from ambit_replay.cli.import_action_effect import Exposure, Folder, Source, Specification, show_import

app = typer.Typer()


@app.command("agent-hooks")
def agent_hooks(
    source: Source,
    folder: Folder,
    specification: Specification = None,
    exposure: Exposure = "public",
    offline: shared.Offline = False,
    as_json: shared.Json = False,
) -> None:
    """Write a case folder for each vector of the agent-hooks conformance test kit."""
    from ambit_replay.api.conformance import import_agent_hooks

    with shared.command_options(offline=offline) as options:
        report = import_agent_hooks(
            source, folder, specification=specification, exposure=exposure, options=options
        )
    show_import(report, as_json=as_json)
