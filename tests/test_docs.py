"""Runs the guides' commands and checks their output, parses all other commands, and follows every link."""

import ast
import functools
import inspect
import itertools
import re
import shlex

import pytest
import typer.main

import ambit_replay
from ambit_replay.cli.main import build_app
from tests.support.manual import follow_guide, sessions, shows
from tests.support.programs import PROJECT

PAGES = [
    *(PROJECT / name for name in ("README.md", "CONTRIBUTING.md", "SECURITY.md")),
    *sorted((PROJECT / "docs").rglob("*.md")),
]
ENDS_OF_OPTIONS = {"|", ">", "&&", "||", ";", "--"}


def text_of(page):
    return page.read_text().replace("\\\n", " ")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if sessions(page.read_text())], ids=lambda page: page.name
)
def test_a_guide_works_and_prints_what_it_shows(page, author, tmp_path):
    follow_guide(sessions(page.read_text()), author, tmp_path)


def test_only_dots_stand_for_other_output():
    output = "case  state\nsum   passed\nSigned at 12:00.\n"
    assert shows("...\nsum   passed\nSigned at ...\n", output)
    for wrong in ("sum   passed\n", "...\nsum   pass\n", "case...passed\n", "...\nSigned...\nsum...\n"):
        assert not shows(wrong, output)


@functools.cache
def source_strings():
    """Every string in the package. Python has already joined those that are split over lines."""
    trees = (ast.parse(path.read_bytes()) for path in (PROJECT / "ambit_replay").rglob("*.py"))
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return "\n".join(value for value in constants if isinstance(value, str))


def test_the_troubleshooting_page_quotes_real_messages():
    quoted = re.findall(r'(?m)^\| "(.*?)" \|', (PROJECT / "docs/how-to/troubleshoot.md").read_text())
    assert len(quoted) > 10
    assert [message for message in quoted if message not in source_strings()] == []


def test_every_environment_variable_is_listed():
    listed = (PROJECT / "docs/reference/environment-variables.md").read_text()
    used = re.findall(r"(?m)^AMBIT_\w*[A-Z]$", source_strings())
    assert set(re.findall(r"AMBIT_\w+", listed)) == set(used)


def test_every_public_function_documents_its_arguments():
    functions = filter(inspect.isfunction, (getattr(ambit_replay, name) for name in ambit_replay.__all__))
    for function in functions:
        documented = re.findall(r"(?m)^    (\w+): ", (inspect.getdoc(function) or "").partition("Args:")[2])
        assert documented == list(inspect.signature(function).parameters), function.__name__


def test_the_index_lists_every_page():
    docs = PROJECT / "docs"
    listed = {docs / target for target in re.findall(r"\]\((.*?)\)", (docs / "index.md").read_text())}
    assert listed == set(docs.rglob("*.md")) - {docs / "index.md"}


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
