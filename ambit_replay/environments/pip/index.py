"""Finding files on the Python package index."""

import os
from typing import TYPE_CHECKING

from ambit_replay.environments.downloads import (
    MAX_DOWNLOAD_BYTES,
    NETWORK_REMEDY,
    TIMEOUT_SECONDS,
    Download,
    failure_of,
    new_session,
)
from ambit_replay.errors import MachineError
from ambit_replay.formats.environment import IndexFile

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage
    from requests import Session

MIRROR_VARIABLE = "AMBIT_REPLAY_PYPI_MIRROR"


def mirror() -> str | None:
    """Return the address of the user's mirror of the Python index, if they have set one."""
    return os.environ.get(MIRROR_VARIABLE) or None


def project_files(name: str) -> "list[DistributionPackage]":
    """Every file of a project. There is none if the index does not know the name."""
    with new_session() as session:
        return _listed_files(name, session)


def _listed_files(name: str, session: "Session") -> "list[DistributionPackage]":
    import pypi_simple
    import requests

    index = pypi_simple.PyPISimple(
        mirror() or pypi_simple.PYPI_SIMPLE_ENDPOINT,
        session=session,
        accept=pypi_simple.ACCEPT_JSON_PREFERRED,
    )
    try:
        return index.get_project_page(name, timeout=TIMEOUT_SECONDS).packages
    except pypi_simple.NoSuchProjectError:
        return []
    except requests.RequestException as error:
        cause = failure_of(error)
    except (ValueError, pypi_simple.UnsupportedRepoVersionError):
        cause = "its answer is not a list of files"
    raise MachineError(f"The Python package index cannot be asked about {name}: {cause}.", NETWORK_REMEDY)


def wanted_file(file: IndexFile, max_bytes: int = MAX_DOWNLOAD_BYTES) -> Download:
    """Describe the download of a file on the Python index."""

    def address(session: "Session") -> str:
        for listed in _listed_files(file.name, session):
            if listed.filename == file.filename:
                return listed.url
        raise MachineError(
            f"The Python package index does not have {file.filename}.",
            f"Use a kit that holds it, or set {MIRROR_VARIABLE} to an index that does.",
        )

    return Download(file.filename, file.sha256, address, max_bytes)
