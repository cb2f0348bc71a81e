"""The HTTP server that a sandbox sees as its package index, and as its proxy."""

import contextlib
import shutil
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any, Protocol

from ambit_replay.errors import AmbitReplayError, MachineError
from ambit_replay.gateway.session import socket_folder

MAX_CONNECTIONS = 256


@dataclass(frozen=True)
class Response:
    """A file, or with another status the reason why there is none."""

    status: int
    reason: str = "OK"
    content_type: str = "text/plain"
    size: int = 0
    chunks: Iterable[bytes] = ()


class Responder(Protocol):
    """Decides what each request gets."""

    def read(self, url: str, accept: str) -> Response: ...

    def refuse(self, url: str) -> Response: ...


@contextlib.contextmanager
def serve(responder: Responder) -> Iterator[Path]:
    """Serve on a new Unix socket, with a thread for each connection, and give the socket's path."""
    with contextlib.ExitStack() as stack:
        try:
            path = socket_folder() / "socket"
            stack.callback(shutil.rmtree, path.parent, ignore_errors=True)
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(path))
            listener.listen(MAX_CONNECTIONS)
        except OSError as error:
            raise MachineError(f"The mirrors cannot open a socket: {error}.", "Check TMPDIR.") from None
        server = _Server(listener, path, responder)
        threading.Thread(target=server.accept, name="mirrors", daemon=True).start()
        stack.callback(server.close)
        yield path


class _Server:
    def __init__(self, listener: socket.socket, path: Path, responder: Responder) -> None:
        self.responder = responder
        self._listener, self._path = listener, path
        self._connections: set[socket.socket] = set()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._tls: ssl.SSLContext | None = None

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while not self._closed.is_set():
                connection = self._listener.accept()[0]
                if self._closed.is_set() or len(self._connections) >= MAX_CONNECTIONS:
                    connection.close()
                    continue
                self._connections.add(connection)
                threading.Thread(target=self._talk, args=(connection,), name="mirrors", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        # Closing a listener does not wake the thread that waits on it.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as waker:
            waker.setblocking(False)
            waker.connect(str(self._path))
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def tls(self) -> ssl.SSLContext:
        with self._lock:
            self._tls = self._tls or _unverifiable_tls(self._path.with_name("tls.pem"))
            return self._tls

    def _talk(self, connection: socket.socket) -> None:
        try:
            # A client that hangs up, or whose file turns out to be damaged, sees its connection end.
            with connection, contextlib.suppress(OSError, AmbitReplayError):
                _Handler(connection, "http", self)
        finally:
            self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, scheme: str, server: _Server) -> None:
        self._scheme, self._server = scheme, server
        super().__init__(connection, ("", 0), server)  # type: ignore[arg-type]

    def log_message(self, *_: Any, **__: Any) -> None:
        pass

    def do_GET(self) -> None:
        if self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers:
            self.do_POST()
        else:
            self._send(self._server.responder.read(self._url(), self.headers.get("Accept", "")))

    def do_POST(self) -> None:
        self.close_connection = True
        self._send(self._server.responder.refuse(self._url()))

    do_HEAD = do_GET  # noqa: N815
    do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_POST  # noqa: N815

    def do_CONNECT(self) -> None:
        """Refuse a tunnel. apt's ends here, and the requests in it are treated like any others."""
        self.close_connection = True
        if self._scheme != "http" or not self.headers.get("User-Agent", "").startswith("Debian APT"):
            self._send(self._server.responder.refuse(f"https://{self.path.removesuffix(':443')}"))
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with self._server.tls().wrap_socket(self.connection.dup(), server_side=True) as inner:
            _Handler(inner, "https", self._server)

    def _url(self) -> str:
        is_whole = not self.path.startswith("/")
        return self.path if is_whole else f"{self._scheme}://{self.headers.get('Host', '')}{self.path}"

    def _send(self, response: Response) -> None:
        # apt and pip print the reason, and curl the body.
        reason = response.reason if response.status == 200 else f"ambit-replay: {response.reason}"
        body = b"" if response.status == 200 else f"{reason}\n".encode()
        self.send_response_only(response.status, reason)
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(response.size + len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.writelines(response.chunks or [body])


def _unverifiable_tls(path: Path) -> ssl.SSLContext:
    """Make a certificate that vouches for nothing, for a client that was told not to check it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=ambit-replay")
    first, last = datetime(2000, 1, 1, tzinfo=UTC), datetime(2049, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, first, last).sign(
        key, hashes.SHA256()
    )
    path.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        + certificate.public_bytes(Encoding.PEM)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context
