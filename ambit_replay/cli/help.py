"""Lays out `--help`: commands and options go under headings, and no description is cut off."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


class GroupedCommand(TyperCommand):
    """A command whose options are listed under their `rich_help_panel`, in plain text."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write_sections(_option_rows(self, ctx), formatter)


class GroupedCommands(TyperGroup):
    """A group that lists each command with the whole first sentence of its help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        commands = [
            (self.heading_of(name), (name, _first_sentence(command.help or "")))
            for name, command in self.commands.items()
        ]
        _write_sections([*commands, *_option_rows(self, ctx)], formatter)

    def heading_of(self, name: str) -> str:
        """Return the heading that a command is listed under."""
        return "Commands"


_Row = tuple[str, tuple[str, str]]


def _option_rows(command: TyperCommand | TyperGroup, ctx: Any) -> list[_Row]:
    rows = []
    for parameter in command.get_params(ctx):
        if record := parameter.get_help_record(ctx):
            if parameter.param_type_name == "argument":
                # typer would add the argument's Python type.
                rows.append(("Arguments", (parameter.metavar or record[0], record[1])))
            else:
                panel = getattr(parameter, "rich_help_panel", None)
                rows.append((panel if isinstance(panel, str) else "Options", record))
    # The command's own arguments and options come first, and the sort keeps the rest in order.
    return sorted(rows, key=lambda row: {"Arguments": 0, "Options": 1}.get(row[0], 2))


def _write_sections(rows: Iterable[_Row], formatter: Any) -> None:
    sections = defaultdict(list)
    for heading, record in rows:
        sections[heading].append(record)
    for heading, records in sections.items():
        with formatter.section(heading):
            formatter.write_dl(records)


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0].removesuffix(".") + "."
