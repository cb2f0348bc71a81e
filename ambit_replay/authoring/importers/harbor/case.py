"""One Harbor task as a case folder."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ambit_replay.authoring.importers import peers
from ambit_replay.authoring.importers.harbor import image, installs
from ambit_replay.authoring.importers.harbor.internet import require_no_internet
from ambit_replay.authoring.importers.harbor.task import HarborTask
from ambit_replay.errors import InputError
from ambit_replay.store.trees.entries import write_entries

_UNTIMED_SECONDS = 3600
# Harbor sets no limit where a task names none, and one `apt-get install` can pass our default.
_UNLIMITED_DISK, _UNLIMITED_MEMORY = "10GiB", "8GiB"
_FROM_HOST = re.compile(r"\$\{\w+(?::-(.*))?\}")
_LOOKS_FOR_PROCESSES = re.compile(
    r"""\b(?:pgrep|pidof|process_iter|pid_exists)\b|\bps["', ]+(?:-\w|aux?|ax)"""
    r"""|\bservice["', ]+[\w-]+["', ]+status\b"""
)
# Harbor runs the tests however the solution exits.
_SOLVE = "mkdir -p /solution && cp -RP /candidate/solution/. /solution && { /solution/solve.sh || true; }"


@dataclass(frozen=True)
class HarborChoices:
    """The options of a Harbor import."""

    cutoff: datetime
    exposure: str
    image: str | None
    replacements: Mapping[str, str]
    pass_at: float


class HarborCaseWriter:
    """Writes the case folder for one Harbor task.

    Its scope is always the machine: Harbor lets any agent use root, whatever the task's own solution needs.
    """

    def __init__(self, task: HarborTask, choices: HarborChoices, folder: Path) -> None:
        self._task = task
        self._choices = choices
        self._folder = folder
        self._lost: list[str] = []

    def write(self, name: str) -> tuple[str, ...]:
        """Write the folder, and say what did not carry over."""
        task, settings = self._task, self._task.settings
        require_no_internet(task)
        peers.write_file(self._folder, "input/task.md", task.instruction)
        test_scripts = self._write_oracle()
        self._write_environment()
        self._write_reference()
        labels = (settings.task.get("keywords"), settings.metadata.get("tags"))
        environment: dict[str, Any] = {"containerfile": "environment/Dockerfile"}
        if packages := installs.packages_for_uv(test_scripts):
            environment["oracle_packages"] = packages
        table = {
            "name": name,
            "class": "synthetic_supplement",
            "exposure": self._choices.exposure,
            "cutoff": self._choices.cutoff,
            "tags": [str(tag) for tags in labels if isinstance(tags, list) for tag in tags],
            "scope": "machine",
            "mirrors": self._mirrors(test_scripts),
            "entrypoint": True,
            "oracle_folders": ["/logs", "/tests"],
            "environment": environment,
            "variables": self._variables("environment", settings.environment.env),
            "processes": self._health_check(),
            "budget": self._budget(),
            "oracle": {
                "kind": "command",
                "command": ["bash", "/oracle/verify.sh", str(self._choices.pass_at)],
                "seconds": settings.verifier.timeout_sec,
            },
        }
        lost = tuple(dict.fromkeys([*self._lost, *_lost_settings(task)]))
        peers.write_case_file(self._folder, table, str(task.folder), lost)
        return lost

    def _write_oracle(self) -> list[str]:
        """Write the oracle's files, and return the text of its shell scripts."""
        task, oracle = self._task, self._folder / "oracle"
        variables = self._variables("verifier", task.settings.verifier.env)
        setup = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        if task.has_separate_verifier:
            self._lost.append("The verifier runs on the candidate's machine, and sees all of it.")
            if task.has("tests/Dockerfile"):
                commands, lost = image.verifier_setup(task.text("tests/Dockerfile"))
                setup, self._lost = setup + commands, self._lost + lost
        write_entries(task.entries("tests"), oracle / "tests")
        originals = task.scripts("tests")
        scripts = {path: text for path, text in originals.items() if path.endswith(".sh")}
        scripts["tests/test.sh"] = task.text("tests/test.sh")
        for path, text in scripts.items():
            others = [originals[other] for other in originals if other != path]
            scripts[path] = installs.without_uv_installer(text, others)
            if scripts[path] != text or path == "tests/test.sh":
                peers.write_file(oracle, path, scripts[path], executable=True)
            self._note_unmirrored(path, text)
        self._lost += (
            f"{path} looks for the candidate's processes, which the oracle cannot see."
            for path, text in originals.items()
            if _LOOKS_FOR_PROCESSES.search(text)
        )
        setup_script = "".join(f"{line} || return\n" for line in setup)
        peers.write_file(oracle, "setup.sh", setup_script)
        peers.write_file(oracle, "verify.sh", peers.script(__package__, "verify.sh"))
        return [*scripts.values(), setup_script]

    def _write_environment(self) -> None:
        task, context = self._task, self._folder / "environment"
        own = task.text("environment/Dockerfile") if task.has("environment/Dockerfile") else None
        workdir = task.settings.environment.workdir
        if prebuilt := self._choices.image or task.settings.environment.docker_image:
            dockerfile = f"FROM {peers.one_word(prebuilt, 'an image')}\n"
            if self._choices.image:
                stated = image.stated(own or "", "WORKDIR")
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
        if user := image.other_user(dockerfile, task.settings.agent.user):
            self._lost.append(f"The candidate is root, and not {peers.quoted(user)}, whose home it has.")
        dockerfile = image.with_images_replaced(dockerfile, self._choices.replacements)
        peers.write_file(context, "Dockerfile", image.extended(dockerfile, workdir, user))

    def _write_reference(self) -> None:
        task, reference = self._task, self._folder / "controls" / "reference"
        if not task.has("solution/solve.sh"):
            self._lost.append("It has no solution/solve.sh, so the case has no reference control.")
            return
        script = task.text("solution/solve.sh")
        write_entries(task.entries("solution"), reference / "solution")
        peers.write_file(reference, "solution/solve.sh", script, executable=True)
        variables = self._variables("solution", task.settings.solution.env)
        peers.write_candidate_file(reference, "reference", ["bash", "-c", _SOLVE], variables=variables)
        self._note_unmirrored("solution/solve.sh", script)

    def _note_unmirrored(self, path: str, script: str) -> None:
        self._lost += (
            f"{line} in {path} will find no mirror." for line in installs.unmirrored_installs(script)
        )

    def _mirrors(self, test_scripts: Sequence[str]) -> list[str]:
        """Choose the mirrors: the usual ones if the agent has a network, and any that the tests need."""
        task, mirrors = self._task, installs.mirrors_used_by(test_scripts)
        if task.allows_network:
            others = (*task.scripts("environment").values(), *task.scripts("solution").values())
            mirrors |= installs.mirrors_used_by([*others, task.instruction]) | {"debian", "pypi"}
            self._lost.append("The task allows the whole network, and the case only its package mirrors.")
        elif mirrors:
            self._lost.append(
                "The agent had no network, but can use the mirrors that the tests install from."
            )
        return sorted(mirrors)

    def _health_check(self) -> list[dict[str, Any]]:
        if (check := self._task.settings.environment.healthcheck) is None:
            return []
        ready = ["bash", "-c", check.command]
        return [
            {"name": "health-check", "command": ["bash", "-c", ":"], "ready": ready, "seconds": check.seconds}
        ]

    def _variables(self, table: str, values: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that a table sets.

        The host's own variables are never read: they would be sealed into the case.
        """
        variables = {}
        for name, value in values.items():
            from_host = _FROM_HOST.fullmatch(value)
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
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
        return {
            "seconds": settings.agent.timeout_sec or _UNTIMED_SECONDS,
            "memory": _size(environment.memory_mb, environment.memory) or _UNLIMITED_MEMORY,
            "disk": _size(environment.storage_mb, environment.storage) or _UNLIMITED_DISK,
        }


def _size(megabytes: int | None, older: str | None) -> str | None:
    return f"{megabytes}MiB" if megabytes else older and re.sub(r"([KMG])$", r"\1iB", older.strip().upper())


def _compose_files(task: HarborTask) -> list[str]:
    paths = (f"{part}/docker-compose.{end}" for part in ("environment", "tests") for end in ("yaml", "yml"))
    return list(filter(task.has, paths))


def _lost_settings(task: HarborTask) -> Iterator[str]:
    settings = task.settings
    for path in _compose_files(task):
        yield f"{path} is not used. Start other services with [[processes]]."
    if settings.verifier.environment and settings.verifier.environment.model_fields_set:
        yield "`verifier.environment` is not used."
    if task.has("trajectory.json"):
        yield "trajectory.json is not given to the candidate."
    yield from (f"`{key}` is not used." for key in settings.unused_keys())
