"""A base state that `[base]` takes from outside the case's folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from ambit_replay.errors import MachineError
from ambit_replay.formats.document import Document
from ambit_replay.formats.environment import SourceRelease
from ambit_replay.store.trees import Entry
from ambit_replay.workbench import Workbench


def _one_release(text: str) -> str:
    name, separator, version = (part.strip() for part in text.partition("=="))
    if not (name and separator and version):
        raise ValueError('name one release, such as "semver==3.0.2"')
    return f"{name}=={version}"


class BaseSpec(Document):
    pypi: Annotated[str, AfterValidator(_one_release)]
    git: str | None = None
    history: bool = True


class BasePin(Document):
    """What `[base]` asked for, and exactly what that was when the case was locked."""

    spec: BaseSpec
    release: SourceRelease | None = None
    commit: str | None = None


def pin_base(spec: BaseSpec, case_folder: Path, bench: Workbench) -> BasePin:
    from ambit_replay.environments.releases import find_source_release

    if bench.options.offline:
        raise MachineError(
            f"{spec.pypi} cannot be looked up offline.", "Repeat the command without --offline."
        )
    name, _, version = spec.pypi.partition("==")
    return BasePin(spec=spec, release=find_source_release(name, version))


def base_entries(pin: BasePin, case_folder: Path, bench: Workbench) -> Iterator[Entry]:
    from ambit_replay.environments.releases import unpack_source_release

    assert pin.release is not None
    return unpack_source_release(pin.release, bench.options.cache_folder(), offline=bench.options.offline)
