"""What installing a project would give it, made from the base's metadata and without a build."""

import posixpath
import re
import shlex

from ambit_replay.authoring.history.metadata import Metadata
from ambit_replay.authoring.history.snapshot import Snapshot
from ambit_replay.store.trees.entries import Kind

# In the case's input, where the candidate and the oracle both see it and neither can change it.
INSTALLED = "installed"
_UNKNOWN_VERSION = "0.0.0"
_SCRIPT = """\
#!/usr/bin/env python
import sys
import {module}

sys.exit({module}.{function}())
"""


def import_roots(project: Snapshot, metadata: Metadata) -> list[str]:
    """The folders that hold the project's packages. Its top is the empty path."""
    declared = [posixpath.normpath(root) for root in metadata.package_roots]
    usual = [name for name in ("src", "lib") if f"{name}/__init__.py" not in project.files]
    holding_code = {path.partition("/")[0] for path in project.files if path.endswith(".py")}
    roots = [root for root in declared if project.kind(root) is Kind.FOLDER and ":" not in root]
    return list(dict.fromkeys(roots)) or [name for name in usual if name in holding_code][:1] or [""]


def distribution_files(project: Snapshot, metadata: Metadata) -> dict[str, str]:
    """What `importlib.metadata` reads, unless the project ships it, as many source releases do."""
    roots = import_roots(project, metadata)
    shipped = (path for path in project.files if path.endswith(".egg-info"))
    if not metadata.name or any(posixpath.dirname(path) in roots for path in shipped):
        return {}
    version = metadata.version or _UNKNOWN_VERSION
    folder = f"{metadata.name.replace('-', '_')}-{version}.dist-info"
    sections = [
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
        for group, points in metadata.entry_points.items()
        if points
    ]
    return {
        f"{folder}/METADATA": f"Metadata-Version: 2.1\nName: {metadata.name}\nVersion: {version}\n",
        f"{folder}/entry_points.txt": "\n".join(sections),
    }


def script_files(metadata: Metadata) -> dict[str, str]:
    return {
        f"bin/{name}": _SCRIPT.format(module=found[1], function=found[2])
        for name, target in metadata.entry_points["console_scripts"].items()
        if re.fullmatch(r"\w[\w.+-]*", name) and (found := re.match(r"([\w.]+)\s*:\s*([\w.]+)", target))
    }


def version_file_command(metadata: Metadata, project: str) -> list[str]:
    """Writes the module that a build would write from the tags, which a base does not have."""
    text = f'__version__ = version = "{_UNKNOWN_VERSION}"; __version_tuple__ = version_tuple = (0, 0, 0)'
    path = posixpath.join(project, metadata.version_file)
    return ["bash", "-c", f"echo {shlex.quote(text)} > {shlex.quote(path)}"]
