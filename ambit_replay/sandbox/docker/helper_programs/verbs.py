"""Requests to a helper, each on a channel of its own: a verb with arguments, perhaps entries, and a reply."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ambit_replay.errors import AmbitReplayError
from ambit_replay.sandbox.docker.helper_programs.multiplex import Channel, ChannelError, Multiplexer
from ambit_replay.sandbox.docker.helper_programs.transfer import send_entries
from ambit_replay.store.trees.entries import Entry


class Requests:
    """The runner's side. `failure` makes the error for a request that the helper did not fulfil."""

    def __init__(self, channels: Multiplexer, failure: Callable[[str], Exception]) -> None:
        self._channels = channels
        self._failure = failure

    def ask(self, verb: str, entries: Iterable[Entry] | None = None, **arguments: object) -> Any:
        with self.channel(verb, **arguments) as channel:
            if entries is not None:
                send_entries(entries, channel)
            return json.loads(b"".join(iter(channel.receive, b"")) or b"null")

    @contextlib.contextmanager
    def channel(self, verb: str, **arguments: object) -> Iterator[Channel]:
        channel = self._channels.open(json.dumps([verb, arguments]).encode())
        try:
            yield channel
        except ChannelError as error:
            raise self._failure(str(error)) from None
        finally:
            channel.close()


def answer_by_verb(verbs: object, request: bytes, channel: Channel) -> None:
    """Call the method that a request names, and send back its reply as JSON, or why it failed."""
    verb, arguments = json.loads(request)
    cause = f"it could not {verb}"
    try:
        if (reply := getattr(verbs, verb)(channel, **arguments)) is not None:
            channel.send(json.dumps(reply).encode())
        channel.finish()
    except (OSError, AmbitReplayError) as error:
        cause = str(error)
    finally:
        channel.close(cause)
