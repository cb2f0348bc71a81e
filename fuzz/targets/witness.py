"""The messages between a runner and a witness."""

from ambit_replay.errors import VerificationError
from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.plan import Slot
from ambit_replay.formats.tape import Usage
from ambit_replay.witness import protocol
from fuzz.mutation import label_and_content, labelled
from fuzz.target import target

_DIGEST = digest_of(b"")
_ATTEMPT = {"plan": _DIGEST, "slot": Slot(case_id=_DIGEST, candidate=_DIGEST, repeat=1), "attempt": 1}
_FAULT = protocol.Fault(cause="gateway", detail="It restarted.")
_END = protocol.CallEnd(
    number=0,
    outcome="failed",
    status=503,
    text="{}",
    cut=False,
    answer_size=2,
    answering_model="small",
    usage=Usage(input=1, output=1),
    ids=("call-1",),
    attempts=2,
    billable=False,
    usage_added=False,
    overheads=(),
    unavailable=_FAULT,
    fault=_FAULT,
)
_SAMPLES = {
    type(each).__name__: each
    for each in (
        protocol.Greeting(signer=_DIGEST, apis=("openai",)),
        protocol.Refusal(message="No.", remedy="Ask."),
        protocol.StartRequest(**_ATTEMPT, key="a2V5"),
        protocol.ReceiptRequest(**_ATTEMPT, run=_DIGEST, ending="completed"),
        protocol.CallHead(
            start=2,
            id=0,
            salt="0" * 64,
            api="anthropic",
            target="/v1/messages",
            headers={"anthropic-version": "2023-06-01"},
            body=_DIGEST,
        ),
        protocol.Update(waited=0.5, is_waiting=False, events=("data: {}\n\n",), end=_END),
        protocol.LogPage(entries=(_DIGEST,)),
    )
}


@target(lambda: [labelled(name, each.to_bytes()) for name, each in _SAMPLES.items()], VerificationError)
def witness_message(data, folder):
    """What is accepted goes into the witness's log or onto a tape, so it must be writable again."""
    label, content = label_and_content(data)
    model = type(_SAMPLES.get(label, _SAMPLES["Update"]))
    canonical = model.from_bytes(content, "The message").to_bytes()
    assert model.from_bytes(canonical, "The message").to_bytes() == canonical
