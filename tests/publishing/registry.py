"""Debian's docker-registry on loopback, a token service for it, and things to put in front of it."""

import base64
import contextlib
import http.client
import ipaddress
import json
import re
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from tests.support.programs import require_program

USER, PASSWORD = "member", "not-a-secret"
IDENTITY_TOKEN = "not-a-secret-either"
# PASSWORD in bcrypt, at the lowest cost.
HTPASSWD = USER + ":$2b$04$ZJGoWZd02/gLxkNfIeyVZeq4dvnJsTOPn9X6nNBh7n2EkIvc0OJBa\n"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@dataclass
class Registry:
    host: str
    storage: Path

    def blob_path(self, digest):
        name = digest.removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def everything_in(self, repository):
        """The bytes of each blob and manifest that a repository links, and the names of its files."""
        folder = self.storage / "docker/registry/v2/repositories" / repository
        digests = {link.read_text() for link in folder.rglob("link")}
        names = "\n".join(str(path.relative_to(folder)) for path in folder.rglob("*"))
        return [names.encode(), *(self.blob_path(digest).read_bytes() for digest in digests)]


@contextlib.contextmanager
def running_registry(folder, auth):
    settings = {
        "version": "0.1",
        "log": {"level": "info", "accesslog": {"disabled": True}},
        "http": {"addr": "127.0.0.1:0"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "auth": auth,
    }
    (folder / "registry.yml").write_text(json.dumps(settings))
    command, log = [require_program("docker-registry"), "serve", folder / "registry.yml"], folder / "log"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while not (found := re.search(r'listening on ([\d.:]+)"', log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield Registry(found[1], folder / "storage")
        finally:
            process.kill()


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


@contextlib.contextmanager
def token_service(folder):
    """Gives a registry's `auth`. Anyone may read below `open/`, and a member may do anything.

    Below `new/`, as at Quay, a repository exists once a member has asked to push to it. Below `flaky/`, the
    service fails for strangers.
    """
    made = set()
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tokens")])
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
    ).sign(key, hashes.SHA256())
    (folder / "tokens.pem").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            scopes = parse_qs(urlsplit(self.path).query)["scope"]
            self.grant("token", scopes, self.headers.get("Authorization") == f"Basic {LOGIN}")

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            member = (form["grant_type"], form["refresh_token"]) == (["refresh_token"], [IDENTITY_TOKEN])
            self.grant("access_token", form["scope"][0].split(), member)

        def grant(self, member_name, scopes, member):
            repository = scopes[0].split(":")[1]
            asked = {action for scope in scopes for action in scope.split(":")[2].split(",")}
            if member and "push" in asked:
                made.add(repository)
            allowed = ["pull"] if repository.startswith("open/") else []
            if member and (repository in made or not repository.startswith("new/")):
                allowed = sorted(asked)
            claims = {"iss": "tokens", "aud": "registry", "exp": int(time.time()) + 600}
            claims["access"] = [{"type": "repository", "name": repository, "actions": allowed}]
            parts = ({"alg": "RS256", "typ": "JWT", "x5c": chain}, claims)
            signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
            token = signed + b"." + encoded(key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))
            broken = repository.startswith("flaky/") and not member
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[]" if broken else json.dumps({member_name: token.decode()}).encode())

        def log_message(self, *_):
            pass

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as host:
        settings = {"realm": f"http://{host}/token", "service": "registry", "issuer": "tokens"}
        yield {"token": {**settings, "rootcertbundle": str(folder / "tokens.pem")}}


class Front(ThreadingHTTPServer):
    """Gives a registry the habits of a hosted one.

    `habit(request, relay)` answers with a status, headers and a body, which `relay()` gets from the registry.
    """

    def __init__(self, registry, habit):
        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = habit(self, self.relay)
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def relay(self):
                with contextlib.closing(http.client.HTTPConnection(registry.host)) as connection:
                    connection.request(self.command, self.path, self.body, dict(self.headers))
                    answer = connection.getresponse()
                    headers = {name: value for name, value in answer.headers.items() if value != "chunked"}
                    return answer.status, headers, answer.read()

            do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = answer  # noqa: N815

        super().__init__(("127.0.0.1", 0), Handler)

    def use_tls(self, folder):
        """Gives the file of its certificate."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "registry")])
        address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(address, critical=False)
            .sign(key, hashes.SHA256())
        )
        pem, bare = serialization.Encoding.PEM, serialization.NoEncryption()
        (folder / "tls.pem").write_bytes(certificate.public_bytes(pem))
        (folder / "tls.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, bare))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "tls.pem", folder / "tls.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        return folder / "tls.pem"


class Wire(socketserver.ThreadingTCPServer):
    """Relays to a registry, and drops any connection that has carried more than `limit` bytes."""

    daemon_threads = True

    def __init__(self, registry, limit):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.limit = int(registry.host.rpartition(":")[2]), limit

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self.port)) as upstream, contextlib.suppress(OSError):
            other, carried = {request: upstream, upstream: request}, 0
            while carried <= self.limit:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(2**16)):
                    return
                carried += len(data)
                other[ready].sendall(data)
