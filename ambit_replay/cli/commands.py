"""The list of commands. Each one's module is imported only when the command is run or described."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import typer
import typer.main

from ambit_replay.cli import shared
from ambit_replay.cli.help import GroupedCommand, GroupedCommands


class _Entry(NamedTuple):
    """`module` has an `app` that defines the command. One that `signs` lists the signing options."""

    module: str
    signs: bool = False


# In the order of `--help`.
_COMMANDS = {
    "Get started": {"demo": _Entry("demo"), "doctor": _Entry("doctor")},
    "Write cases": {
        "case": _Entry("case"),
        "import": _Entry("import_group"),
        "seal": _Entry("seal", signs=True),
    },
    "Run and judge": {
        "candidate": _Entry("candidate"),
        "run": _Entry("run", signs=True),
        "judge": _Entry("run", signs=True),
        "adjudicate": _Entry("adjudicate", signs=True),
    },
    "Read results": {"show": _Entry("show"), "report": _Entry("report"), "compare": _Entry("compare")},
    "Check someone's result": {"verify": _Entry("verify"), "replay": _Entry("replay", signs=True)},
    "Share": {
        "export": _Entry("replay"),
        "publish": _Entry("publish", signs=True),
        "pull": _Entry("publish"),
        "in-toto": _Entry("in_toto"),
    },
    "Manage sealed cases": {
        "grant": _Entry("seal", signs=True),
        "custody": _Entry("custody"),
        "hold": _Entry("custody", signs=True),
        "retire": _Entry("custody", signs=True),
        "reveal": _Entry("custody", signs=True),
    },
    "Conformance and leaderboards": {
        "conformance": _Entry("conformance"),
        "claim": _Entry("claim", signs=True),
        "effects": _Entry("effects"),
        "submission": _Entry("submission", signs=True),
        "leaderboard": _Entry("leaderboard"),
        "witness": _Entry("witness", signs=True),
    },
    "Keys and this machine": {
        "key": _Entry("key", signs=True),
        "trust": _Entry("trust"),
        "store": _Entry("store"),
        "schema": _Entry("doctor"),
    },
}
_ENTRIES = {name: entry for entries in _COMMANDS.values() for name, entry in entries.items()}


class RootGroup(GroupedCommands):
    """The `ambit-replay` command itself."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)
        self.params[:0] = shared.common_options(show_signing=True)

    def heading_of(self, name: str) -> str:
        return next(heading for heading, entries in _COMMANDS.items() if name in entries)


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        entry = _ENTRIES[name]
        holder = typer.Typer(rich_markup_mode=None)
        holder.add_typer(importlib.import_module(f"ambit_replay.cli.{entry.module}").app)
        _use_grouped_help(holder)
        command = typer.main.get_group(holder).commands[name]
        _add_common_options(command, show_signing=entry.signs)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_ENTRIES)

    def __len__(self) -> int:
        return len(_ENTRIES)


def _use_grouped_help(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = GroupedCommand
    for group in app.registered_groups:
        group.cls = GroupedCommands
        assert group.typer_instance is not None
        _use_grouped_help(group.typer_instance)


def _add_common_options(command: Any, *, show_signing: bool) -> None:
    if isinstance(command, GroupedCommands):
        for inner in command.commands.values():
            _add_common_options(inner, show_signing=show_signing)
    else:
        command.params += shared.common_options(show_signing=show_signing)
