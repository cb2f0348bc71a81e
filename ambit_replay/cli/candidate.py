"""The `candidate new` command: starts a candidate's folder."""

from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared

app = typer.Typer()
candidate_app = typer.Typer(name="candidate", help="Start candidates.", no_args_is_help=True)
app.add_typer(candidate_app)


@candidate_app.command()
def new(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder for the candidate, which is named after it.")
    ],
    agent: Annotated[
        str | None,
        typer.Option(
            "--agent",
            metavar="NAME",
            help="Start from a known agent: aider, claude-code, codex or mini-swe-agent.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="API/NAME",
            help="The model that the candidate calls, unless `run --model` names another.",
        ),
    ] = None,
    as_json: shared.Json = False,
) -> None:
    """Start a candidate, blank or for a known agent program."""
    from ambit_replay.api.candidate import new_candidate

    started = new_candidate(folder, agent=agent, model=model)
    if as_json:
        output.json_object(started)
        return
    output.line(f"Started the candidate {started.name} in {folder}.")
    if started.models:
        prefix = started.models[0].upper()
        output.line(f"Set {prefix}_API_KEY, or {prefix}_BASE_URL for a server of your own, and run it:")
    elif agent:
        output.line("Set your provider's API key, such as OPENAI_API_KEY, and run it with a model:")
    else:
        output.line(f"Edit {folder / 'run.sh'}, and run it:")
    flags = [] if not agent else ["--live"] if model else ["--model", "API/NAME", "--live"]
    output.command("run", "CASE", "--candidate", folder, "-o", f"{started.name}-result", *flags)
