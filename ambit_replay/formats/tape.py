"""A run's model calls: the tape that holds them, what they used, and how a replay matched them.

`ModelUse`, `Interruption` and `Tape` hold no prompt or answer, and may be published. A tape's lines and
a `TapeMatch` quote the case, and are as secret as it is.
"""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from ambit_replay.formats.digests import Salt
from ambit_replay.formats.document import Blob, Count, Document

MODEL_NAME_PATTERN = r"^[A-Za-z0-9_./:@+ -]{1,128}$"
TIER_PATTERN = r"^[a-z0-9_-]{1,32}$"
MAX_MODEL_NAMES = 16
MAX_SENDINGS = 2048

ModelApi = Literal["openai", "anthropic", "gemini"]
ModelName = Annotated[str, StringConstraints(pattern=MODEL_NAME_PATTERN)]
# In the currency of the operator's prices.
Cost = Annotated[float, Field(ge=0)]
# "timeout" is the limit on seconds, and "limit" any other of the sandbox's.
RunEnding = Literal["exited", "timeout", "limit", "stopped"]

CandidateCause = Literal["model_calls", "model_tokens", "model_cost", "tape_size"]
InfrastructureCause = Literal[
    "bad_key",
    "bad_address",
    "unknown_model",
    "quota",
    "rate_limit",
    "outage",
    "stall",
    "max_cost",
    "unknown_cost",
    "gateway",
]
Cause = CandidateCause | InfrastructureCause

_CANDIDATE_CAUSES: dict[Cause, str] = {
    "model_calls": "The candidate spent its budget of model calls.",
    "model_tokens": "The candidate spent its budget of tokens.",
    "model_cost": "The candidate spent its budget for the model's cost.",
    "tape_size": "The candidate's calls filled the tape.",
}
_INFRASTRUCTURE_CAUSES: dict[Cause, str] = {
    "bad_key": "The provider refused the operator's key.",
    "bad_address": "The provider has no such endpoint.",
    "unknown_model": "The provider does not offer that model to the operator.",
    "quota": "The operator's quota with the provider is exhausted.",
    "rate_limit": "The provider's rate limit did not lift.",
    "outage": "The provider could not be reached, or did not give a whole answer.",
    "stall": "The provider fell silent.",
    "max_cost": "The plan reached its maximum cost.",
    "unknown_cost": "Cost is limited, and the cost of a call cannot be known.",
    "gateway": "The gateway itself failed.",
}


class ModelBudget(Document):
    """What one run may use. None is no limit."""

    model_calls: Count | None = None
    model_tokens: Count | None = None
    model_cost: Cost | None = None


class ModelUse(Document):
    """What a run's model calls used in total.

    `calls` went to the provider and `refused` did not. A total is None if any part of it is unknown.
    """

    calls: Count
    refused: Count = 0
    requested_models: Annotated[tuple[ModelName, ...], Field(max_length=MAX_MODEL_NAMES)] = ()
    answering_models: Annotated[tuple[ModelName, ...], Field(max_length=MAX_MODEL_NAMES)] = ()
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost: Cost | None = None
    # What counted against the run's budget, with the worst case for each unknown part.
    charged: Cost | None = None


class Interruption(Document):
    """Why the gateway ended a run. It decides the run's state even if the candidate then exited."""

    cause: Cause

    @property
    def fault(self) -> Literal["candidate", "infrastructure"]:
        return "candidate" if self.cause in _CANDIDATE_CAUSES else "infrastructure"

    @property
    def explanation(self) -> str:
        return (_CANDIDATE_CAUSES | _INFRASTRUCTURE_CAUSES)[self.cause]


class Tape(Document):
    """`blob` is JSON Lines in zstd, `size` bytes unpacked: a `TapeStart`, each `Call`, a `TapeEnd`."""

    blob: Blob
    size: Count


class Recording(Document):
    """A run's tape, and what its calls used."""

    tape: Tape
    use: ModelUse
    interruption: Interruption | None = None


class TapeStart(Document):
    """The first line of a tape."""

    version: Literal[1] = 1
    # Makes the tape's digest a salted commitment.
    salt: Salt
    apis: tuple[ModelApi, ...]


class Usage(Document):
    """The provider's count for one call. `input` includes what was read from or written to a cache."""

    input: Count
    output: Count
    cache_read: Count = 0
    cache_write: Count = 0
    # The part of `cache_write` that is kept for an hour, at a higher price.
    cache_write_1h: Count = 0
    # The service tier that answered, unless it was the standard one.
    tier: Annotated[str, StringConstraints(pattern=TIER_PATTERN)] | None = None
    # What a router says that it charged.
    billed: Cost | None = None


class Call(Document):
    """One request and its response. Calls are numbered from 1 in the order in which they ended."""

    number: Count
    # This many calls had ended when it began, so it overlapped those between.
    after: Count
    # In milliseconds since the recording began.
    began: Count = 0
    milliseconds: Count
    method: str
    target: str
    headers: dict[str, str] = Field(default_factory=dict)
    request: str
    # rejected: by the provider, for a fault in the request. refused: by the gateway, and never sent.
    # failed: through the provider's fault. unfinished: the run ended first.
    outcome: Literal["answered", "rejected", "refused", "failed", "unfinished"]
    status: Annotated[int, Field(ge=200, le=599)] | None = None
    streamed: bool = False
    response: str = ""
    # The gateway asked for the stream's usage, and kept that event from the candidate.
    usage_hidden: bool = False
    # The stream was broken off after `response`.
    cut: bool = False
    # The candidate hung up having been sent this many events, or nothing of a plain response.
    hung_up_after: Count | None = None
    # The gateway was ending the run, and sent no more than this many events, or nothing of a plain response.
    held_after: Count | None = None
    # Only in tapes from 0.1.0: when a stream's last events were sent, and how many the candidate then had.
    sendings: Annotated[tuple[tuple[Count, Count], ...], Field(max_length=MAX_SENDINGS)] | None = None
    attempts: Count = 0
    # The part of `milliseconds` that went in queues and retries.
    waited: Count = 0
    requested_model: ModelName | None = None
    answering_model: ModelName | None = None
    usage: Usage | None = None
    # This includes the gateway's own retries and checks, which do not count against the run's budgets.
    cost: Cost | None = None
    # What counted against the budgets, which is an estimate where `usage` is unknown.
    charged_tokens: Count = 0
    charged_cost: Cost | None = None

    @property
    def was_sent_whole(self) -> bool:
        return self.outcome != "unfinished" and self.held_after is None and self.hung_up_after is None


class TapeEnd(Document):
    """The last line of a tape."""

    calls: Count
    ending: RunEnding
    interruption: Interruption | None = None
    # When the gateway ended the run, or it timed out with a call open, on the clock of `Call.began`.
    stopped: Count | None = None

    @property
    def was_cut_short(self) -> bool:
        """Whether the run was ended from outside, so that its tape stops early."""
        return self.ending == "timeout" or self.interruption is not None


class Difference(Document):
    """One way in which a replay differed from the tape. `call` is where it first appeared.

    The `kind` is "unexplained" for a taped line that the replay never produced, and "extra" for a line of the
    replay that the tape lacks. Any other kind is noise.
    """

    call: Count
    kind: str
    place: str
    recorded: str
    replayed: str


class Divergence(Document):
    """Where a replay left the taped conversation, and so could not finish.

    changed: it asked something else in place of `call`. extra: it needed a call after the tape's last.
    unused: it ended before `call`.
    """

    reason: Literal["changed", "extra", "unused"]
    call: Count
    # Version 1 only. The lines that differ are now among the match's `differences`.
    diff: str | None = None


class TapeMatch(Document):
    """How a replay's requests compared with the tape's.

    inexact: they differ only in noise. drifted: the tape has `unexplained_lines`. diverged: see `divergence`.
    """

    match: Literal["exact", "inexact", "drifted", "diverged"]
    served: Count
    inexact_calls: Count = 0
    unused_calls: Count = 0
    # Requests that got an error, since the tape has no answer to them.
    untaped_calls: Count = 0
    unexplained_lines: Count = 0
    differences: tuple[Difference, ...] = ()
    differences_left_out: Count = 0
    divergence: Divergence | None = None
    # The replay got as far as the recorded run, which then timed out. Only the tape says that it did.
    attested_timeout: bool = False


class Playback(Document):
    """The outcome of answering a run's calls from a tape.

    `use` is that of the calls served. `interruption` is the tape's, if the replay got that far.
    """

    tape: Tape
    use: ModelUse
    interruption: Interruption | None = None
    report: TapeMatch
