"""An Action Effect offline consumer: one request a line in, one response a line out."""

import base64
import hashlib
import json
import os
import sys

from stages import BASIS_MEMBERS, PROFILE, SPEC_VERSION, check
from strict_json import MAX_DOCUMENT_BYTES, RejectedError, canonical, parse

V1, V1_1 = "offline-consumer-v1", "offline-consumer-v1.1"
MAX_FRAME_BYTES = 2**21
REQUEST_MEMBERS = {
    "hello": {"id", "op"},
    "check": {"id", "op", "document_b64"},
    "canonicalize": {"id", "op", "document_b64"},
}


def configure(arguments):
    """The contract and the basis."""
    options = dict(zip(arguments[::2], arguments[1::2], strict=True))
    contract = options.get("--contract", V1)
    if 2 * len(options) != len(arguments) or options.keys() - {"--basis", "--contract"}:
        raise ValueError("an unknown or repeated option")
    if contract not in (V1, V1_1):
        raise ValueError("an unknown contract")
    path = options.get("--basis", os.path.join(os.path.dirname(__file__), "default-basis.json"))
    with open(path, "rb") as file:
        basis = parse(file.read(MAX_DOCUMENT_BYTES + 1))
    if not (isinstance(basis, dict) and all(isinstance(basis.get(name), dict) for name in BASIS_MEMBERS)):
        raise ValueError("an incomplete basis")
    return contract, basis


def frames(stream):
    """Each frame, or None for one that is too long. No more than one frame's worth is ever held."""
    while line := stream.readline(MAX_FRAME_BYTES + 1):
        frame = line.removesuffix(b"\n")
        if len(frame) <= MAX_FRAME_BYTES:
            yield frame
            continue
        while line and not line.endswith(b"\n"):
            line = stream.readline(MAX_FRAME_BYTES)
        yield None


def read_request(frame):
    if frame is None:
        raise RejectedError("evaluation_failure", "limit_exceeded")
    try:
        request = parse(frame, MAX_FRAME_BYTES)
        identifier, encoded = request["id"], request.get("document_b64", "")
        document = base64.b64decode(encoded)
        if (
            request.keys() == REQUEST_MEMBERS[request["op"]]
            and isinstance(identifier, str)
            and 1 <= len(identifier) <= 128
            and base64.b64encode(document).decode() == encoded
        ):
            return identifier, request["op"], document
    except (RejectedError, KeyError, TypeError, ValueError):
        pass
    raise RejectedError("invalid_input", "transport")


def perform(operation, document, contract, basis):
    if operation == "check":
        return "accepted_partial", "declared_partial", check(parse(document), basis)
    if operation == "canonicalize":
        data = canonical(parse(document))
        found = {"canonical_b64": base64.b64encode(data).decode(), "sha256": hashlib.sha256(data).hexdigest()}
        return "canonicalized", "supported_subset", found
    abilities = {
        "spec_version": SPEC_VERSION,
        "profile": PROFILE,
        "numeric_domain": "safe_integer_tokens_only",
        "acceptance_cache": False,
    }
    return "capabilities", "offline_snapshot", abilities | ({"contract": V1_1} if contract == V1_1 else {})


def respond(frame, contract, basis):
    identifier, further = None, {}
    try:
        identifier, operation, document = read_request(frame)
        status, reason, further = perform(operation, document, contract, basis)
    except RejectedError as rejection:
        status, reason = rejection.args
    except Exception:  # noqa: BLE001  The contract has an answer for any fault, and the loop goes on.
        status, reason = "evaluation_failure", "internal_error"
    result = {"status": status, "reason": reason, "authority": "not_evaluated", **further}
    return {"id": identifier, "result": result}


def main():
    try:
        contract, basis = configure(sys.argv[1:])
    except (OSError, RejectedError, ValueError):
        print("The consumer's configuration is invalid.", file=sys.stderr)
        return 2
    for frame in frames(sys.stdin.buffer):
        print(json.dumps(respond(frame, contract, basis), separators=(",", ":")), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
