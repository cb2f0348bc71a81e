"""A certificate authority, its certificate log and a timestamp authority, with keys made for one test run."""

import base64
import hashlib
import struct
import subprocess
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tests.support.programs import require_program

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
ECDSA = ec.ECDSA(hashes.SHA256())
SINCE = {"start": "2020-01-01T00:00:00Z"}
_OLD_ISSUER, _USERNAME, _ISSUER = (x509.ObjectIdentifier(f"1.3.6.1.4.1.57264.1.{end}") for end in (1, 7, 8))
_SCT_LIST = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")


def b64(data):
    return base64.b64encode(data).decode()


def sha256(data):
    return hashlib.sha256(data).digest()


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def spki(key):
    return key.public_key().public_bytes(DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def _name(text):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)] if text else [])


def _with_length(data):
    return struct.pack("!H", len(data)) + data


def _utf8_string(text):
    data = text.encode()
    return bytes([12, *([0x81] if len(data) > 127 else []), len(data)]) + data


class Authority:
    def __init__(self, name):
        self.key, self.name = new_key(), name
        builder = self.builder(name, self.key.public_key(), timedelta(days=2), signs_certificates=True)
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.certificate = self.sign(builder.add_extension(constraints, critical=True))

    def builder(self, subject, public_key, life, *, signs_certificates=False):
        now = datetime.now(UTC)
        usage = x509.KeyUsage(not signs_certificates, *[False] * 4, *[signs_certificates] * 2, False, False)
        return (
            x509.CertificateBuilder(_name(self.name), _name(subject), public_key, x509.random_serial_number())
            .not_valid_before(now - timedelta(minutes=1))
            .not_valid_after(now + life)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False)
        )

    def sign(self, builder):
        return builder.sign(self.key, hashes.SHA256())

    def described(self, url, *below):
        """Its entry in a trusted root."""
        chain = [{"rawBytes": b64(each.public_bytes(DER))} for each in (*below, self.certificate)]
        subject = {"organization": "tests", "commonName": self.name}
        return {"subject": subject, "uri": url, "certChain": {"certificates": chain}, "validFor": SINCE}


class Fulcio(Authority):
    def __init__(self):
        super().__init__("certificate authority")
        self.log_key, self.issuer_extensions = new_key(), {"deprecated", "current"}

    def issue(self, public_key, identity, issuer, life):
        name = x509.UniformResourceIdentifier(identity) if "://" in identity else x509.RFC822Name(identity)
        if "!" in identity:
            name = x509.OtherName(_USERNAME, _utf8_string(identity))
        builder = (
            self.builder("", public_key, life)
            .add_extension(x509.SubjectAlternativeName([name]), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), critical=False)
        )
        forms = {"deprecated": (_OLD_ISSUER, issuer.encode()), "current": (_ISSUER, _utf8_string(issuer))}
        for form in sorted(self.issuer_extensions):
            builder = builder.add_extension(x509.UnrecognizedExtension(*forms[form]), critical=False)
        receipts = _with_length(_with_length(self._receipt(self.sign(builder).tbs_certificate_bytes)))
        octets = bytes([4, len(receipts)]) + receipts
        return self.sign(builder.add_extension(x509.UnrecognizedExtension(_SCT_LIST, octets), critical=False))

    def _receipt(self, unsigned):
        """RFC 6962's signed certificate timestamp."""
        moment = int(datetime.now(UTC).timestamp() * 1000)
        entry = sha256(spki(self.key)) + len(unsigned).to_bytes(3, "big") + unsigned + b"\0\0"
        signature = self.log_key.sign(struct.pack("!BBQH", 0, 0, moment, 1) + entry, ECDSA)
        return (
            b"\0"
            + sha256(spki(self.log_key))
            + struct.pack("!QHBB", moment, 0, 4, 3)
            + _with_length(signature)
        )


class Timestamper(Authority):
    """OpenSSL's own RFC 3161 authority. `chain` is the file of its certificates."""

    def __init__(self, folder):
        super().__init__("timestamp root")
        self._openssl, self._folder, self._lock = require_program("openssl"), folder, threading.Lock()
        key, purpose = new_key(), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING])
        builder = self.builder("timestamp signer", key.public_key(), timedelta(days=1))
        self.leaf = self.sign(builder.add_extension(purpose, critical=True))
        self.chain = folder / "authority.pem"
        self.chain.write_bytes(self.leaf.public_bytes(PEM) + self.certificate.public_bytes(PEM))
        secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / "signer.key").write_bytes(secret)
        (folder / "serial").write_text("01\n")
        (folder / "ts.cnf").write_text(
            "[tsa]\ndefault_tsa=own\n[own]\nserial=serial\nsigner_cert=authority.pem\nsigner_key=signer.key\n"
            "signer_digest=sha256\ndefault_policy=1.2.3.4\ndigests=sha256\ness_cert_id_alg=sha256\n"
        )

    def reply(self, query):
        with self._lock:
            (self._folder / "query").write_bytes(query)
            command = [self._openssl, "ts", "-reply", "-config", "ts.cnf", "-queryfile", "query"]
            return subprocess.run(command, cwd=self._folder, capture_output=True, check=True).stdout
