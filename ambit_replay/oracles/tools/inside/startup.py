"""Sets up the oracle's own Python, before any file of the machine can be imported."""

import os
import site
import sys

from . import imports, libraries, variables
from .packages import MachinePackages
from .places import COPY, FOLDER, HOME, SETTINGS, SITE, is_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INSTALLERS = ("pip._internal", "venv", "ensurepip", "virtualenv", "tox", "nox")
_QUESTIONS = ("list", "show", "freeze", "check", "inspect")


def _packages() -> "MachinePackages | None":
    """Return the machine's packages, unless this is an environment that is meant to lack them."""
    program = os.path.realpath(sys.executable)
    for prefix, (base, sites) in SETTINGS["pythons"].items():
        is_open = sys.base_prefix in site.PREFIXES and program == base
        if sys.prefix == prefix or (is_open and sys.prefix not in SETTINGS["pythons"]):
            return MachinePackages(sites, os.environ.get("HOME", "/root") + "/.local" + SITE)
    return None


def _add_python_path() -> "list[str]":
    """Do what Python does with `PYTHONPATH`, which the copy was made not to read."""
    value = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    folders = [os.path.abspath(each) for each in value.split(":")] if value else []
    # The guards' folder is there for the machine's Python.
    folders = [each for each in folders if not each.startswith(HOME + "/.local/")]
    sys.path[:0] = folders
    return folders


def _make_environments_private() -> None:
    """Make `python -m venv` write where no process of the candidate's can, and leave a link."""
    import shutil

    for index, word in enumerate(sys.argv[1:], 1):
        path = os.path.normpath(os.path.join(os.environ.get("PWD", os.getcwd()), word))
        if not (word.startswith("-") or sys.argv[index - 1] == "--prompt" or is_tool(path) or word == "."):
            sys.argv[index] = HOME + "/environments" + path
            os.makedirs(sys.argv[index], exist_ok=True)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if os.path.lexists(path):
                (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
            os.symlink(sys.argv[index], path)


class _ToolWatcher:
    """Sees which tool this process is, by the first import of that tool."""

    def __init__(self, packages: "MachinePackages | None") -> None:
        self._packages = packages
        self._seen: set[str] = set()
        # Whether the oracle's command or its shell started this process, and not a test.
        self.is_scripts_child = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        if name in self._seen or name not in (*_INSTALLERS, "pytest", "ctypes"):
            return
        self._seen.add(name)
        tool = name.partition(".")[0]
        if tool == "pytest":
            self._prepare_pytest()
        elif tool == "ctypes":
            libraries.serve_ctypes()
        elif sys.argv[0] in ("-m", "-c") or os.path.basename(sys.argv[0]).startswith((tool, "__")):
            self._prepare_installer(tool, next((each for each in sys.argv[1:] if each[:1] != "-"), ""))

    def _prepare_pytest(self) -> None:
        from . import pytest_settings

        try:
            pytest_settings.install()
        except ModuleNotFoundError as error:
            if error.name != "_pytest":
                raise

    def _prepare_installer(self, name: str, verb: str) -> None:
        if name != "pip" or verb != "config":
            variables.use_tools()
        if name == "venv" and sys.argv[0] == "-m" and self.is_scripts_child:
            _make_environments_private()
        elif name == "pip" and verb in _QUESTIONS and self._packages:
            # These ask about the machine. pip brings its own libraries, so it needs no other folder.
            kept = [each for each in sys.path if not (each.startswith(COPY + "/") and "-packages" in each)]
            sys.path[:] = [*kept, *self._packages.folders]


def _start() -> None:
    sys.path.remove(FOLDER)
    imports.guard_folders()
    libraries.serve_extensions()
    packages = _packages()
    watcher = _ToolWatcher(packages)
    sys.meta_path.insert(0, watcher)
    for folder in SETTINGS["pythons"].get(sys.prefix, ("", ()))[1]:
        if os.path.isdir(COPY + folder):
            site.addsitedir(COPY + folder)
    python_path = _add_python_path()
    if packages:
        imports.add_packages(packages)
    if os.path.isdir(HOME + "/.local" + SITE):
        site.addpackage(HOME + "/.local" + SITE, "ambit-guards.pth", set())
    # The guards may start this process again, so its variables change only now.
    watcher.is_scripts_child = variables.use_machine()
    if watcher.is_scripts_child:
        variables.share_installed()
    # pip sets up each build's environment with such a file.
    for path in (each + "/sitecustomize.py" for each in python_path if is_tool(each)):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                exec(compile(file.read(), path, "exec"), {"__name__": "sitecustomize", "__file__": path})


def start() -> None:
    try:
        _start()
    except Exception:  # noqa: BLE001 - Python would print it and go on, unprotected
        sys.excepthook(*sys.exc_info())
        os._exit(125)
