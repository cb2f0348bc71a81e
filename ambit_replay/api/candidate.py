"""`candidate new`."""

from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.authoring.agents import AGENTS, agent_files, api_and_model, blank_files
from ambit_replay.authoring.scaffold import name_from, write_new_folder
from ambit_replay.errors import InputError
from ambit_replay.formats.tape import ModelApi


@dataclass(frozen=True)
class NewCandidate:
    name: str
    folder: Path
    models: tuple[ModelApi, ...] = ()


def new_candidate(folder: PathLike, *, agent: str | None = None, model: str | None = None) -> NewCandidate:
    """Write a candidate that runs as it is: blank, or a known agent program, locked, that calls `model`."""
    folder = Path(folder)
    name = name_from(folder.resolve().name, "candidate")
    if agent is None and model is None:
        write_new_folder(folder, blank_files(name))
        return NewCandidate(name, folder)
    if agent is None or model is None:
        raise InputError(
            "--agent and --model go together.",
            f"Give both, or neither for a blank candidate. The known agents are {' and '.join(AGENTS)}.",
        )
    api, model = api_and_model(model)
    write_new_folder(folder, agent_files(name, agent, api, model))
    return NewCandidate(name, folder, (api,))
