"""What one command works with: its options, home, keys and runtime."""

import contextlib
import functools
from typing import TYPE_CHECKING, Self

from ambit_replay.cases.store import CaseStore
from ambit_replay.errors import InputError, MachineError
from ambit_replay.options import Options
from ambit_replay.store.files import SharedFolder
from ambit_replay.store.home import Home
from ambit_replay.trust.keyring import Keyring

if TYPE_CHECKING:
    from ambit_replay.runtime import Runtime


class CommandContext:
    """Opens a command's parts, and closes them all when it is left.

    Only a command's entry point holds one. It passes on just the parts that a function needs.
    """

    def __init__(self, options: Options | None = None) -> None:
        self.options = options = options or Options()
        if options.jobs is not None and options.jobs < 1:
            raise InputError("The number of jobs must be at least 1.")
        self.say = options.say
        self.home = Home(options.home_folder())
        self.keyring = Keyring(options, self.home)
        self._resources = contextlib.ExitStack()
        self._in_use: list[SharedFolder] = []

    @functools.cached_property
    def runtime(self) -> "Runtime":
        """The environments and sandboxes. A command that only verifies never imports them."""
        from ambit_replay.runtime import Runtime

        return self._resources.enter_context(contextlib.closing(Runtime(self.options, self.home)))

    def case_store(self) -> CaseStore:
        """Return the home's store of cases, and create the home if there is none."""
        return CaseStore.of(self.home, self.keyring.policy().roots)

    def __enter__(self) -> Self:
        for folder in (self.home.path / "store", self.options.cache_folder()):
            if folder.is_dir():
                self._in_use.append(self._resources.enter_context(SharedFolder(folder)))
        self._resources.callback(self.home.close)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._resources.close()
        if isinstance(error, OSError):
            raise MachineError.from_os_error(error) from error

    def exclude_others(self) -> None:
        """Lock the home's store and the cache against other commands, so that things can be removed."""
        for folder in self._in_use:
            folder.take_alone()
