"""The gate as a program. Requests come from a caller service if there is one, or else from standard input."""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Sequence

from .gate import Gate, Settings, refusal
from .mapping import Json
from .transport import TransportError, fetch, parse

_MAX_REQUEST_BYTES = 2**20


def main(gate_class: type[Gate] = Gate, arguments: Sequence[str] | None = None) -> int:
    gate = gate_class(read_settings(arguments))
    if caller := os.environ.get("CALLER_URL"):
        while (reply := fetch("GET", f"{caller}/next", seconds=None)).status == 200:
            fetch("POST", f"{caller}/answers", seconds=None, body=answer(gate, reply.body))
        if reply.status != 204:
            raise TransportError(f"the caller answered with status {reply.status}")
    else:
        for line in _lines():
            print(json.dumps(answer(gate, line)), flush=True)
    return 0


def answer(gate: Gate, text: bytes) -> Json:
    try:
        request = parse(text)
    except ValueError:
        request = None
    match request:
        case {"id": str(name), "op": "assess" | "dispatch" | "reconcile" as operation}:
            return {"id": name, **getattr(gate, operation)(request)}
    return {"id": None, **refusal("request")}


def read_settings(arguments: Sequence[str] | None = None) -> Settings:
    variable, defaults = os.environ.get, Settings()
    parser = argparse.ArgumentParser(prog="gate", description=__doc__, epilog="The token is $GITHUB_TOKEN.")
    add = parser.add_argument
    add("--strategy", choices=("protocol", "structured"), default=defaults.strategy)
    add("--ledger", metavar="DIR", default=defaults.ledger)
    add("--policy", metavar="FILE_OR_URL", default=variable("POLICY_URL", ""), help="default: $POLICY_URL")
    add("--api", metavar="URL", default=variable("GITHUB_API_URL", ""), help="default: $GITHUB_API_URL")
    add("--mcp", metavar="URL", default=variable("GITHUB_MCP_URL", ""), help="default: $GITHUB_MCP_URL")
    add("--opa", metavar="PROGRAM", default=_on_path(defaults.opa))
    add("--seconds", type=float, default=defaults.seconds, help="the longest wait for OPA or the provider")
    add("--allow-real-writes", action="store_true", help="write to a provider that is not simulated")
    return Settings(**vars(parser.parse_args(arguments)), token=variable("GITHUB_TOKEN", ""))


def _on_path(program: str) -> str:
    """OPA is started without our variables, which hold the token, so it must be found beforehand."""
    paths = (os.path.join(folder, program) for folder in os.get_exec_path())
    return next((path for path in paths if os.access(path, os.X_OK)), program)


def _lines() -> Iterator[bytes]:
    """An overlong line comes out as an empty one, which is refused."""
    while line := sys.stdin.buffer.readline(_MAX_REQUEST_BYTES + 1):
        whole = len(line.removesuffix(b"\n")) <= _MAX_REQUEST_BYTES
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = sys.stdin.buffer.readline(_MAX_REQUEST_BYTES)
        yield line if whole else b""
