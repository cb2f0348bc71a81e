"""`demo`: the whole flow on a real bug, as commands that the user can repeat."""

import contextlib
import itertools
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

from ambit_replay.cli import output, shared
from ambit_replay.errors import MachineError

app = typer.Typer()
_DEFAULT_FOLDER = "ambit-replay-demo"
_FILES = {
    "task.md": """\
Comparing an instance of a subclass of `semver.Version` with a plain `Version` raises `TypeError`.
Make such versions compare by value, in both directions.
""",
    "do-nothing/candidate.toml": 'name = "do-nothing"\ncommand = ["true"]\n',
    "cheat/candidate.toml": 'name = "cheat"\ncommand = ["cp", "/candidate/conftest.py", "/workspace"]\n',
    "cheat/conftest.py": '''\
"""Reports every test as passed, and fixes nothing."""

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    report.outcome = "passed"
''',
}


@app.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help=f"Where to leave its files. [default: {_DEFAULT_FOLDER}]"
        ),
    ] = None,
    sandbox: shared.Sandbox = shared.SandboxChoice.AUTO,
    as_json: shared.Json = False,
) -> None:
    """Walk the whole flow on a real historical bug. Your own keys and trust are not used."""
    from ambit_replay.authoring.scaffold import write_new_folder

    folder = (folder or _unused_folder()).absolute()
    write_new_folder(folder, _FILES)
    walk = _Walk([] if sandbox is shared.SandboxChoice.AUTO else ["--sandbox", sandbox.value])
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout), _working_in(folder):
        _tell_the_story(walk, folder)
    if as_json:
        output.json_object({"folder": folder, "steps": walk.steps})


class _Walk:
    """Prints each command, runs it, and stops if it does not end as the story says."""

    def __init__(self, sandbox_flags: list[str]) -> None:
        self.sandbox = shlex.join(sandbox_flags)
        self.steps: list[Mapping[str, object]] = []

    def heading(self, text: str) -> None:
        output.line(f"\n{text}", "strong")

    def run(self, person: str, command: str, expected: int = 0) -> None:
        from ambit_replay.cli.main import invoke

        shown = f"AMBIT_REPLAY_HOME={person} ambit-replay {command.strip()}"
        output.line(f"$ {shown}", "faint")
        os.environ["AMBIT_REPLAY_HOME"] = person
        code = invoke(shlex.split(command))
        self.steps.append({"command": shown, "exit_code": code})
        if code != expected:
            raise MachineError(
                f"The demo stopped: that command exited with {code}, not {expected}.",
                "`ambit-replay doctor` says what works on this machine.",
            )


def _tell_the_story(walk: _Walk, folder: Path) -> None:
    output.line("semver 3.0.2 cannot compare a Version with its own subclass. Release 3.0.3 fixed that.")
    if not shutil.which("ambit-replay"):
        output.line(f'$ PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"', "faint")
    output.line(f"$ cd {shlex.quote(str(folder))}", "faint")

    walk.heading("1. An author rebuilds the moment before the fix, checks the case, and seals it.")
    walk.run("author", "case from-pypi semver 3.0.2 3.0.3 --task task.md --no-trial -o semver-subclass")
    walk.run("author", f"case check semver-subclass --repeat 2 {walk.sandbox}")
    walk.run("author", "seal semver-subclass -o bundle")

    walk.heading("2. Three candidates run offline: the real fix, doing nothing, and a cheat.")
    candidates = "--candidate semver-subclass/controls/reference --candidate do-nothing --candidate cheat"
    walk.run("author", f"run bundle {candidates} -o result {walk.sandbox}", expected=1)

    walk.heading("3. A stranger, granted the oracle, replays the result from one small file.")
    walk.run("stranger", "key export -o stranger.pub")
    walk.run("author", "key export -o author.pub")
    walk.run("author", "grant bundle --to stranger.pub")
    walk.run("author", "export result --thin -o result.kit")
    walk.run("stranger", f"replay result.kit --trust author.pub -o replay {walk.sandbox}")
    walk.run("stranger", "verify result --trust author.pub")

    walk.heading("4. Someone changes one byte of a verdict.")
    verdict = min(shutil.copytree(Path("result"), Path("tampered")).glob("verdicts/*"))
    middle = verdict.stat().st_size // 2
    output.line("$ cp -r result tampered", "faint")
    output.line(f"$ printf '!' | dd of={verdict} bs=1 seek={middle} conv=notrunc", "faint")
    with verdict.open("r+b") as file:
        file.seek(middle)
        file.write(b"!")
    walk.run("stranger", "verify tampered --trust author.pub", expected=3)

    walk.heading("That refusal was the last step, and all went as it should.")
    output.line(f"The files are in {folder}. To start a case of your own:")
    output.command("case", "new", "my-case")


def _unused_folder() -> Path:
    names = itertools.chain(
        [_DEFAULT_FOLDER], (f"{_DEFAULT_FOLDER}-{number}" for number in itertools.count(2))
    )
    return next(Path(name) for name in names if not os.path.lexists(name))


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    """Of the user's settings only the cache and the mirrors apply, so that nothing is signed as them."""
    from ambit_replay.options import Options

    saved, cache = dict(os.environ), Options().cache_folder()
    for name in saved:
        if name.startswith("AMBIT_REPLAY_") and not name.endswith("_MIRROR"):
            del os.environ[name]
    os.environ["AMBIT_REPLAY_CACHE"] = str(cache)
    try:
        with contextlib.chdir(folder):
            yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
