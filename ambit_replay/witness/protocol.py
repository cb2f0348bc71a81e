"""The messages between a runner and a witness, and their limits.

Every request is a POST of two frames, a head and a body. The witness reads the body only once the head has
proved who sent it. A frame is its length in four bytes, and then that many bytes.

    /v1/runner   The head is a signed `WitnessRequest`, and its action says what the body is:
                 hello     nothing           gives a `Greeting`
                 register  the signed plan   gives nothing
                 start     `StartRequest`    gives `Started`
                 receipt   `ReceiptRequest`  gives the signed `Receipt`
                 close     the plan's digest gives the signed `Closing`
    /v1/call     The head is a `CallHead`, and the body is the candidate's request. Gives frames of `Update`.
    /v1/stop     The head is a `StopHead`. Ends the attempt's open calls, and gives `Stopped`.

The last two are signed with a key that the runner made for that one start. So the code that runs a candidate
holds no key of the runner's, and a Ray worker needs no account with the witness.

`GET /v1/log?after=SIZE` is open to anyone, and gives a `LogPage`.
"""

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, StringConstraints

from ambit_replay.errors import InputError
from ambit_replay.formats.digests import Digest, Salt
from ambit_replay.formats.document import Count, Document
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.states import Ending
from ambit_replay.formats.tape import Cause, ModelApi, ModelName, Usage

if TYPE_CHECKING:
    import aiohttp

RUNNER_PATH, CALL_PATH, STOP_PATH, LOG_PATH = "/v1/runner", "/v1/call", "/v1/stop", "/v1/log"
SIGNATURE_HEADER = "Ambit-Signature"
# A keyless runner's head holds a certificate and a log entry.
MAX_HEAD_BYTES = 256 * 2**10
LOG_PAGE_ENTRIES = 10_000
# While a call is open, the witness sends an update at least this often.
UPDATE_SECONDS = 1


@dataclass(frozen=True)
class Ticket:
    """What lets one start of one attempt make calls. `key` is the text of its private key."""

    url: str
    start: int
    key: str = field(repr=False)


class Refusal(Document):
    message: str
    remedy: str


class Greeting(Document):
    signer: str
    apis: tuple[ModelApi, ...]


class AttemptName(Document):
    plan: Digest
    slot: Slot
    attempt: Annotated[Count, Field(ge=1)]


class StartRequest(AttemptName):
    # The public key that will sign this start's calls.
    key: Annotated[str, Field(max_length=256)]


class Started(Document):
    # The start's place in the log.
    start: Count


class ReceiptRequest(AttemptName):
    run: Digest
    ending: Ending


class StopHead(Document):
    start: Count


class Stopped(Document):
    # How many calls the receipt will commit to.
    calls: Count


class CallHead(Document):
    """The signed start of a request for one model call.

    A witness serves each `id` once. It uses `salt` and does not keep it.
    """

    start: Count
    id: Count
    salt: Salt
    api: ModelApi
    target: str
    headers: dict[
        Literal["anthropic-beta", "anthropic-version"], Annotated[str, StringConstraints(pattern=r"^[ -~]*$")]
    ]
    body: Digest


class Fault(Document):
    cause: Cause
    detail: str


class CallEnd(Document):
    """How a call ended, as `UpstreamCall` and `UpstreamRequest` tell it."""

    # Its place in the commitment, or None if it never reached a provider.
    number: Count | None
    outcome: Literal["answered", "rejected", "refused", "failed", "unfinished"]
    status: Annotated[int, Field(ge=200, le=599)] | None
    text: str
    cut: bool
    answer_size: Count
    answering_model: ModelName | None
    usage: Usage | None
    ids: tuple[str, ...]
    attempts: Count
    billable: bool
    usage_added: bool
    overheads: tuple[Usage | None, ...]
    unavailable: Fault | None
    fault: Fault | None


class Update(Document):
    """News of an open call. The last has `end`, and the events that were held back until it was logged."""

    # The seconds that the call has spent in queues and retries, and whether it is still there.
    waited: float
    is_waiting: bool
    trouble: Cause | None = None
    streamed: bool = False
    events: tuple[str, ...] = ()
    end: CallEnd | None = None


class LogPage(Document):
    """The digests of some entries of the log, in order."""

    entries: Annotated[tuple[Digest, ...], Field(max_length=LOG_PAGE_ENTRIES)]


def frame(data: bytes) -> bytes:
    """Put a message's length in front of it."""
    return len(data).to_bytes(4) + data


async def read_frame(stream: "aiohttp.StreamReader", limit: int) -> bytes:
    """Read one frame. Raises `InputError` if it is too long, and `ConnectionError` if it is cut short."""
    try:
        size = int.from_bytes(await stream.readexactly(4))
        if size > limit:
            raise InputError(f"A message is larger than the limit of {limit} bytes.")
        return await stream.readexactly(size)
    except asyncio.IncompleteReadError:
        raise ConnectionResetError("The message was cut short.") from None
