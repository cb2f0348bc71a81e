"""The candidates that `candidate new` can start. Each is a folder here, with the lock that was tested."""

from pathlib import Path
from string import Template
from typing import get_args

from ambit_replay.cases.candidate_folder import CANDIDATE_FILE
from ambit_replay.errors import InputError
from ambit_replay.formats.candidate import split_model
from ambit_replay.formats.tape import ModelApi
from ambit_replay.store.config_files import parse_toml, unknown_name

AGENTS = ("aider", "claude-code", "codex", "mini-swe-agent")


def blank_files(name: str) -> dict[str, str]:
    """The files of a candidate that does nothing yet, by file name."""
    return _filled("blank", name=name)


def agent_files(name: str, agent: str, model: str | None) -> dict[str, str]:
    """The files of a candidate that starts a known agent, by file name. `model` becomes its default."""
    if agent not in AGENTS:
        raise InputError(
            unknown_name("agent", agent, list(AGENTS)),
            f"The known agents are {', '.join(AGENTS)}. To wrap another, leave out --agent.",
        )
    default = f'default = "{model}"' if model else '# default = "API/NAME"'
    files = _filled(agent, name=name, default_model=default)
    if model:
        api, model_name = split_model(model)
        apis = parse_toml(files[CANDIDATE_FILE], CANDIDATE_FILE)["model"]["apis"]
        if api not in apis:
            raise InputError(
                f"{agent} cannot call the {api} API.",
                f"If your server offers this model through another, write {apis[0]}/{model_name}.",
            )
    return files


def with_api(model: str) -> str:
    """Complete a model's name to `API/NAME`. A name alone means OpenAI's API, unless it is a Claude."""
    has_api = model.partition("/")[0] in get_args(ModelApi)
    complete = model if has_api else f"{'anthropic' if model.startswith('claude') else 'openai'}/{model}"
    try:
        split_model(complete)
    except ValueError:
        raise InputError(f"{model!r} is not a model's name.", "Write it like openai/gpt-5.") from None
    return complete


def _filled(template: str, **values: str) -> dict[str, str]:
    folder = Path(__file__).with_name(template)
    files = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir() if path.is_file()}
    return files | {CANDIDATE_FILE: Template(files[CANDIDATE_FILE]).substitute(values)}
