"""Server-sent events, as every dialect streams them."""

import re
from typing import Any

from ambit_replay.gateway.dialects.json_access import loose_json, member

DONE = "[DONE]"
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class EventSplitter:
    """Turns chunks, wherever they break, into whole events with their bytes unchanged."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(0, len(self.rest) - 3)
        self.rest += chunk
        ends = [found.end() for found in _EVENT_END.finditer(self.rest, searched)]
        events = [bytes(self.rest[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self.rest[: ends[-1] if ends else 0]
        return events


def split_events(stream: str) -> list[bytes]:
    """Split a whole stream into its events."""
    splitter = EventSplitter()
    events = splitter.feed(stream.encode())
    return [*events, bytes(splitter.rest)] if splitter.rest else events


def event_data(event: bytes) -> Any:
    """The event's JSON, `DONE`, or None for a comment or anything unreadable."""
    data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
    return DONE if data == DONE.encode() else loose_json(data)


def is_usage_only(data: Any) -> bool:
    """Say whether this is a chat stream's usage chunk, which breaks clients that expect a choice in each."""
    return member(data, "choices") == [] and member(data, "usage") is not None
