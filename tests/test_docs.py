"""The guides' commands are run, all others are parsed, and every link is followed."""

import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from ambit_replay.cli.main import build_app
from tests.support.programs import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
# Each guide, and something that its last steps must print.
GUIDES = {
    "README.md": "The verdicts were rechecked",
    "first-case.md": "The verdicts were rechecked",
    "run-a-suite.md": "Published",
    "audit-a-result.md": "independent",
    "test-an-implementation.md": "self-tested",
}
ENDS_OF_OPTIONS = {"|", ">", "&&", "||", ";", "--"}


def text_of(page):
    return page.read_text().replace("\\\n", " ")


def prompted_commands(page):
    return re.findall(r"(?m)^\$ (.*)", text_of(page))


@pytest.mark.parametrize("page", list(filter(prompted_commands, PAGES)), ids=lambda page: page.name)
def test_a_guide_works_as_written(page, author, tmp_path):
    for name in ("attestations", "bundles", "examples"):
        (tmp_path / name).symlink_to(PROJECT / name)
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", "\n".join(prompted_commands(page))],
        cwd=tmp_path,
        env={**os.environ, "PATH": search_path, "AMBIT_REPLAY_HOME": str(author.home)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert GUIDES[page.name] in done.stdout


def shown_commands(page):
    text = text_of(page)
    in_blocks = re.findall(r"(?m)^(?:\$ )?(?:\w+=\S+ )*ambit-replay (.*)", "".join(text.split("```")[1::2]))
    for line in in_blocks + re.findall(r"`ambit-replay ([^`]*)`", text):
        words = shlex.split(line, comments=True)
        yield list(itertools.takewhile(lambda word: word not in ENDS_OF_OPTIONS, words))


def unknown_word(command, words):
    """The first command or option that the command line does not have."""
    words = iter(words)
    for word in words:
        options = {name: each for each in command.params for name in (*each.opts, *each.secondary_opts)}
        if word.startswith("-") and word != "--help":
            option = options.get(word.partition("=")[0])
            if option is None:
                return word
            if not option.is_flag and "=" not in word:
                next(words, None)
        elif hasattr(command, "commands") and word != "--help":
            if word not in command.commands:
                return word
            command = command.commands[word]
    return None


def test_every_command_shown_has_its_options():
    root = typer.main.get_command(build_app())
    shown = [(page.name, words) for page in PAGES for words in shown_commands(page)]
    assert len(shown) > 100
    assert unknown_word(root, ["case", "check", "x", "--repeet", "2"]) == "--repeet"
    assert [(name, word) for name, words in shown if (word := unknown_word(root, words))] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
