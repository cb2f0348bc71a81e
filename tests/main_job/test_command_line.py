"""Help, the options that every command takes, and what a command imports."""

import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

import ambit_replay
from ambit_replay.cli.main import build_app
from tests.support.cases import GREETS, write_candidate, write_case

PROJECT = Path(__file__).parents[2]


def commands_below(command, words=()):
    yield words
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands_below(inner, (*words, word))


def test_help_lists_every_command_under_a_heading(author):
    sections = dict(re.findall(r"(?m)^(\S[^\n]*):\n((?:  .*\n)+)", author("--help").out))
    assert re.findall(r"(?m)^  (\S+)", sections["Check someone's result"]) == ["verify", "replay"]
    listed = {name for text in sections.values() for name in re.findall(r"(?m)^  ([a-z]\S*)", text)}
    assert listed == set(typer.main.get_command(build_app()).commands)


def test_no_description_is_cut_off(author):
    for words in commands_below(typer.main.get_command(build_app())):
        assert not re.search(r"[a-z,]\.\.\.$", author(*words, "--help").out, re.MULTILINE), words


def test_every_argument_and_option_has_help():
    root = typer.main.get_command(build_app())
    for words in commands_below(root):
        command = root
        for word in words:
            command = command.commands[word]
        assert [each.name for each in command.params if not each.help] == [], words


def test_the_options_of_run_are_grouped(author):
    said = author("run", "--help").out
    assert re.search(r"Model calls:\n(  .*\n)*  --live", said)
    assert re.search(r"Signing:\n  --keyless", said)
    assert "--keyless" not in author("verify", "--help").out


def test_a_mistyped_command_gets_a_suggestion(author):
    assert "Did you mean 'verify'?" in author("verfy", code=2).err


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_signing_options_work_on_either_side_of_the_command(author, tmp_path, after):
    command = ["seal", write_case(tmp_path / "case"), "-o", tmp_path / "bundle", "--offline"]
    option = ["--timestamp", "http://127.0.0.1:1"]
    said = author(*(command + option if after else option + command), code=2)
    assert "--offline forbids the network that a timestamp needs" in said.err
    author(*command[:-1])


def test_verbose_tells_the_steps_of_that_command_only(author, tmp_path):
    case, good = write_case(tmp_path / "greeting"), write_candidate(tmp_path / "good", GREETS)
    secret = "a-passphrase-that-stays-unsaid"
    run = ["run", case, "--candidate", good, "-o", tmp_path / "result"]
    said = author(*run, "--verbose", "--json", AMBIT_REPLAY_PASSPHRASE=secret, OPENAI_API_KEY=secret)
    assert said.states == {"good": "valid_task_success"}
    assert re.search(r"(?s)Running good on greeting.*Judging good on greeting", said.err)
    assert secret not in said.err
    assert "Verifying the result" in author("--verbose", "verify", tmp_path / "result").err
    assert author("verify", tmp_path / "result").err == ""


def test_verify_imports_little_and_nothing_that_runs_a_candidate():
    script = (
        "import sys; from ambit_replay.cli.main import invoke\n"
        "assert invoke(['verify', 'attestations/starter', '--trust', 'bundles/trust.toml']) == 0\n"
        "print(*(name for name in sys.modules if name.startswith('ambit_replay')), file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=PROJECT, capture_output=True, text=True, check=True
    )
    imported = done.stderr.split()
    packages = {name.split(".")[1] for name in imported if "." in name}
    assert packages.isdisjoint({"sandbox", "environments", "gateway", "oracles", "runs"})
    assert len(imported) <= 94


def test_no_module_hides_a_public_name():
    """Importing a module makes it an attribute of the package, in place of a function of that name."""
    modules = {module.name for module in pkgutil.iter_modules(ambit_replay.__path__)}
    assert "conformance" in ambit_replay.__all__
    assert modules.isdisjoint(ambit_replay.__all__)
