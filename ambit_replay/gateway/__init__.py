"""A candidate's only way to the world: model routes, tapes and simulated services."""

from ambit_replay.gateway.accounts import Halt
from ambit_replay.gateway.conversation import Step, read_conversation
from ambit_replay.gateway.core import Gateway
from ambit_replay.gateway.pacing import Pacing
from ambit_replay.gateway.prices import Prices
from ambit_replay.gateway.questions import Question, ask, ask_again
from ambit_replay.gateway.sessions import Session
from ambit_replay.gateway.tapes import check_tape, read_calls
from ambit_replay.gateway.turns import ToolCall, Turn

__all__ = [
    "Gateway",
    "Halt",
    "Pacing",
    "Prices",
    "Question",
    "Session",
    "Step",
    "ToolCall",
    "Turn",
    "ask",
    "ask_again",
    "check_tape",
    "read_calls",
    "read_conversation",
]
