"""Finds, in what a failed run printed, the modules and programs that it lacked, and adds them to a setup."""

import copy
import functools
import re
import sys
from collections.abc import Collection, Iterator
from datetime import datetime

from ambit_replay.authoring.history.projects.setup import C_COMPILER, CXX_COMPILER, Setup, package_name
from ambit_replay.environments.pip.index import project_files
from ambit_replay.errors import InputError
from ambit_replay.runtime import DEFAULT_PLATFORM, Runtime

# Of each kind, for one run. The tests choose what is printed, and each name costs a request.
_MAX_NAMES = 20
_MISSING_MODULE = re.compile(r"""(?:No module named|could not import) ['"]?([A-Za-z_]\w{0,99})""")
_MISSING_PROGRAM = re.compile(
    r"(?m): ([a-z][\w+-]{0,49}): (?:command )?not found$"
    r"|env: .([a-z][\w+-]{0,49}).: No such file"
    r"|(?:linker|program|command) [`']([a-z][\w+-]{0,49})[`'] (?:not found|failed: No such file)"
    r"|spawn(?:Sync)? ([a-z][\w+-]{0,49}) ENOENT"
)
# Python says the same of a missing file, so this counts only beside a sign of `subprocess`.
_NOT_STARTED = re.compile(r"No such file or directory: '([a-z][\w+-]{0,49})'")
_MISSING_NODE_PACKAGE = re.compile(r"Cannot find (?:module|package) '((?:@[\w.-]+/)?[\w.-]+)")
# Modules that other versions of Python have. Packages of these names are not what was meant.
_IN_OTHER_PYTHONS = re.compile(
    r"_.*|annotationlib|asynchat|asyncore|cgi|compression|cPickle|c?StringIO|distutils|httplib|imp|telnetlib"
    r"|urllib2|urlparse"
)
_PACKAGE_OF_MODULE = {
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "crypto": "pycryptodome",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "dotenv": "python-dotenv",
    "git": "gitpython",
    "google": "protobuf",
    "jwt": "pyjwt",
    "openssl": "pyopenssl",
    "pil": "pillow",
    "pkg-resources": "setuptools",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tlz": "toolz",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
_PACKAGE_OF_PROGRAM = {
    "c++": CXX_COMPILER,
    "cargo": "rust",
    "cc": C_COMPILER,
    "dot": "graphviz",
    "g++": CXX_COMPILER,
    "gcc": C_COMPILER,
    "gpg": "gnupg",
    "hg": "mercurial",
    "msgfmt": "gettext",
    "node": "nodejs",
    "rg": "ripgrep",
    "rustc": "rust",
    "sqlite3": "sqlite",
    "ssh": "openssh",
    "xgettext": "gettext",
}
_MISSING_PLUGIN_PART = re.compile(
    r"fixture '(\w+)' not found|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
    r"|Unknown config option: (\w+)|unrecognized arguments: --([\w-]+)|(async) def function"
)
# For the rest, a plug-in's name must start the name of the fixture, mark or option.
_PLUGIN_OF_PART = {
    "async": "pytest-asyncio",
    "event": "pytest-asyncio",
    "freezer": "pytest-freezer",
    "fs": "pyfakefs",
    "httpbin": "pytest-httpbin",
    "mocker": "pytest-mock",
    "requests": "requests-mock",
    "snapshot": "syrupy",
}
_WELL_KNOWN_PLUGINS = ("asyncio", "benchmark", "httpserver", "subtests", "timeout")
# A repository holds its translations as text, and leaves it to a script or a release to compile them.
_MISSING_TRANSLATION = re.compile(r"\.mo\b|No translation file found")
_COMPILE_TRANSLATIONS = """\
find /workspace -name '*.po' -exec bash -c 'for po; do msgfmt -o "${po%.po}.mo" "$po"; done' bash {} +"""
_WITH_TRANSLATIONS = ["bash", "-c", f'{_COMPILE_TRANSLATIONS}; exec "$@"', "bash"]


def with_missing(setup: Setup, output: str, runtime: Runtime) -> Setup | None:
    """Return a setup that also has what `output` says is missing, or None if nothing can be added.

    Each addition is one more of its notices.
    """
    if runtime.options.offline or setup.cutoff is None:
        return None
    fuller = copy.deepcopy(setup)

    def add(key: str, requirement: str) -> None:
        if not fuller.has(package_name(requirement)):
            fuller.add(key, [requirement])
            fuller.notices.append(f"Added {requirement} to `{key}`, because it was missing.")

    if setup.has("python"):
        for name in missing_packages(output, setup.cutoff, setup.own_modules, setup.declared):
            add("pip", name)
        for name in _missing_plugins(output, setup.cutoff, setup.declared):
            add("pip", name)
    for program in _missing_programs(output):
        requirement = _PACKAGE_OF_PROGRAM.get(program, program)
        is_own = program in setup.own_modules or f"bin/{program}" in setup.installed
        if not is_own and not fuller.has(package_name(requirement)) and _is_tool(requirement, runtime):
            add("tools", requirement)
    if _MISSING_TRANSLATION.search(output) and _WITH_TRANSLATIONS[2] not in setup.wrapper:
        add("tools", "gettext")
        fuller.wrapper = [*_WITH_TRANSLATIONS, *setup.wrapper]
        fuller.command = setup.command and [*_WITH_TRANSLATIONS, *setup.command]
    wanted = sorted(setup.declared.intersection(_MISSING_NODE_PACKAGE.findall(output)))
    if wanted and setup.node_install and setup.environment.get("prepare") != setup.node_install:
        fuller.environment["prepare"] = setup.node_install
        fuller.notices.append(f"Added the project's devDependencies, because {wanted[0]} was missing.")
    return None if (fuller.environment, fuller.wrapper) == (setup.environment, setup.wrapper) else fuller


def missing_packages(
    output: str, cutoff: datetime, own_modules: Collection[str], declared: Collection[str] = ()
) -> list[str]:
    """Return the packages on the Python index that should supply the modules that `output` misses."""
    modules = [each for each in dict.fromkeys(_MISSING_MODULE.findall(output)) if each not in own_modules]
    names = (package_of(module, declared) for module in modules[:_MAX_NAMES])
    return [name for name in names if name and was_released(name, cutoff)]


def package_of(module: str, declared: Collection[str]) -> str | None:
    """Return the package that a top-level module most likely comes from, or None if it comes with Python."""
    name = package_name(module)
    if module in sys.stdlib_module_names or _IN_OTHER_PYTHONS.fullmatch(module):
        return None
    if name in _PACKAGE_OF_MODULE:
        return _PACKAGE_OF_MODULE[name]
    forms = (name, f"python-{name}", f"py{name}", f"{name}-binary", f"{name}-python", f"{name}-py")
    return next((form for form in forms if form in declared), name)


def was_released(name: str, cutoff: datetime, *, as_wheel: bool = False) -> bool:
    """Whether the Python index had a file of a package by the cutoff."""
    return any(uploaded <= cutoff and (is_wheel or not as_wheel) for uploaded, is_wheel in _uploads(name))


@functools.lru_cache(maxsize=256)
def _uploads(name: str) -> list[tuple[datetime, bool]]:
    """Return when each file of a package was uploaded, and whether it is a wheel for Linux."""
    return [
        (file.upload_time, bool(re.search(r"(-any|linux.*)\.whl$", file.filename)))
        for file in (project_files(name) if re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", name) else ())
        if file.upload_time
    ]


def _missing_plugins(output: str, cutoff: datetime, declared: Collection[str]) -> Iterator[str]:
    parts = dict.fromkeys(re.split("[_-]", "".join(each))[0] for each in _MISSING_PLUGIN_PART.findall(output))
    for part in list(parts)[:_MAX_NAMES]:
        is_named = f"pytest-{part}" in declared or part in _WELL_KNOWN_PLUGINS
        if (name := f"pytest-{part}" if is_named else _PLUGIN_OF_PART.get(part)) and was_released(
            name, cutoff
        ):
            yield name


def _missing_programs(output: str) -> list[str]:
    names = ["".join(found) for found in _MISSING_PROGRAM.findall(output)]
    names += _NOT_STARTED.findall(output) if "_execute_child" in output else []
    return list(dict.fromkeys(names))[:_MAX_NAMES]


def _is_tool(requirement: str, runtime: Runtime) -> bool:
    try:
        return bool(runtime.environments.solver.solve([requirement], DEFAULT_PLATFORM, None))
    except InputError:
        return False
