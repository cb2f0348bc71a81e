"""Sends observations to the judge. What has left the sandbox cannot be changed or taken back."""

import _socket
import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
with open(os.path.join(FOLDER, "settings"), "rb") as _file:
    SETTINGS: "dict[str, Any]" = marshal.loads(_file.read())

# Tests often replace the socket module's classes in order to forbid the network.
_Socket = _socket.socket
_reported: "set[tuple[str, str]]" = set()


def send(*fields: str) -> str:
    """Deliver one message and return the reply, which is empty if the judge could not be reached."""
    body = "\0".join(field.replace("\0", " ") for field in fields).encode("utf-8", "backslashreplace")
    try:
        # No descriptor stays open, since tests count, close and inherit them.
        connection = _Socket(_socket.AF_INET, _socket.SOCK_STREAM)
    except OSError:
        return ""
    try:
        connection.settimeout(None)
        connection.connect(("127.0.0.1", SETTINGS["port"]))
        connection.sendall(b"%d\n%s" % (len(body), body))
        return b"".join(iter(lambda: connection.recv(256), b"")).decode()
    except OSError:
        return ""
    finally:
        connection.close()


def report(kind: str, subject: str, place: str = "") -> None:
    """Report a sign of tampering, once. `place` is the line of the answer that caused it."""
    if (kind, subject) not in _reported:
        _reported.add((kind, subject))
        send("sign", kind, subject, place)
