"""A draft's case.toml: what was worked out, then the template, then the author's own choices."""

import copy
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli_w

from ambit_replay.authoring.history.changes import WITHOUT_DELETED_TESTS
from ambit_replay.authoring.history.event import DraftChoices, SourceEvent, TaskOrigin
from ambit_replay.authoring.history.projects.settings_files import table
from ambit_replay.authoring.history.projects.setup import Setup, package_name
from ambit_replay.authoring.scaffold import name_from
from ambit_replay.cases.folder import CaseFile
from ambit_replay.errors import InputError
from ambit_replay.formats.document import iso
from ambit_replay.store.config_files import read_toml, validate_settings

# These are each event's own, so that any earlier draft can serve as a template.
_NOT_FROM_A_TEMPLATE = ("name", "cutoff", "source", "base")
_MERGED = ("variables", "oracle")
_TASK_TAGS = {"tests": "generated-task", "model": "model-written-task"}


def read_template(choices: DraftChoices, folder: Path) -> dict[str, Any]:
    """Read the case.toml that --template names, if any."""
    if choices.template is None:
        return {}
    path = Path(choices.template)
    template = {key: value for key, value in read_toml(path).items() if key not in _NOT_FROM_A_TEMPLATE}
    stand_ins = {"name": "template", "class": "synthetic_supplement", "cutoff": "2000-01-01T00:00:00Z"}
    validate_settings({"oracle": {}, **template, **stand_ins}, CaseFile, str(path))
    command = template.get("oracle", {}).get("command", [])
    if not isinstance(command, list):
        raise InputError(f'{path}: `oracle.command` must be a list, such as ["one", "two"].')
    if command[: len(WITHOUT_DELETED_TESTS)] == WITHOUT_DELETED_TESTS:
        del command[: len(WITHOUT_DELETED_TESTS)]
    environment = template.get("environment", {})
    for key in {"image", "containerfile", "nix"} & environment.keys():
        place, mark, attribute = environment[key].partition("#")
        if (path.parent / place).exists():
            moved = os.path.relpath((path.parent / place).resolve(), folder.resolve())
            environment[key] = f"{moved}{mark}{attribute}"
    return template


def case_settings(
    event: SourceEvent,
    setup: Setup,
    protected: Sequence[str],
    template: dict[str, Any],
    choices: DraftChoices,
    cutoff: datetime,
    folder: Path,
) -> dict[str, Any]:
    """Combine the settings of a drafted case."""
    settings: dict[str, Any] = {
        "name": choices.name or name_from(folder.resolve().name, "case"),
        "class": "core",
        "exposure": "protected",
        "cutoff": cutoff,
        "source": event.source.to_json(),
        "base": event.base.model_dump(exclude_defaults=True),
        "environment": dict(setup.environment),
        "variables": setup.variables,
        "budget": {"seconds": 1800},
        "oracle": {"kind": "tests", "command": setup.command, "seconds": 600},
    }
    settings |= {key: settings[key] | value if key in _MERGED else value for key, value in template.items()}
    # The template serves every try, and must not gain this one's additions.
    settings = copy.deepcopy(settings)
    environment, oracle = settings["environment"], settings["oracle"]
    for key, added in (("packages", choices.packages), ("pip", choices.pip)):
        if added:
            kept = [
                each
                for each in environment.get(key, ())
                if package_name(each) not in map(package_name, added)
            ]
            environment[key] = [*kept, *added]
    if choices.test_command:
        inside = ["env", f"--chdir={event.project}"] if event.project else []
        oracle["command"] = [*setup.wrapper, *inside, "bash", "-c", choices.test_command]
    elif choices.tests and setup.command:
        oracle["command"] = setup.command
    if not oracle["command"]:
        raise InputError(
            f"{event.title} is not a change to a Python, Rust or Node project, "
            "so how to run its tests is not known.",
            "Give --test-command, which must write JUnit XML to /verdict, and each --package that it needs. "
            "If the project is in a subfolder, give --project.",
        )
    if isinstance(oracle.setdefault("protected", []), list):
        oracle["protected"] = list(dict.fromkeys([*protected, *oracle["protected"]]))
    if setup.search_path and environment.keys().isdisjoint(("image", "containerfile", "nix")):
        settings["variables"].setdefault("PATH", setup.search_path)
    validate_settings(settings, CaseFile, "The draft's case.toml")
    return settings


def note_task(settings: dict[str, Any], origin: TaskOrigin, model: str | None) -> None:
    """Mark a task that no person wrote: by a tag, which reports show, and in the sealed provenance."""
    tags = [tag for tag in settings.pop("tags", ()) if tag not in _TASK_TAGS.values()]
    tags += [_TASK_TAGS[origin]] if origin in _TASK_TAGS else []
    settings |= {"tags": tags} if tags else {}
    if origin == "model":
        settings["source"]["event"] += f" The task was written by the model {model}."


def case_text(settings: dict[str, Any]) -> str:
    filled = {key: value for key, value in settings.items() if table(value) or not isinstance(value, dict)}
    cutoff = iso(settings["cutoff"])
    return tomli_w.dumps(filled | {"cutoff": cutoff}).replace(f'cutoff = "{cutoff}"', f"cutoff = {cutoff}", 1)
