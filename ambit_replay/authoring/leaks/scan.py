"""The scan of a case's base, input and environment. What may be innocent is a note, and not a problem."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ambit_replay.authoring.check_report import Problem
from ambit_replay.authoring.leaks import releases
from ambit_replay.authoring.leaks.files import INSIDE, FileReader, ScannedFile
from ambit_replay.authoring.leaks.repositories import holdings_of
from ambit_replay.authoring.leaks.spoilers import (
    LEAST_BYTES,
    MAX_TEXT_BYTES,
    SMALL_BYTES,
    TEST_FOLDERS,
    Spoiler,
    Spoilers,
    lines_of,
)
from ambit_replay.authoring.leaks.working_folder import WorkingFolder
from ambit_replay.cases.definition import Draft
from ambit_replay.oracles.answer import Answer
from ambit_replay.oracles.workspace.patterns import Patterns
from ambit_replay.runtime import Runtime
from ambit_replay.store.trees.entries import Tree, entry_below, path_below

MAX_LISTED = 20
_LEAST_QUOTED_BYTES = 60
_CACHE = re.compile(r".*?/(?:__pycache__|\.(?:pytest|mypy|ruff)_cache|\.hypothesis)(?=/)")
_GIT_OBJECT = re.compile(r"(.*)/objects/(?:([0-9a-f]{2})/([0-9a-f]{38,62})|pack/[^/]+\.idx)")
_REMEDY = "Remove it. If the candidate is meant to have it, add its path to `oracle.visible`."
# How `prepare` makes the base from a folder of the image, as in a SWE-bench case that has an image.
_COPIED_TO_BASE = re.compile(r"\bcp (?:-\w+ )*/(\S+/)\. /workspace\b")

# Given some git objects by the place of their repository, says which the task is to recover from there.
Recovered = Callable[[Mapping[str, Collection[str]]], Collection[str]]


def scan_for_leaks(
    draft: Draft,
    trees: Mapping[str, Tree],
    answers: Mapping[str, Answer | None],
    recovered: Recovered,
    runtime: Runtime,
) -> tuple[list[Problem], list[str]]:
    """Scan a case for leaks, and return the problems and the notes.

    `trees` has /workspace, /input and the root. `answers` has the answers of the valid controls.
    """
    base = WorkingFolder.of(draft.definition.environment.working_folder, trees)
    scan = _Scan(draft, base, task_text(trees["/input"]), answers, runtime)
    for mount, tree in {base.place: base.tree, **trees}.items():
        scan.search(tree, mount.rstrip("/"))
    scan.report_repositories(recovered)
    leaks, notes = list(scan.leaks.values()), list(scan.notes)
    if len(leaks) > MAX_LISTED:
        leaks[MAX_LISTED:] = [f"There are {len(leaks) - MAX_LISTED} more leaks."]
    if len(notes) > MAX_LISTED:
        notes[MAX_LISTED:] = [f"The leak scan has {len(notes) - MAX_LISTED} more notes."]
    return [Problem("leak", "leak scan", message, _REMEDY) for message in leaks], notes


def task_text(input_tree: Tree) -> bytes:
    """Return the text of a case's task, or nothing if it is missing or too long."""
    task = entry_below(input_tree.folder, b"task.md")
    return b"".join(task.chunks) if task and task.size <= MAX_TEXT_BYTES else b""


class _Scan:
    def __init__(
        self,
        draft: Draft,
        base: WorkingFolder,
        task: bytes,
        answers: Mapping[str, Answer | None],
        runtime: Runtime,
    ) -> None:
        self.leaks: dict[str, str] = {}
        self.notes: dict[str, None] = {}
        self._case = draft.folder.file
        self._runtime = runtime
        self._base = base
        self._task = task
        copied = _COPIED_TO_BASE.search(" ".join(self._case.environment.prepare or ()))
        self._source_of_base = copied[1].encode() if copied else b""
        # What the candidate may read as a plain file, and so may read in a repository too.
        self._given: set[Spoiler] = set()
        # The objects that would give the case away, by the place of their repository.
        self._objects: dict[str, list[str]] = defaultdict(list)
        self._later_commits: dict[str, str] = {}
        self._spoilers = spoilers = Spoilers(draft.folder, base, answers)
        self._projects = releases.projects_in(base.tree.folder, draft.provenance.release)
        # Patterns that start with /workspace are taken as relative to it, so the root gets a name.
        self._visible = Patterns(
            f"/root{each}" if each[0] == "/" else each for each in _visible_places(draft, base.place)
        )
        self._modules: dict[str, list[Spoiler]] = defaultdict(list)
        for spoiler in spoilers.all:
            if spoiler.name.endswith(".py") and spoiler.kind != "product":
                self._modules[spoiler.name.removesuffix(".py")].append(spoiler)
        self._edits = [
            each
            for each in spoilers.all
            if each.kind in ("fix", "test") and sum(map(len, each.added)) >= LEAST_BYTES
        ]

    def search(self, tree: Tree, mount: str) -> None:
        reader, repositories, caches = FileReader(), set(), []
        files = reader.files(
            tree,
            mount,
            by_content=bool(mount),
            skip=lambda path: not mount and self._is_source_of_base(tree, path),
        )
        for file in files:
            if file.size in self._spoilers.sizes and (spoiler := self._spoilers.find(file.read())):
                self._copy(file.place, spoiler)
            elif file.name.endswith((".pyc", ".pyo")):
                self._compiled(file, tree, mount)
            elif git_object := _GIT_OBJECT.fullmatch(file.place):
                if INSIDE in file.place:
                    self._archived_object(file, git_object)
                else:
                    repositories.add(git_object[1])
            elif mount and file.size <= MAX_TEXT_BYTES:
                self._text(file)
            if file.name in releases.METADATA_FILES and self._projects:
                self._metadata(file, is_installed=not mount)
            if mount and (cache := _CACHE.match(file.place)):
                caches.append(cache[0])
        for place in sorted(repositories):
            folder = path_below(tree.folder, place.removeprefix(mount).lstrip("/").encode())
            self._repository(place, folder, is_own=bool(mount))
        if caches:
            self._note(
                caches[0], f"is a cache, one of {len(set(caches))} in {mount}. Caches can give things away."
            )
        if reader.unread:
            first, *others = reader.unread
            more = f", nor could {len(others)} more" if others else ""
            self._note(first, f"could not be searched to its end{more}.")

    def report_repositories(self, recovered: Recovered) -> None:
        """Report what the repositories hold. It is a leak, unless recovering it is the task."""
        by_id = self._spoilers.by_id
        held = {
            place: [name for name in names if by_id[name] not in self._given]
            for place, names in self._objects.items()
            if not self._is_visible(place)
        }
        wanted = recovered(held) if any(held.values()) else ()
        for place, names in held.items():
            for name in names:
                if name in wanted:
                    self._note(place, f"holds {by_id[name].title}, and the task is to recover it from there.")
                else:
                    self._leak(place, f"holds {by_id[name].title}, as the object {name}.")
        report = self._leak if self._case.case_class == "core" else self._note
        for place, commit in self._later_commits.items():
            report(place, f"holds commits that come after its HEAD or the cutoff, such as {commit}.")

    def _is_source_of_base(self, root: Tree, path: bytes) -> bool:
        """Say whether a file of the root is in the base or was copied there, and so is judged already."""
        if self._base.in_root:
            return path.startswith(self._base.in_root + b"/")
        inner = path.removeprefix(self._source_of_base)
        twin = entry_below(self._base.tree.folder, inner) if inner != path else None
        if twin is None or not twin.kind.has_content:
            return False
        return filecmp.cmp(
            path_below(root.folder, path), path_below(self._base.tree.folder, inner), shallow=False
        )

    def _copy(self, place: str, spoiler: Spoiler) -> None:
        in_base = place.startswith(f"{self._base.place}/") and INSIDE not in place
        if place == "/input/stdin" or (
            in_base and spoiler.kind != "oracle" and self._spoilers.is_removed(place)
        ):
            return
        # Projects move and copy their own tests, and small files repeat.
        is_test = spoiler.kind == "test" or TEST_FOLDERS.match(spoiler.path.encode())
        is_small = spoiler.kind == "addition" and spoiler.size < SMALL_BYTES
        innocent = spoiler.kind == "product" or (
            in_base and (is_small or (is_test and TEST_FOLDERS.match(place.encode())))
        )
        innocent = innocent or self._is_named_input(place, spoiler)
        if in_base and (innocent or self._is_visible(place)):
            self._given.add(spoiler)
        (self._note if innocent else self._leak)(place, f"is a copy of {spoiler.title}.")

    def _is_named_input(self, place: str, spoiler: Spoiler) -> bool:
        """Say whether a file is one that the task hands over by name, and of which the tests keep a copy.

        On a machine the candidate can change any file, so such copies are how tests know the original.
        """
        name = re.escape(place.rpartition("/")[2].encode(errors="backslashreplace"))
        return (
            self._case.scope == "machine"
            and spoiler.kind == "oracle"
            and not self._spoilers.is_written(spoiler)
            and bool(re.search(rb"(?<![\w.-])%s(?![\w-]|\.\w)" % name, self._task))
        )

    def _compiled(self, file: ScannedFile, tree: Tree, mount: str) -> None:
        module = file.name.partition(".")[0]
        for spoiler in self._modules.get(module, ()):
            # Bytecode records the size of its source. With no source beside it, it came from elsewhere.
            header = file.read()[:16]
            same_size = header[4:8] == bytes(4) and int.from_bytes(header[12:], "little") == spoiler.size
            folder = file.place.removeprefix(f"{mount}/").removesuffix(file.name).removesuffix("__pycache__/")
            source = entry_below(tree.folder, f"{folder}{module}.py".encode())
            is_orphan = source is None and bool(mount) and INSIDE not in file.place
            if is_orphan or (same_size and (mount or source is None)):
                self._leak(file.place, f"is compiled from {spoiler.title}.")
        # Under any name, it still records the path of its source.
        for spoiler in self._spoilers.all if mount else ():
            if spoiler.kind in ("oracle", "test", "control") and spoiler.title.encode() in file.read():
                self._leak(file.place, f"is compiled from {spoiler.title}.")

    def _text(self, file: ScannedFile) -> None:
        content = file.read()
        if "/.pytest_cache/" in file.place:
            for spoiler in self._edits:
                names = re.findall(rb"(?m)^(?:async )?def (test\w+)", b"\n".join(spoiler.added))
                if any(re.search(rb"::%s\b" % name, content) for name in names):
                    self._leak(file.place, f"names a test of {spoiler.title}.")
        is_patch = b"\n@@ " in content
        if not (is_patch or file.place.startswith("/input/")):
            return
        lines = lines_of(content)
        patched = {line[1:].strip() for line in lines if line.startswith(b"+")} if is_patch else set()
        for spoiler in self._edits:
            if spoiler.added <= patched:
                self._leak(file.place, f"holds a patch that gives {spoiler.title}.")
            elif spoiler.added <= lines and sum(map(len, spoiler.added)) >= _LEAST_QUOTED_BYTES:
                self._note(file.place, f"quotes every new line of {spoiler.title}.")

    def _metadata(self, file: ScannedFile, *, is_installed: bool) -> None:
        release = (
            releases.release_in(file.name, file.read()) if file.size <= releases.MAX_METADATA_BYTES else None
        )
        if release is None or (release.language, release.name) not in self._projects:
            return
        own, copy = (
            self._projects[release.language, release.name],
            f"{release.name} {release.version or ''}".strip(),
        )
        if own and release.version and release.version > own and not self._is_the_bases_own(file.place):
            self._leak(file.place, f"belongs to {copy}, a later release than the base's {own}.")
        elif is_installed and release.version != own:
            self._note(file.place, f"belongs to {copy}. Make sure that the tests use the workspace's code.")

    def _is_the_bases_own(self, place: str) -> bool:
        """Say whether a metadata file belongs to the base itself.

        A project's own files may disagree on its version, and its tests' samples may state any.
        """
        inner = place.removeprefix(f"{self._base.place}/")
        return inner != place and (
            bool(re.fullmatch(r"((src|lib)/)?([^/!]+\.egg-info/)?[^/]+", inner))
            or TEST_FOLDERS.match(inner.encode())
        )

    def _archived_object(self, file: ScannedFile, git_object: re.Match[str]) -> None:
        by_id, repository = self._spoilers.by_id, git_object[1]
        if git_object[2]:
            names = [git_object[2] + git_object[3]]
        else:
            names = [name for name in by_id if bytes.fromhex(name) in file.read()]
        for spoiler in filter(None, map(by_id.get, names)):
            if spoiler.kind != "product":
                self._leak(repository, f"holds {spoiler.title} among its git objects.")

    def _repository(self, place: str, folder: Path, *, is_own: bool) -> None:
        by_id = self._spoilers.by_id
        try:
            with self._runtime.home.temporary_folder() as scratch:
                holdings = holdings_of(folder, by_id, self._case.cutoff, scratch)
        except ValueError as error:
            report = self._leak if place == f"{self._base.place}/.git" else self._note
            report(place, f"could not be searched: {error}.")
            return
        for name in sorted(holdings.found):
            spoiler = by_id[name]
            if name in holdings.past and spoiler.kind not in ("oracle", "control"):
                self._note(place, f"had {spoiler.title} before the cutoff, so the answer restores it.")
            elif spoiler.kind != "product" or is_own:
                self._objects[place].append(name)
        if holdings.later and is_own:
            self._later_commits[place] = holdings.later[0]

    def _leak(self, place: str, finding: str) -> None:
        if not self._is_visible(place):
            self.leaks.setdefault(place, f"The candidate can read {place}, which {finding}")

    def _note(self, place: str, finding: str) -> None:
        if not self._is_visible(place):
            self.notes[f"{place} {finding}"] = None

    def _is_visible(self, place: str) -> bool:
        return self._visible.match(f"root{place.replace(INSIDE, '/')}".encode())


def _visible_places(draft: Draft, base: str) -> list[str]:
    """Return the paths in `oracle.visible` as absolute ones.

    A path that does not start at the root starts at the working folder.
    """
    places = draft.folder.oracle.rules.visible or ()
    return [f"{base}/{each}" if "/" in each.rstrip("/") and each[0] != "/" else each for each in places]
