"""One taped call from the host, such as a judge makes."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from ambit_replay.formats.tape import ModelApi, ModelBudget, Playback, Recording, Tape
from ambit_replay.gateway.dialects.messages import response_turns
from ambit_replay.gateway.dialects.requests import USUAL_DIALECTS, simple_request
from ambit_replay.gateway.routes import route_of
from ambit_replay.gateway.server import Gateway
from ambit_replay.gateway.session import Session
from ambit_replay.store.blobs import Blobs

_BUDGET = ModelBudget(model_calls=1)
# A stranger's tape can say that the call was never answered, and replay would then wait for ever.
_REPLAY_SECONDS = 60
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Question:
    """One prompt for one model."""

    api: ModelApi
    model: str
    system: str
    prompt: str
    max_tokens: int = 4096
    # Reasoning models refuse any but their default.
    temperature: float | None = None


def ask(
    gateway: Gateway,
    question: Question,
    blobs: Blobs,
    stop: threading.Event | None = None,
    *,
    role: str = "judge",
) -> tuple[str | None, Recording]:
    """Ask a model, and tape the call.

    The text is None if it gave none. The recording says whether the provider was at fault.
    """
    target, body = _request(question)
    with (
        ThreadPoolExecutor(1) as pool,
        gateway.record(
            [question.api], _BUDGET, blobs, threading.Event(), caller=f"The {role} {question.model}"
        ) as session,
    ):
        text = pool.submit(_text, session, target, body, None)
        while wait([text], _POLL_SECONDS).not_done:
            if stop and stop.is_set():
                return None, session.finish("stopped")
        return text.result(), session.finish("exited")


def ask_again(gateway: Gateway, question: Question, tape: Tape, blobs: Blobs) -> tuple[str | None, Playback]:
    """Answer a question from a tape. The text is None if there is none or the tape holds another question."""
    target, body = _request(question)
    with gateway.replay([question.api], _BUDGET, tape, blobs, threading.Event()) as session:
        return _text(session, target, body, _REPLAY_SECONDS), session.finish("exited")


def _request(question: Question) -> tuple[str, dict[str, Any]]:
    dialect = USUAL_DIALECTS[question.api]
    return simple_request(
        dialect, question.model, question.prompt, question.max_tokens, question.system, question.temperature
    )


def _text(session: Session[Any], target: str, body: dict[str, Any], timeout: float | None) -> str | None:
    try:
        status, response = session.post(target, body, timeout)
    except (OSError, http.client.HTTPException):
        return None
    route = route_of(target)
    turns = response_turns(route.dialect, response, streamed=False) if route and status == 200 else []
    return (turns[0].text or None) if turns else None
