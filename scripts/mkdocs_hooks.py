"""MkDocs hooks for the manual. What they generate is never committed, so it cannot go out of date."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

import ambit_replay
from ambit_replay.cli.main import build_app

_LINK = re.compile(r"(?<!!)\[([^\[\]]*)\]\(([^)#:]+)\)")


def on_config(config: Any) -> None:
    """Make the menu from the headings and lists of the index page."""
    config.nav = [{"Contents": "index.md"}]
    for section in Path(config.docs_dir, "index.md").read_text("utf-8").split("\n## ")[1:]:
        heading, _, links = section.partition("\n")
        config.nav.append({heading: [{title: page} for title, page in _LINK.findall(links)]})


def on_page_markdown(markdown: str, *, page: Any, config: Any, **_: Any) -> str:
    """Fill in the generated references, and turn links to the repository's other files into their paths."""
    docs = Path(config.docs_dir).resolve()

    def within_site(link: re.Match[str]) -> str:
        target = (docs / page.file.src_path).parent.joinpath(link[2]).resolve()
        # A link to a missing file is left for MkDocs to report.
        if target.is_relative_to(docs) or not target.exists():
            return link[0]
        path = f"`{target.relative_to(docs.parent)}`"
        return path if link[1].strip("`") in path else f"{link[1]} ({path})"

    markdown = _LINK.sub(within_site, markdown)
    for marker, sections in (("help of every command", _commands), ("every public name", _public_names)):
        if (comment := f"<!-- {marker} -->") in markdown:
            markdown = markdown.replace(comment, "\n\n".join(sections()))
    return markdown


def _commands() -> Iterator[str]:
    return _help_sections("ambit-replay", typer.main.get_command(build_app()), None)


def _help_sections(name: str, command: Any, parent: Any) -> Iterator[str]:
    context = command.context_class(command, info_name=name, parent=parent, terminal_width=100)
    words = context.command_path.split()
    yield f"{'#' * max(2, len(words))} {' '.join(words[1:]) or name}"
    yield f"```text\n{command.get_help(context)}\n```"
    for inner_name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _help_sections(inner_name, inner, context)


def _public_names() -> Iterator[str]:
    for name in ambit_replay.__all__:
        yield f"::: {getattr(ambit_replay, name).__module__}.{name}"
