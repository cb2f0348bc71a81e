"""Asks a Python project's own build back end about it, in a sandbox with no network."""

import dataclasses
import email.parser
import functools
import json
import logging
import posixpath
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from typing import Any

from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.projects.missing import missing_packages
from ambit_replay.authoring.history.projects.settings_files import lines, read_pyproject, table
from ambit_replay.authoring.history.projects.setup import C_COMPILER, CXX_COMPILER, package_name, script
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.environments.build.steps import GCC_VARIABLES
from ambit_replay.environments.conda.solve import SELF_CONTAINED_FROM
from ambit_replay.environments.request import LockRequest
from ambit_replay.errors import InputError, VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document
from ambit_replay.formats.environment import EnvironmentSpec
from ambit_replay.runtime import DEFAULT_PLATFORM, Runtime
from ambit_replay.sandbox.base import Job, Limits, Mount
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.config_files import validate_settings
from ambit_replay.store.trees.entries import Entry, Tree, file_entry

PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
# Each change to an extension is built again, which takes far longer than its tests do.
COMPILER_VARIABLES = GCC_VARIABLES | dict.fromkeys(("CFLAGS", "CXXFLAGS"), "-O1 -g0 -DNDEBUG")
# A static library needs `ar`, and the header of an old Python includes crypt.h.
_C_TOOLS = [C_COMPILER, CXX_COMPILER, "binutils", "libxcrypt"]
_OTHER_COMPILERS = {"gfortran": "gfortran=13", "cargo": "rust", "rustc": "rust"}
_DEFAULT_BACKEND = "setuptools.build_meta:__legacy__"
_LIMITS = Limits(seconds=1800, memory=8 * 2**30, processes=2048, output=2**20, disk=8 * 2**30)
_MAX_ANSWER_BYTES = 4 * 2**20
_MAX_ROUNDS = 8
# What setuptools says of one of its `setup_requires`, which it cannot fetch here.
_NOT_FETCHED = re.compile(r"suitable distribution for Requirement\.parse\('([\w.<>=!~,*-]{1,100})'\)")
_DESCRIBED = re.compile(r"(.*?)(?:-(\d+)-g[0-9a-f]+)?")
# The files that a back end takes its answer from. Commits that agree on them share one answer.
_READ_BY_BACKEND = re.compile(
    r"(?i)(?!change|news|history)[^/]*(?<!\.md)(?<!\.rst)"
    r"|([^/]+/){1,2}(__init__\.py|[^/]*(about|depend|meta|release|require|version)[^/]*)|requirements/.*"
)
# Any other module may hold the version.
_VERSION_LINE = re.compile(r"(?im)^(?=\w*version).*")
_log = logging.getLogger(__name__)


class _Answer(Document):
    """What `scripts/ask_backend.py` writes. The project's code could have written it too."""

    metadata: str = ""
    entry_points: str = ""
    roots: tuple[str, ...] = ()
    generated: dict[str, str] = {}
    needs_build: bool = False
    compilers: tuple[str, ...] = ()
    build_requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Distribution:
    """What a project's build makes of it. Paths start at the project's folder.

    Attributes:
        headers: Its core metadata, such as `Version` and `Requires-Dist`.
        entry_points: The text of its entry_points.txt.
        roots: The folders that hold its packages, where that is known.
        generated: The text of each small module that the build writes, such as one with the version.
        needs_build: Whether it makes more than those, as a project with an extension module does.
        tools: The compilers that the build needs, as conda-forge packages.
        build_requirements: The pip requirements that the build needs.
        failure: Why the back end gave no answer, if it gave none.
    """

    headers: Message = field(default_factory=Message)
    entry_points: str = ""
    roots: Sequence[str] = ()
    generated: dict[str, str] = field(default_factory=dict)
    needs_build: bool = False
    tools: Sequence[str] = ()
    build_requirements: Sequence[str] = ()
    failure: str = ""

    @property
    def name(self) -> str:
        return package_name(self.headers.get("Name", ""))

    @property
    def version(self) -> str:
        version = self.headers.get("Version", "")
        return version if re.fullmatch(r"[\w.+!-]{1,100}", version, re.ASCII) else "0"


@dataclass
class _Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    distribution: Distribution | None = None


@functools.lru_cache(maxsize=256)
def _shared(_question: str) -> _Shared:
    # In memory only: a project may be private, and the cache may be shared.
    return _Shared()


_sharing = threading.Lock()


def ask_backend(
    event: SourceEvent, folder: str, python: Mapping[str, Any], cutoff: datetime, runtime: Runtime
) -> Distribution:
    """Describe the project in one folder of the base. `python` is an `[environment]` that has one."""
    project = event.before.below(folder)
    if not any(name in project.files for name in PROJECT_FILES):
        return Distribution()
    # The build tools are late enough for the project, and the same for many of its commits.
    date = max(half_year_of(cutoff)[1], SELF_CONTAINED_FROM)
    backend = _Backend(event, folder, python, date, runtime)
    read = [(path, each[1]) for path, each in project.files.items() if _READ_BY_BACKEND.fullmatch(path)]
    modules = (project.text(path) for path in project.files if path.endswith(".py"))
    versions = [line for text in modules for line in _VERSION_LINE.findall(text)]
    question = (backend.question, folder, python, backend.date, read, versions)
    with _sharing:
        shared = _shared(digest_of(ascii(question).encode()))
    with shared.lock:
        distribution = shared.distribution or backend.ask()
        # Any other module could have been made from a neighbour's sources, and so hold a later fix.
        if not distribution.failure and all("version" in path for path in distribution.generated):
            shared.distribution = distribution
        return distribution


def half_year_of(moment: datetime) -> tuple[datetime, datetime]:
    """Return the start and the end of the half of a year that a moment is in."""
    moment = moment.astimezone(UTC)
    january, july, end = (
        datetime(moment.year + later, month, 1, tzinfo=UTC) for later, month in ((0, 1), (0, 7), (1, 1))
    )
    return (january, july) if moment < july else (july, end)


class _Backend:
    def __init__(
        self, event: SourceEvent, folder: str, python: Mapping[str, Any], date: datetime, runtime: Runtime
    ) -> None:
        self._source, self._folder, self._python, self._runtime = event.before, folder, python, runtime
        self.date = date
        pyproject = read_pyproject(event.before.below(folder))
        system = table(pyproject, "build-system")
        described = _DESCRIBED.fullmatch(event.described)
        self.question = {
            "backend": "".join(lines(system.get("build-backend"))) or _DEFAULT_BACKEND,
            "backend_path": lines(system.get("backend-path")),
            "tag": described and described[1],
            "is_past_tag": bool(described and int(described[2] or 0)),
        }
        self._requirements = lines(system.get("requires"))
        if str(self.question["backend"]).startswith("setuptools."):
            self._require(["setuptools", "wheel"])
            # Without it, setuptools ignores that table in silence and gives the version as 0.0.0.
            self._require(["setuptools-scm"] if "setuptools_scm" in table(pyproject, "tool") else [])

    def ask(self) -> Distribution:
        """Ask again with whatever the back end turns out to need, until it answers or needs nothing new."""
        tools: list[str] = []
        for _ in range(_MAX_ROUNDS):
            try:
                answer, log = self._run(tools)
            except (InputError, VerificationError) as error:
                return Distribution(failure=error.message)
            compilers = [_OTHER_COMPILERS[name] for name in answer.compilers if name in _OTHER_COMPILERS]
            compilers += _C_TOOLS if answer.compilers else []
            wanted = sorted({*tools, *compilers})
            if self._require(answer.build_requirements):
                continue
            if answer.metadata:
                return self._distribution(answer, wanted)
            own = module_names(self._source)
            missing = [*_NOT_FETCHED.findall(log)[:1], *missing_packages(log, self.date, own)]
            if not self._require(missing) and wanted == tools:
                break
            tools = wanted
        return Distribution(failure=log.strip().rpartition("\n")[2] or "it gave no metadata")

    def _require(self, requirements: Sequence[str]) -> bool:
        """Add those whose names are new, and return whether there were any."""
        known = set(map(package_name, self._requirements))
        new = [each for each in requirements if package_name(each) not in known]
        self._requirements += new
        return bool(new)

    def _distribution(self, answer: _Answer, tools: Sequence[str]) -> Distribution:
        headers = email.parser.HeaderParser().parsestr(answer.metadata)
        del headers["Description"]
        return Distribution(
            headers=headers,
            entry_points=answer.entry_points,
            roots=[root for root in answer.roots if not root or _is_inside(root)],
            generated={path: text for path, text in answer.generated.items() if _is_inside(path)},
            needs_build=answer.needs_build or bool(tools),
            tools=tools,
            build_requirements=tuple(self._requirements),
        )

    def _run(self, tools: Sequence[str]) -> tuple[_Answer, str]:
        runtime = self._runtime
        found: list[bytes] = []
        asked = {**self._python, "pip": sorted(self._requirements), "tools": tools or None}
        _log.info("Asking %s, with %s", self.question["backend"], asked)
        scratch = runtime.home.new_folder()
        request = LockRequest(
            spec=validate_settings(asked, EnvironmentSpec, "The project's build requirements"),
            platform=DEFAULT_PLATFORM,
            cutoff=self.date,
            for_candidate=False,
            folder=scratch,
            blobs=Blobs(scratch),
            sandbox=runtime.sandbox,
            has_history=True,
        )
        lock = runtime.environments.lock(request)

        def capture(entries: Iterator[Entry]) -> None:
            wanted = (each for each in entries if each.path == b"answer.json")
            found.extend(b"".join(each.chunks) for each in wanted if each.size <= _MAX_ANSWER_BYTES)

        inputs = {b"ask_backend.py": script("ask_backend.py"), b"question.json": json.dumps(self.question)}
        source = Tree(digest_of(ascii(self._source.files).encode()), self._source.folder)
        job = Job(
            runtime.environments.provide(lock, request.blobs),
            ["env", f"--chdir={self._folder or '.'}", "python", "/input/ask_backend.py"],
            _LIMITS,
            [
                Mount("/workspace", source, writable=True),
                Mount("/input", changes=lambda: [file_entry(name, inputs[name].encode()) for name in inputs]),
                Mount("/output", writable=True, capture=capture),
            ],
            {**lock.variables, **COMPILER_VARIABLES, "PIP_NO_INDEX": "1"},
        )
        with runtime.stoppable() as stop:
            outcome = runtime.sandbox().run(dataclasses.replace(job, stop=stop))
        log = outcome.stderr.kept.decode(errors="replace")
        if outcome.limit:
            raise InputError(f"it reached the limit on {outcome.limit}")
        return _Answer.from_bytes(found[0], "Its answer") if found else _Answer(), log


def module_names(project: Snapshot) -> frozenset[str]:
    """Return the names by which a project's own code or tests could be imported."""
    sources = (path.split("/") for path in project.files if path.endswith((".py", ".pyx", ".c")))
    names: set[str] = set()
    for parts in sources:
        # What is inside a package cannot be imported by its own name.
        for depth, name in enumerate(parts):
            names.add(name.partition(".")[0])
            if "/".join([*parts[: depth + 1], "__init__.py"]) in project.files:
                break
    return frozenset(names)


def _is_inside(path: str) -> bool:
    is_plain = path == posixpath.normpath(path) and path.isprintable() and ":" not in path
    return is_plain and not path.startswith(("/", ".."))
