"""A tape as a conversation that a person can read. All text is raw: escape it for wherever it is shown."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ambit_replay.formats.tape import Tape, Usage
from ambit_replay.gateway.dialects.conversation import read_conversation
from ambit_replay.gateway.dialects.json_access import encodable, loose_json
from ambit_replay.gateway.dialects.messages import ToolCall, Turn
from ambit_replay.store.blobs import Blobs

MAX_TRANSCRIPT_CHARACTERS = 64 * 2**20
_LEAST_CALL_CHARACTERS = 1000


@dataclass(frozen=True)
class ModelCall:
    """One model call in a transcript.

    `prompt` leaves out the `repeated` turns that earlier calls have shown.
    """

    number: int
    target: str
    outcome: str
    milliseconds: int
    requested_model: str | None
    answering_model: str | None
    usage: Usage | None
    cost: float | None
    repeated: int
    prompt: tuple[Turn, ...]
    answer: tuple[Turn, ...]
    error: str


@dataclass(frozen=True)
class Transcript:
    """A run's model calls, as a conversation.

    `left_out` counts the calls past the limit on its size.
    """

    calls: tuple[ModelCall, ...]
    left_out: int = 0


def read_transcript(tape: Tape, blobs: Blobs, longest_text: int | None = None) -> Transcript:
    """Read a tape as a transcript.

    A text of over `longest_text` characters loses its middle.
    """
    calls: list[ModelCall] = []
    room, left_out = MAX_TRANSCRIPT_CHARACTERS, 0
    for step in read_conversation(tape, blobs):
        prompt, answer = (
            tuple(_readable(turn, longest_text) for turn in turns) for turns in (step.prompt, step.answer)
        )
        room -= _LEAST_CALL_CHARACTERS + len(repr((prompt, answer, step.error)))
        if room < 0:
            left_out += 1
            continue
        call = step.call
        calls.append(
            ModelCall(
                number=call.number,
                target=call.target,
                outcome=call.outcome,
                milliseconds=call.milliseconds,
                requested_model=call.requested_model,
                answering_model=call.answering_model,
                usage=call.usage,
                cost=call.cost,
                repeated=step.repeated,
                prompt=prompt,
                answer=answer,
                error=step.error,
            )
        )
    return Transcript(tuple(calls), left_out)


def turn_parts(turn: Turn) -> Iterator[tuple[str, str]]:
    """A turn as labelled blocks of text."""
    if turn.reasoning:
        yield "reasoning", turn.reasoning
    if turn.text or not (turn.tool_calls or turn.reasoning):
        yield turn.role, turn.text
    for call in turn.tool_calls:
        yield f"calls {call.name}", call.arguments


def shortened(text: str, longest: int | None) -> str:
    if longest is None or len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[len(text) - half :]}"


def _readable(turn: Turn, longest: int | None) -> Turn:
    return replace(
        turn,
        text=shortened(_unfolded(turn.text) if turn.role == "tool" else turn.text, longest),
        reasoning=shortened(turn.reasoning, longest),
        tool_calls=tuple(
            ToolCall(call.id, call.name, shortened(_unfolded(call.arguments), longest))
            for call in turn.tool_calls
        ),
    )


def _unfolded(text: str) -> str:
    """Make text that is wrapped in JSON readable.

    Commands and their output often come as JSON, in which many lines read as one.
    """
    members = loose_json(text) if text.lstrip().startswith("{") else None
    if not members or not all(isinstance(value, str | int | float) for value in members.values()):
        return text
    lines = (
        f"{name}:\n{value}" if "\n" in str(value) else f"{name}: {value}" for name, value in members.items()
    )
    return encodable("\n".join(lines))
