import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.cases import GREETS, write_candidate, write_case
from tests.support.programs import PROJECT, require_program
from tests.support.sigstore import ISSUER, JOB, Sigstore

WORKFLOW = PROJECT / "examples" / "github-actions" / "evaluate.yml"


def test_actionlint_passes_it():
    command = [require_program("actionlint"), "-shellcheck", require_program("shellcheck"), WORKFLOW]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_its_commands_publish_a_result_signed_as_the_job(author, person, tmp_path, tmp_path_factory):
    scripts = re.findall(r"run: (?:\|\n +)?(ambit-replay (?:.*\\\n)*.*)", WORKFLOW.read_text())
    assert len(scripts) == 4
    case = write_case(tmp_path / "greeting", top='exposure = "public"')
    author("seal", case, "-o", tmp_path / "bundles" / "suite")
    write_candidate(tmp_path / "candidate", GREETS)
    policy, published = tmp_path / "trust.toml", tmp_path / "published"
    policy.write_text(f'[[signer]]\nname = "author"\nkey = "{author.identity.signer}"\nroles = ["author"]\n')
    with Sigstore(tmp_path_factory.mktemp("sigstore")) as sigstore:
        job = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "AMBIT_REPLAY_HOME": str(tmp_path / "job"),
            "AMBIT_REPLAY_SIGSTORE_CONFIG": str(sigstore.config),
            "SIGSTORE_ID_TOKEN": "",
            "GITHUB_ACTIONS": "true",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the-jobs-own",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{sigstore.url}/job-token",
            "DESTINATION": str(published),
        }
        subprocess.run(["bash", "-ec", "\n".join(scripts)], cwd=tmp_path, env=os.environ | job, check=True)
    auditor, trust = person("auditor"), ("--trust", policy, "--trust", sigstore.root)
    auditor("trust", "add", JOB, "--issuer", ISSUER)
    auditor("pull", published, "-o", tmp_path / "pulled", *trust)
    assert auditor("verify", tmp_path / "pulled", *trust, "--json").json["counts"]["valid_task_success"] == 1
