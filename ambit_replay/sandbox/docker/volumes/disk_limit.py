"""Enforces the disk limit by measuring a job's folders, since no storage driver can be relied on to.

A deleted file that is still open is in no folder. So when the engine's disk has filled by more than the job
has left, an inspector container joins the job's process namespace for a moment and sizes such files.
"""

import contextlib
from collections.abc import Callable

from ambit_replay.errors import MachineError
from ambit_replay.sandbox.docker.engine import Engine
from ambit_replay.sandbox.docker.helper import Helper, helper_settings
from ambit_replay.sandbox.docker.helper_programs.multiplex import ChannelError
from ambit_replay.sandbox.docker.helper_programs.volume_server import Measurement
from ambit_replay.sandbox.docker.volumes.job_folders import JobFolders
from ambit_replay.sandbox.loader import HELPER_PROGRAMS

# Other work fills the same disk, and a small limit should not bring an inspector for each of its files.
_LEAST_SUSPECT_BYTES = 64 * 2**20
_MODULES = (f"{HELPER_PROGRAMS}.multiplex", f"{HELPER_PROGRAMS}.deleted_files")


class DiskMeter:
    """Measures how much a job has written.

    Counts from `given`, which is what the folders held before the job started.
    """

    def __init__(
        self,
        engine: Engine,
        helper_image: Callable[[], str],
        folders: JobFolders,
        given: Measurement,
        limit: int,
    ) -> None:
        self._engine = engine
        self._helper_image = helper_image
        self._folders = folders
        self.ceiling = given["used"] + limit
        self._free_elsewhere = given["free"] + given["used"]
        self._unnamed = 0

    def is_over(self, container: str) -> bool:
        found = self._folders.measure(self.ceiling)
        room = self.ceiling - found["used"]
        if room < 0:
            return True
        free_elsewhere = found["free"] + found["used"]
        if self._free_elsewhere - free_elsewhere > max(room - self._unnamed, _LEAST_SUSPECT_BYTES):
            self._free_elsewhere = free_elsewhere
            self._unnamed = self._unnamed_bytes(container)
            # The folders are measured afresh, since a file that was in them may now be one of these.
            return self._folders.measure(self.ceiling)["used"] + self._unnamed > self.ceiling
        self._free_elsewhere = max(self._free_elsewhere, free_elsewhere)
        return False

    def _unnamed_bytes(self, container: str) -> int:
        # As root it can be neither signalled nor read by the job.
        settings = helper_settings(self._helper_image(), (), user="0:0")
        settings["HostConfig"] |= {
            "PidMode": f"container:{container}",
            "CapAdd": ["DAC_OVERRIDE", "SYS_PTRACE"],
        }
        try:
            with contextlib.closing(Helper(self._engine, "inspector", settings, _MODULES)) as helper:
                return int(helper.channels.open(" ".join(self._folders.targets_on_disk).encode()).receive())
        except (MachineError, ChannelError):
            # The job's end takes the inspector with it.
            return 0
