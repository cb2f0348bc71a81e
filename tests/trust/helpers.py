import base64
import json
import subprocess

from ambit_replay.formats.document import now
from ambit_replay.formats.result import Result
from tests.support.programs import require_program

DIGEST = "sha256:" + "0" * 64


def a_result():
    return Result(signed_at=now(), plan=DIGEST, rows=())


def statement_in(raw):
    return json.loads(base64.b64decode(json.loads(raw)["dsseEnvelope"]["payload"]))


def cosign(result, home, *arguments):
    """Whether stock cosign accepts a result's closing statement as being about its plan, and what it said."""
    command = [require_program("cosign"), "verify-blob-attestation", *map(str, arguments)]
    command += ["--type", "urn:ambit-replay:result:1", "--bundle", result / "result.sigstore.json"]
    done = subprocess.run(
        [*command, result / "plan.sigstore.json"], env={"HOME": str(home)}, capture_output=True, text=True
    )
    return done.returncode == 0, done.stderr
