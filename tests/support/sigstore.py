"""A stand-in, on loopback, for Sigstore's services: login, Fulcio, Rekor (v1 or v2) and timestamps."""

import base64
import json
import threading
import time
from collections import Counter
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import jwt
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519

from ambit_replay.formats.document import canonical_json
from tests.support.sigstore_authorities import (
    ECDSA,
    PEM,
    SINCE,
    Fulcio,
    Timestamper,
    b64,
    new_key,
    sha256,
    spki,
)

ISSUER = "https://login.example.org"
PERSON = "ada@example.org"
JOB = "https://ci.example.org/evaluate.yml@refs/heads/main"
_ORIGIN = "127.0.0.1"


class Sigstore:
    """`config` and `root` are files. `calls` counts requests by the last word of their path."""

    def __init__(self, folder, log_version=1):
        self.calls, self.certificate_life, self.broken = Counter(), timedelta(minutes=10), set()
        self.fulcio, self.timestamper = Fulcio(), Timestamper(folder)
        self._log_key = new_key() if log_version == 1 else ed25519.Ed25519PrivateKey.generate()
        self._log_id = sha256(spki(self._log_key))
        if log_version == 2:
            self._log_id = sha256(f"{_ORIGIN}\n\x01".encode() + self._log_key.public_key().public_bytes_raw())
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.timestamp_url = f"{self.url}/timestamp"
        self.root, self.config = folder / "root.json", folder / "config.json"
        self._write_files(log_version)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def token(self, identity=PERSON, seconds=3600):
        claims = {"aud": "sigstore", "sub": identity, "iss": ISSUER, "iat": int(time.time()) - 10}
        return jwt.encode({**claims, "exp": int(time.time()) + seconds}, "0" * 32)

    def signing_as(self, identity=PERSON):
        """The variables under which a command signs keylessly."""
        chosen = {"AMBIT_REPLAY_KEYLESS": "1", "AMBIT_REPLAY_SIGSTORE_CONFIG": str(self.config)}
        return {**chosen, "SIGSTORE_ID_TOKEN": self.token(identity)}

    def answer(self, path, headers, body):
        match path:
            case "/.well-known/openid-configuration":
                return {"authorization_endpoint": f"{self.url}/auth", "token_endpoint": f"{self.url}/login"}
            case "/login":
                return {"access_token": self.token()}
            case "/job-token":
                return {"value": self.token(JOB)}
            case "/timestamp":
                return self.timestamper.reply(body)
            case "/api/v2/signingCert":
                return self._certificate(headers["Authorization"].split()[1], json.loads(body))
            case "/api/v1/log/entries":
                return self._entry_v1(json.loads(body)["spec"]["proposedContent"])
            case "/api/v2/log/entries":
                return self._entry_v2(json.loads(body)["hashedRekordRequestV002"])

    def _certificate(self, token, request):
        claims = jwt.decode(token, options={"verify_signature": False})
        key = x509.load_pem_x509_csr(base64.b64decode(request["certificateSigningRequest"])).public_key()
        leaf = self.fulcio.issue(key, claims["sub"], claims["iss"], self.certificate_life)
        chain = [each.public_bytes(PEM).decode() for each in (leaf, self.fulcio.certificate)]
        return {"signedCertificateEmbeddedSct": {"chain": {"certificates": chain}}}

    def _entry_v1(self, proposed):
        envelope = json.loads(proposed["envelope"])
        hashed = {
            "envelopeHash": proposed["envelope"].encode(),
            "payloadHash": base64.b64decode(envelope["payload"]),
        }
        spec = {name: {"algorithm": "sha256", "value": sha256(data).hex()} for name, data in hashed.items()}
        spec["signatures"] = [
            {"signature": envelope["signatures"][0]["sig"], "verifier": proposed["verifiers"][0]}
        ]
        body = canonical_json({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec})
        entry = {
            "body": b64(body),
            "integratedTime": int(time.time()),
            "logID": self._log_id.hex(),
            "logIndex": 0,
        }
        root, checkpoint = self._tree_of(body, f"{_ORIGIN} - 1", ECDSA)
        proof = {"logIndex": 0, "rootHash": root.hex(), "treeSize": 1, "hashes": [], "checkpoint": checkpoint}
        promise = b64(self._log_key.sign(canonical_json(entry), ECDSA))
        return {
            root.hex(): {**entry, "verification": {"inclusionProof": proof, "signedEntryTimestamp": promise}}
        }

    def _entry_v2(self, request):
        record = {
            "data": {"algorithm": "SHA2_256", "digest": request["digest"]},
            "signature": request["signature"],
        }
        body = canonical_json(
            {"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": {"hashedRekordV002": record}}
        )
        root, checkpoint = self._tree_of(body, _ORIGIN)
        proof = {"logIndex": "0", "rootHash": b64(root), "treeSize": "1", "hashes": []}
        return {
            "logIndex": "0",
            "logId": {"keyId": b64(self._log_id)},
            "kindVersion": {"kind": "hashedrekord", "version": "0.0.2"},
            "inclusionProof": {**proof, "checkpoint": {"envelope": checkpoint}},
            "canonicalizedBody": b64(body),
        }

    def _tree_of(self, body, origin, *scheme):
        """The root and signed checkpoint of a log of one entry."""
        root = sha256(b"\0" + body)
        note = f"{origin}\n1\n{b64(root)}\n"
        return (
            root,
            f"{note}\n— {_ORIGIN} {b64(self._log_id[:4] + self._log_key.sign(note.encode(), *scheme))}\n",
        )

    def _write_files(self, log_version):
        def log(key, log_id):
            details = (
                "PKIX_ED25519" if isinstance(key, ed25519.Ed25519PrivateKey) else "PKIX_ECDSA_P256_SHA_256"
            )
            public = {"rawBytes": b64(spki(key)), "keyDetails": details, "validFor": SINCE}
            return {
                "baseUrl": self.url,
                "hashAlgorithm": "SHA2_256",
                "publicKey": public,
                "logId": {"keyId": b64(log_id)},
            }

        def service(url, version=1):
            return [{"url": url, "majorApiVersion": version, "validFor": SINCE, "operator": "tests"}]

        root = {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [log(self._log_key, self._log_id)],
            "ctlogs": [log(self.fulcio.log_key, sha256(spki(self.fulcio.log_key)))],
            "certificateAuthorities": [self.fulcio.described(self.url)],
            "timestampAuthorities": [self.timestamper.described(self.timestamp_url, self.timestamper.leaf)],
        }
        signing = {
            "mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json",
            "caUrls": service(self.url),
            "oidcUrls": service(self.url),
            "rekorTlogUrls": service(self.url, log_version),
            "tsaUrls": service(self.timestamp_url),
            "rekorTlogConfig": {"selector": "ANY"},
            "tsaConfig": {"selector": "ANY"},
        }
        kind = "application/vnd.dev.sigstore.clienttrustconfig.v0.1+json"
        self.root.write_text(json.dumps(root))
        self.config.write_text(json.dumps({"mediaType": kind, "trustedRoot": root, "signingConfig": signing}))


def _handler(services):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            path = urlsplit(self.path).path.rstrip("/")
            body, word = self.rfile.read(int(self.headers.get("Content-Length", 0))), path.rpartition("/")[2]
            services.calls[word] += 1
            answer = None if word in services.broken else services.answer(path, self.headers, body)
            data = (
                answer if isinstance(answer, bytes) else json.dumps(answer or {"message": "refused"}).encode()
            )
            self.send_response(200 if answer else 403)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST  # noqa: N815

        def log_message(self, *_):
            pass

    return Handler
