"""What a kind of service implements. Register one under the entry point group `ambit_replay.services`."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ambit_replay.formats.document import Document
from ambit_replay.formats.services import Phase, Service

if TYPE_CHECKING:
    from aiohttp import web

    from ambit_replay.services.run_state import RunState

S = TypeVar("S", bound=Document)


class NoArguments(Document):
    """The settings of a service, or the data of an action, that takes none."""


class NoAnswerError(Exception):
    """The request gets no answer: its connection is closed."""


class ScriptedFailureError(Exception):
    """The request is answered with an HTTP error, whether or not it took effect."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class SimulatedService(ABC, Generic[S]):
    """The base class of a service that a case can offer to its candidate.

    One instance lasts through all the phases of one run. It is created on the runner's thread, and then used
    only on the gateway's event loop. It must not use the real clock or random numbers, or replays differ.
    """

    settings_model: ClassVar[type[Document]] = NoArguments
    """The model of the `settings` table in `case.toml`."""
    operations: ClassVar[Sequence[str]] = ()
    """The names that it passes to `handling`. A case can put cues on them."""
    actions: ClassVar[Mapping[str, type[Document]]] = {}
    """The actions that a cue can ask for, each with the model of its `with` table."""

    def __init__(self, name: str, settings: S, run_state: RunState) -> None:
        self.name = name
        self.settings = settings
        self.run_state = run_state

    @classmethod
    def check(cls, settings: S, services: Sequence[Service], phases: Sequence[Phase]) -> None:
        """Raise `ValueError`, when the case is read, if the settings do not fit the rest of the case."""

    @abstractmethod
    def routes(self) -> Iterable[web.AbstractRouteDef]:
        """Return the service's HTTP routes. This is called at the start of each phase."""

    def variables(self, address: str) -> Mapping[str, str]:
        """Return the candidate's variables. The service's name, in capitals, is put before each.

        Args:
            address: The URL at which the candidate reaches the service.
        """
        return {"URL": address}

    async def act(self, action: str, data: Any) -> None:
        """Carry out one of `actions`.

        Args:
            action: The action's name.
            data: An instance of the action's model.
        """
        raise NotImplementedError(action)

    def handling(self, operation: str, **data: Any) -> contextlib.AbstractAsyncContextManager[dict[str, Any]]:
        """Journal a request, and fire its cues before and after the block. The block adds its effects.

        Args:
            operation: The operation's name, as cues and the journal give it.
            **data: What the journal records about the request.
        """
        return self.run_state.handling(self.name, operation, data)
