"""Asks a Python project's build back end what the project is, by having it build a wheel.

It runs in a sandbox with no network, on Python 3.6 or later, in a copy of the project that is thrown away.
The question is in /input/question.json, and the answer goes to /output/answer.json.
"""

import collections
import glob
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import traceback
import zipfile
from typing import Any

COMPILERS = ("cc", "gcc", "c++", "g++", "gfortran", "cargo", "rustc")
COMPILER_CALLS = "/tmp/compiler-calls"
C_SOURCE = re.compile(r"(?!.*(bench|doc|example|test)).*\.(c|cc|cpp|pyx)")
MAX_GENERATED_BYTES = 50_000


class NotFound:
    """The last of the import system's finders, which notes each module that no other has found."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.names.add(name)


def call_hook(question: Any, name: str, *arguments: str) -> Any:
    """Return what a hook returns, or None if it fails. Back ends expect a new process for each."""
    sys.stdout.flush()
    if os.fork() == 0:
        # An old project may look here to tell whether it is being built.
        sys.modules["__main__"].__file__ = os.path.abspath("setup.py")
        not_found = NotFound()
        sys.meta_path.append(not_found)
        try:
            sys.path[:0] = map(os.path.abspath, question["backend_path"])
            module, _, attributes = question["backend"].partition(":")
            target: Any = importlib.import_module(module)
            for attribute in filter(None, [*attributes.split("."), name]):
                target = getattr(target, attribute)
            result = target(*arguments)
            with open("/tmp/result.json", "w") as file:
                json.dump(result, file)
            os._exit(0)
        except BaseException as error:  # noqa: BLE001
            # A project may put a missing module in words of its own.
            words = re.findall(r"\w+", str(error).lower())
            sys.stderr.writelines(
                f"No module named {each}\n" for each in not_found.names if each.lower() in words
            )
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)
    return None if os.wait()[1] else json.loads(read("/tmp/result.json"))


def read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def make_repository(tag: str, is_past_tag: bool) -> None:
    """Give tools that ask git for a version the base's nearest tag, and no files."""
    commit = ["commit", "--quiet", "--allow-empty", "--message=."]
    steps = [["init", "--quiet"], commit]
    steps += [["tag", "--annotate", "--message=.", "--", tag]] if tag else []
    steps += [commit] if is_past_tag else []
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
    for step in steps:
        subprocess.call(["git", *step], cwd="/workspace", env=dict(os.environ, **dates))


def watch_compilers() -> None:
    """Stand in for each missing compiler, to learn whether the build wants it. Some builds hide that."""
    os.mkdir("/tmp/compilers")
    for name in COMPILERS:
        if not shutil.which(name):
            with open("/tmp/compilers/" + name, "w") as file:
                file.write(f'#!/bin/sh\necho "{name} $*" >> {COMPILER_CALLS}\nexit 1\n')
            os.chmod(file.name, 0o755)
    os.environ["PATH"] += ":/tmp/compilers"


def files_below(top: str) -> "set[str]":
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
    return {path[len(top) + 1 :] for path in paths}


def import_roots(modules: "set[str]", sources: "set[str]") -> "dict[str, str]":
    """Return the folder of the source tree that holds each top-level package or module of the wheel."""
    votes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for source in sources:
        names = source.split("/")
        for depth in range(len(names)):
            if "/".join(names[depth:]) in modules:
                votes[names[depth]]["/".join(names[:depth])] += 1
    return {
        top: max(sorted(found), key=lambda root: (found[root], -len(root))) for top, found in votes.items()
    }


def describe_wheel(folder: str, sources: "set[str]") -> "dict[str, Any]":
    built = files_below(folder)
    modules = {path for path in built if path.endswith(".py")}
    roots = import_roots(modules, sources)
    generated = {}
    for path in sorted(modules):
        top = path.partition("/")[0]
        place = os.path.join(roots.get(top, min(roots.values(), default="")), path)
        if place not in sources and (top in roots or top == path):
            generated[place] = read(os.path.join(folder, path))
    is_small = len(json.dumps(generated)) <= MAX_GENERATED_BYTES
    return {
        "roots": sorted(set(roots.values())),
        "generated": generated if is_small else {},
        "needs_build": not is_small or any(path.endswith(".so") for path in built),
    }


def build(question: Any, sources: "set[str]") -> "dict[str, Any]":
    """Build a wheel, or else only its metadata, and leave that in /tmp/built."""
    watch_compilers()
    os.mkdir("/tmp/wheel")
    wheel = call_hook(question, "build_wheel", "/tmp/wheel")
    calls = [line for line in read(COMPILER_CALLS).splitlines() if " -c " in line or not wheel]
    answer: dict[str, Any] = {"compilers": sorted({line.partition(" ")[0] for line in calls})}
    if wheel:
        with zipfile.ZipFile(os.path.join("/tmp/wheel", wheel)) as archive:
            archive.extractall("/tmp/built")
        answer.update(describe_wheel("/tmp/built", sources))
    else:
        # A build may have stopped before it came to a compiler, as one that downloads a library does.
        if any(map(C_SOURCE.fullmatch, sources)):
            answer["compilers"].append("gcc")
        answer["build_requirements"] = call_hook(question, "get_requires_for_build_wheel") or []
        call_hook(question, "prepare_metadata_for_build_wheel", "/tmp/built")
    return answer


def ask(question: Any) -> "dict[str, Any]":
    sources = files_below(".")
    if "PKG-INFO" not in sources:
        make_repository(question["tag"], question["is_past_tag"])
    os.mkdir("/tmp/built")
    # With a real compiler the wheel may take minutes, and the case has to build it anyway.
    is_known = shutil.which("gcc") and call_hook(question, "prepare_metadata_for_build_wheel", "/tmp/built")
    answer = {} if is_known else build(question, sources)
    for folder in glob.glob("/tmp/built/*.dist-info"):
        answer["metadata"] = re.split(r"\r?\n\r?\n", read(folder + "/METADATA"))[0]
        answer["entry_points"] = read(folder + "/entry_points.txt")
    return answer


if __name__ == "__main__":
    answer = ask(json.loads(read("/input/question.json")))
    with open("/output/answer.json", "w") as file:
        json.dump(answer, file)
