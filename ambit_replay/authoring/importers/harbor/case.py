"""One Harbor task as a case folder."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ambit_replay.authoring.importers import peers
from ambit_replay.authoring.importers.harbor import image
from ambit_replay.authoring.importers.harbor.downloads import (
    RUNNER_PATH,
    ScriptDownloads,
    lines_that_download,
)
from ambit_replay.authoring.importers.harbor.internet import require_no_internet
from ambit_replay.authoring.importers.harbor.runner import Runners
from ambit_replay.authoring.importers.harbor.task import HarborTask
from ambit_replay.errors import InputError
from ambit_replay.sandbox.base import FIXED_VARIABLES
from ambit_replay.store.trees.entries import write_entries

_UNTIMED_SECONDS = 3600
_FROM_HOST = re.compile(r"\$\{\w+(?::-(.*))?\}")
_SYSTEM_PATH = re.compile(r"(?:>|\b(?:mkdir|tee|touch)\s(?:\s*-\w+)*)\s*[\"']?(/[\w./-]+)")
_WRITABLE = ("/tmp", "/dev", "/workspace", "/output", "/logs/artifacts", "/logs/agent")
_ALWAYS_LOST = (
    "Nothing runs as root, and the tests see only what is left in the working folder and /logs/artifacts."
)


@dataclass(frozen=True)
class HarborChoices:
    """The options of a Harbor import."""

    cutoff: datetime
    exposure: str
    image: str | None
    replacements: Mapping[str, str]
    pass_at: float


class HarborCaseWriter:
    """Writes the case folder for one Harbor task."""

    def __init__(self, task: HarborTask, choices: HarborChoices, runners: Runners, folder: Path) -> None:
        self._task = task
        self._choices = choices
        self._runners = runners
        self._folder = folder
        self._downloads = ScriptDownloads(self._test_file)
        self._lost = [_ALWAYS_LOST]

    def write(self, name: str) -> tuple[str, ...]:
        """Write the folder, and say what did not carry over."""
        task, settings = self._task, self._task.settings
        require_no_internet(task)
        peers.write_file(self._folder, "input/task.md", task.instruction)
        command = self._write_oracle()
        workdir = self._write_environment()
        self._write_reference(workdir)
        labels = (settings.task.get("keywords"), settings.metadata.get("tags"))
        table = {
            "name": name,
            "class": "synthetic_supplement",
            "exposure": self._choices.exposure,
            "cutoff": self._choices.cutoff,
            "tags": [str(tag) for tags in labels if isinstance(tags, list) for tag in tags],
            "environment": {
                "containerfile": "environment/Dockerfile",
                "prepare": ["cp", "-RP", f"{peers.IMAGE_BASE}/.", "/workspace"],
            },
            "variables": self._variables("environment", settings.environment.env),
            "budget": self._budget(),
            "oracle": {
                "kind": "command",
                "command": command,
                "seconds": settings.verifier.timeout_sec,
            },
        }
        lost = tuple(dict.fromkeys([*self._lost, *_lost_settings(task, workdir)]))
        peers.write_case_file(self._folder, table, str(task.folder), lost)
        return lost

    def _test_file(self, path: str) -> str | None:
        inside = f"tests/{path.removeprefix('/tests/')}"
        return (
            self._task.text(inside) if not path.startswith("/tests/..") and self._task.has(inside) else None
        )

    def _write_oracle(self) -> list[str]:
        """Write the oracle's files, and return its command."""
        task, downloads, oracle = self._task, self._downloads, self._folder / "oracle"
        variables = self._variables("verifier", task.settings.verifier.env)
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        if task.has_separate_verifier:
            self._lost.append("The verifier runs in the task's image, and sees the whole working folder.")
            if task.has("tests/Dockerfile"):
                self._lost += image.take_verifier(task.text("tests/Dockerfile"), downloads)
        has_own_python = bool(downloads.python or downloads.isolated)
        script = downloads.without_downloads(task.text("tests/test.sh"))
        if has_own_python:
            exports.append(f"export {RUNNER_PATH}\n")
            downloads.isolated, downloads.pip = downloads.isolated + downloads.pip, []
        write_entries(task.entries("tests"), oracle / "tests")
        peers.write_file(oracle, "tests/test.sh", script, executable=True)
        peers.write_file(oracle, "variables.sh", "".join(exports))
        peers.write_file(oracle, "verify.sh", peers.script(__package__, "verify.sh"))
        if "curl" in downloads.apt and not self._tests_mention("curl", script):
            # It was only there to fetch uv.
            downloads.apt = [name for name in downloads.apt if name != "curl"]
        self._lost += (
            f"{line} in tests/test.sh will find no network." for line in lines_that_download(script)
        )
        command = ["bash", "/oracle/verify.sh", str(self._choices.pass_at)]
        if re.search(r"-m\s+pytest\b", script):
            # That imports from the working folder first. Naming pytest turns on the oracle's guard for it.
            self._lost.append("The tests do not see changes to pyproject.toml, setup.cfg or tox.ini.")
            command.append("pytest")
        return command

    def _tests_mention(self, word: str, script: str) -> bool:
        others = (
            entry for entry in self._task.entries("tests") if entry.path not in (b"test.sh", b"Dockerfile")
        )
        in_script = word in re.sub(r"#.*", "", script)
        return in_script or any(word.encode() in chunk for entry in others for chunk in entry.chunks)

    def _write_environment(self) -> str:
        """Write the environment, and return the working folder as far as the task's files show it."""
        task, downloads, context = self._task, self._downloads, self._folder / "environment"
        own = task.text("environment/Dockerfile") if task.has("environment/Dockerfile") else None
        stated = [rest for keyword, rest in image.instructions(own or "") if keyword == "WORKDIR"]
        workdir = task.settings.environment.workdir
        if prebuilt := self._choices.image or task.settings.environment.docker_image:
            dockerfile = f"FROM {peers.one_word(prebuilt, 'an image')}\n"
            if self._choices.image:
                dockerfile += "".join(f"WORKDIR {each}\n" for each in stated if "$" not in each)
            if own is None and not _compose_files(task) and next(task.entries("environment"), None):
                write_entries(task.entries("environment"), context / "files")
                dockerfile += f"COPY files/ {peers.one_word(workdir or '.', 'a working folder')}/\n"
        elif own is None:
            raise InputError(
                "It has no environment/Dockerfile and no docker_image.", "Name one with --image."
            )
        else:
            dockerfile = own
            write_entries(task.entries("environment"), context)
            self._lost += image.lost_from(own)
        has_runner = bool(downloads.python or downloads.isolated)
        dockerfile = image.with_images_replaced(dockerfile, self._choices.replacements)
        dockerfile = image.bridged(
            dockerfile, workdir, task.settings.agent.user, downloads, has_runner=has_runner
        )
        peers.write_file(context, "Dockerfile", dockerfile)
        if has_runner:
            self._runners.write(downloads.python, downloads.isolated, context / image.RUNNER_FILE)
            if (context / ".dockerignore").exists():
                ignored = task.text("environment/.dockerignore")
                peers.write_file(context, ".dockerignore", f"{ignored}\n!{image.RUNNER_FILE}\n")
        if has_runner or downloads.apt or downloads.pip:
            self._lost.append(
                "What the tests install is in the image from the start, where a candidate can see it."
            )
        return workdir or (stated[-1] if stated else "/app")

    def _write_reference(self, workdir: str) -> None:
        task, reference = self._task, self._folder / "controls" / "reference"
        if not task.has("solution/solve.sh"):
            self._lost.append("It has no solution/solve.sh, so the case has no reference control.")
            return
        script = task.text("solution/solve.sh")
        write_entries(task.entries("solution"), reference / "solution")
        peers.write_file(reference, "solution/solve.sh", script, executable=True)
        # Harbor runs the tests however the solution exits.
        command = f'cd "$(cat {peers.IMAGE_WORKDIR})" && {{ /solution/solve.sh || true; }}'
        variables = self._variables("solution", task.settings.solution.env)
        peers.write_candidate_file(reference, "reference", ["bash", "-c", command], variables=variables)
        self._lost += (
            f"{line} in solution/solve.sh will find no network." for line in lines_that_download(script)
        )
        for path in _SYSTEM_PATH.findall(script):
            if not _is_kept(path, workdir):
                self._lost.append(f"solution/solve.sh seems to write to {path}, which is read-only.")

    def _variables(self, table: str, values: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that a table sets.

        The host's own variables are never read: they would be sealed into the case.
        """
        variables = {}
        for name, value in values.items():
            from_host = _FROM_HOST.fullmatch(value)
            if name in FIXED_VARIABLES or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                self._lost.append(f"`{table}.env.{name}` cannot be set in the sandbox.")
            elif from_host and from_host[1] is None:
                self._lost.append(f"`{table}.env.{name}` comes from the host, so it is not set.")
            else:
                variables[name] = from_host[1] if from_host else value
        return variables

    def _budget(self) -> dict[str, Any]:
        settings, environment = self._task.settings, self._task.settings.environment
        if settings.agent.timeout_sec is None:
            self._lost.append(f"The agent had no time limit, and now has {_UNTIMED_SECONDS} seconds.")
        budget = {
            "seconds": settings.agent.timeout_sec or _UNTIMED_SECONDS,
            "memory": _size(environment.memory_mb, environment.memory),
            "disk": _size(environment.storage_mb, environment.storage),
        }
        return {key: value for key, value in budget.items() if value}


def _size(megabytes: int | None, older: str | None) -> str | None:
    return f"{megabytes}MiB" if megabytes else older and re.sub(r"([KMG])$", r"\1iB", older.strip().upper())


def _is_kept(path: str, workdir: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in (workdir, *_WRITABLE))


def _compose_files(task: HarborTask) -> list[str]:
    paths = (f"{part}/docker-compose.{end}" for part in ("environment", "tests") for end in ("yaml", "yml"))
    return list(filter(task.has, paths))


def _lost_settings(task: HarborTask, workdir: str) -> Iterator[str]:
    settings = task.settings
    if task.allows_network:
        yield "The task allows the network, and a sandbox has none."
    for path in _compose_files(task):
        yield f"{path} is not used. Start other services with [[processes]]."
    for artifact in settings.artifacts:
        path = artifact if isinstance(artifact, str) else str(artifact.get("source"))
        if path.startswith(("/tmp", "/logs/agent")) or (path.startswith("/") and not _is_kept(path, workdir)):
            yield f"The artifact {path} is outside the working folder, so the tests will not see it."
    if settings.verifier.environment and settings.verifier.environment.model_fields_set:
        yield "`verifier.environment` is not used."
    if task.has("trajectory.json"):
        yield "trajectory.json is not given to the candidate."
    yield from (f"`{key}` is not used." for key in settings.unused_keys())
