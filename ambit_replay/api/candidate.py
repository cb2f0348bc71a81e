"""Starts a candidate's folder: the `candidate new` command."""

from dataclasses import dataclass
from pathlib import Path

from ambit_replay.api.arguments import PathLike
from ambit_replay.authoring.agents import AGENTS, agent_files, blank_files, with_api
from ambit_replay.authoring.scaffold import name_from, write_new_folder
from ambit_replay.errors import InputError
from ambit_replay.formats.candidate import split_model
from ambit_replay.formats.tape import ModelApi


@dataclass(frozen=True)
class NewCandidate:
    """A candidate that was just written. `models` holds the API of its default model, if it has one."""

    name: str
    folder: Path
    models: tuple[ModelApi, ...] = ()


def new_candidate(folder: PathLike, *, agent: str | None = None, model: str | None = None) -> NewCandidate:
    """Write a working candidate: a blank one, or one for a known agent program.

    Args:
        folder: A new or empty folder.
        agent: The name of a known agent, such as "mini-swe-agent".
        model: The agent's default model, as `API/NAME`. Without it, `run` must be given a model.
    """
    folder = Path(folder)
    name = name_from(folder.resolve().name, "candidate")
    if agent is None and model is None:
        write_new_folder(folder, blank_files(name))
        return NewCandidate(name, folder)
    if agent is None:
        raise InputError(
            "--model needs --agent.",
            f"Name one of {', '.join(AGENTS)}, or leave out both for a blank candidate.",
        )
    model = None if model is None else with_api(model)
    write_new_folder(folder, agent_files(name, agent, model))
    return NewCandidate(name, folder, (split_model(model)[0],) if model else ())
