"""The candidates that `candidate new` can start. Each is a folder here, with the lock that was tested."""

import re
from collections.abc import Mapping
from pathlib import Path
from string import Template

from ambit_replay.cases.candidate_folder import CANDIDATE_FILE
from ambit_replay.errors import InputError
from ambit_replay.formats.tape import MODEL_NAME_PATTERN, ModelApi
from ambit_replay.store.config_files import unknown_name

# The APIs that each agent program can call.
AGENTS: Mapping[str, tuple[ModelApi, ...]] = {
    "codex": ("openai",),
    "mini-swe-agent": ("openai", "anthropic"),
}


def blank_files(name: str) -> dict[str, str]:
    return _filled("blank", name=name)


def agent_files(name: str, agent: str, api: ModelApi, model: str) -> dict[str, str]:
    if agent not in AGENTS:
        raise InputError(
            unknown_name("agent", agent, list(AGENTS)),
            f"The known agents are {' and '.join(AGENTS)}. To wrap another, leave out --agent.",
        )
    if api not in AGENTS[agent]:
        raise InputError(
            f"{agent} cannot call the {api} API.",
            f"If your server offers this model through another, write {AGENTS[agent][0]}/{model}.",
        )
    return _filled(agent, name=name, api=api, model=model)


def api_and_model(text: str) -> tuple[ModelApi, str]:
    """`API/MODEL`, or a model's name alone, which means OpenAI's API unless it is a Claude."""
    prefix, slash, rest = text.partition("/")
    api: ModelApi = "anthropic" if prefix == "anthropic" or text.startswith("claude") else "openai"
    model = rest if slash and prefix == api else text
    if not re.fullmatch(MODEL_NAME_PATTERN, model) or not model[0].isalnum():
        raise InputError(f"{text!r} is not a model's name.", "Write it like gpt-5 or anthropic/MODEL.")
    return api, model


def _filled(template: str, **values: str) -> dict[str, str]:
    folder = Path(__file__).with_name(template)
    files = {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir() if path.is_file()}
    return files | {CANDIDATE_FILE: Template(files[CANDIDATE_FILE]).substitute(values)}
