"""One SWE-bench instance as a case folder."""

import glob
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ambit_replay.authoring.history.changes import TestFiles
from ambit_replay.authoring.history.event import SourceEvent
from ambit_replay.authoring.history.projects.detect import project_setup
from ambit_replay.authoring.history.projects.missing import was_released
from ambit_replay.authoring.history.projects.setup import Setup, package_name
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.authoring.importers import peers
from ambit_replay.authoring.importers.swebench import commands, eval_script
from ambit_replay.authoring.importers.swebench.answers import write_reference
from ambit_replay.authoring.importers.swebench.clones import PatchedFile, Patcher
from ambit_replay.authoring.importers.swebench.optional_packages import optional_packages
from ambit_replay.authoring.importers.swebench.rows import Instance
from ambit_replay.authoring.importers.swebench.trial import try_case
from ambit_replay.cases.base import BaseSpec
from ambit_replay.cases.git.files import checked_out
from ambit_replay.cases.git.repository import GitRepository
from ambit_replay.errors import InputError
from ambit_replay.formats.oracle import Source
from ambit_replay.runtime import Runtime

_SECONDS = 1800
# The image's own repository may hold the future. What was built beside the sources is kept.
_CONTAINERFILE = f"""\
FROM {{image}}
USER 0
ENV PATH=/opt/miniconda3/envs/testbed/bin:$PATH
RUN set -e; cd /; mkdir -p /testbed /workspace /opt/imported; rm -rf /testbed/.git; \\
    mv /testbed {peers.IMAGE_BASE}; ln -s /workspace /testbed
"""
# Some versions of cp exit 1 when -n makes them pass over a file.
_ADD_BUILT_FILES = f"cp -RPn {peers.IMAGE_BASE}/. /workspace || true"


@dataclass(frozen=True)
class SwebenchChoices:
    """The options of a SWE-bench import."""

    exposure: str
    image: str | None
    packages: Sequence[str]
    pip: Sequence[str]
    test_command: str | None
    trial: bool


class SwebenchCaseWriter:
    """Writes the case folder for one SWE-bench instance."""

    def __init__(
        self,
        instance: Instance,
        choices: SwebenchChoices,
        clone: Path,
        scratch: Path,
        folder: Path,
        runtime: Runtime,
    ) -> None:
        self._instance = instance
        self._choices = choices
        self._clone = clone
        self._scratch = scratch
        self._folder = folder
        self._runtime = runtime
        (scratch / "git").mkdir()
        self._patcher = Patcher(clone, instance.base_commit, scratch / "git")
        self._lost: list[str] = []

    def write(self, name: str) -> tuple[str, ...]:
        """Write the folder, and say what did not carry over."""
        instance = self._instance
        if not instance.fail_to_pass:
            raise InputError("`FAIL_TO_PASS` is empty, so doing nothing would pass.")
        peers.write_file(self._folder, "input/task.md", instance.problem_statement)
        self._write_reference()
        patched, deleted = self._write_tests()
        event = self._event()
        setup = self._setup(event, patched)
        oracle = self._oracle(patched, deleted, event.after)
        table = {
            "name": name,
            "class": "synthetic_supplement",
            "exposure": self._choices.exposure,
            "cutoff": event.began,
            "source": event.source.to_json(),
            "base": event.base.model_dump(exclude_defaults=True),
            "environment": {},
            "variables": setup.variables | eval_script.exported_variables(instance),
            "budget": {"seconds": _SECONDS},
            "oracle": oracle | {"command": [*setup.wrapper, *oracle["command"]]},
        }
        self._lost += eval_script.lost_setup(instance)
        if instance.eval_type not in ("", "pass_and_fail"):
            self._lost.append(
                f"`eval_type` is {instance.eval_type}, but here a test that is not reported fails."
            )
        if instance.image_assets:
            self._lost.append("`image_assets` are not fetched.")

        def write_with(chosen: Setup, *notes: str) -> tuple[str, ...]:
            lost = (*notes, *self._lost, *chosen.notices)
            filled = table | {"environment": chosen.environment}
            peers.write_case_file(self._folder, filled, instance.instance_id, lost)
            return lost

        # An image cannot be added to, and without lists there is nothing yet to judge by.
        can_be_tried = setup.cutoff and instance.patch.strip() and not self._choices.test_command
        if not (self._choices.trial and can_be_tried):
            return write_with(setup)
        setup, failure = try_case(self._folder, setup, write_with, self._runtime)
        return write_with(setup, *filter(None, [failure]))

    def _write_reference(self) -> None:
        if not self._instance.patch.strip():
            self._lost.append("It has no `patch`, so the case has no reference control.")
            return
        change = self._patcher.apply(self._instance.patch, "`patch`")
        lacking = write_reference(self._patcher, change, self._folder / "controls" / "reference")
        self._note_gaps("`patch`", change, lacking)

    def _write_tests(self) -> tuple[list[str], list[str]]:
        """Write the files of `test_patch`. Return their paths, and those of the files that it deletes."""
        change = self._patcher.apply(self._instance.test_patch, "`test_patch`")
        lacking = self._patcher.write(self._folder / "oracle" / "workspace", change.written)
        self._note_gaps("`test_patch`", change, lacking)
        deleted = sorted(set(change.paths) - set(change.written))
        return list(map(os.fsdecode, change.written)), list(map(os.fsdecode, deleted))

    def _note_gaps(self, what: str, change: PatchedFile, without_lfs_object: Sequence[bytes]) -> None:
        if change.stubs:
            self._lost.append(f"{what} has no content for the binary {', '.join(change.stubs)}.")
        if names := ", ".join(map(os.fsdecode, without_lfs_object)):
            self._lost.append(
                f"{what} keeps {names} in Git LFS, and the clone has no copy. Run `git lfs fetch --all`."
            )

    def _event(self) -> SourceEvent:
        """Describe the instance as an event from which to work out its environment.

        Both of its sides are the base with the later tests, so nothing of the fix shapes the case.
        """
        instance, patcher = self._instance, self._patcher
        patcher.write_all(self._scratch / "tree")
        cutoff = max(instance.created_at or patcher.committed, patcher.committed)
        cutoff = cutoff.astimezone(UTC)
        is_dated = cutoff == instance.created_at
        with GitRepository(self._clone) as repository:
            described = repository.describe(patcher.commit)
            # A build may need a submodule's files, which are those that the commit itself does not list.
            has_submodules = (self._scratch / "tree/.gitmodules").exists()
            files = checked_out(repository, patcher.commit) if has_submodules else ()
            tree = Snapshot.of((each.entry for each in files if each.item is None), self._scratch / "tree")
        return SourceEvent(
            title=instance.instance_id,
            before=tree,
            after=tree,
            base=BaseSpec(git=str(self._clone), commit=patcher.commit),
            source=Source(
                event=f"{instance.instance_id}, in {instance.repo}",
                evidence="The data set's `created_at`." if is_dated else "The base's commit date.",
                evidence_class="other" if is_dated else "commit-date",
            ),
            began=cutoff,
            ended=cutoff,
            described=described or instance.version,
        )

    def _setup(self, event: SourceEvent, patched: Sequence[str]) -> Setup:
        instance, choices = self._instance, self._choices
        image = choices.image or ("" if choices.packages or choices.pip else instance.image)
        if image:
            image = image.replace("{instance_id}", instance.instance_id.lower())
            recipe = _CONTAINERFILE.format(image=peers.one_word(image, "an image"))
            peers.write_file(self._folder, "environment/Containerfile", recipe)
            self._lost.append("Of the image's /testbed, only files that the base commit lacks are kept.")
            prepare = ["sh", "-c", _ADD_BUILT_FILES]
            environment: dict[str, Any] = {"containerfile": "environment/Containerfile", "prepare": prepare}
            return Setup(environment)
        selected = commands.named_files(instance, event.after.files) or patched
        setup = project_setup(
            event,
            TestFiles.of(event, ()),
            selected,
            event.began,
            self._runtime,
            packages=choices.packages,
            pip=choices.pip,
        )
        if setup.has("python") and not self._runtime.options.offline:
            wanted = optional_packages(instance.fail_to_pass, selected, event.after)
            lacking = [name for name in wanted if not setup.has(name) and name not in setup.own_modules]
            setup.add("pip", [name for name in lacking if was_released(name, event.began, as_wheel=True)])
            _free_undated(setup, event.began)
        if setup.search_path:
            setup.variables["PATH"] = setup.search_path
        setup.write_input(self._folder / "input")
        self._lost.append("The environment is not SWE-bench's: it is made from the project's own metadata.")
        return setup

    def _oracle(self, patched: Sequence[str], deleted: Sequence[str], tree: Snapshot) -> dict[str, Any]:
        instance, files = self._instance, self._folder / "oracle"
        protected = ["/" + glob.escape(path) for path in commands.named_files(instance, tree.files)]
        oracle = {"kind": "tests", "seconds": _SECONDS, "protected": protected}
        if self._choices.test_command:
            self._lost.append("The row's lists of tests are not used: they are derived from the gold patch.")
            if deleted:
                self._lost.append(f"`test_patch` deletes {', '.join(deleted)}, and the case does not.")
            return oracle | {"command": ["bash", "-c", self._choices.test_command]}
        runner, loss = commands.choose_runner(instance, patched, tree)
        protected += ["/" + glob.escape(path) for path in runner.files]
        self._lost += [loss] if loss else []
        fixed = list(dict.fromkeys(instance.fail_to_pass))
        # A pass-to-pass list may hold a piece of pytest's progress line, which was taken for a test.
        kept = [
            test for test in dict.fromkeys(instance.pass_to_pass) if not re.fullmatch(r"\[\s*\d*%?\]?", test)
        ]
        if len(kept) < len(set(instance.pass_to_pass)):
            self._lost.append("`PASS_TO_PASS` lists a piece of a log, such as [100%], which is left out.")
        lists = {"fail_to_pass": fixed, "pass_to_pass": [test for test in kept if test not in fixed]}
        settings = {**lists, "deleted": deleted, "observed": runner.observed}
        peers.write_file(files, "tests.json", json.dumps(settings, indent=1))
        for name in ("grade.py", *runner.scripts):
            peers.write_file(files, name, peers.script(__package__, name))
        return oracle | {"command": ["python", "-I", "/oracle/grade.py", *runner.command], **lists}


def _free_undated(setup: Setup, cutoff: datetime) -> None:
    """Free from the cutoff each requirement whose early releases have left the index."""
    required = setup.environment.get("pip", ())
    if late := [each for each in required if not was_released(package_name(each), cutoff)]:
        setup.environment["pip"] = [each for each in required if each not in late]
        setup.add("pip_tools", late)
        setup.notices.append(
            f"The index has no {', '.join(late)} as old as the cutoff, so a later one is used."
        )
