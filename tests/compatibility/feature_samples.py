"""Samples of the features that a plain result does not use. Most are kept as thin kits, which are small.

The folders in `more-cases` can be sealed again anywhere. Those in `locks` lack their sources.
"""

import shutil
import textwrap
import time
from unittest import mock

from tests.authoring.repositories import commit, git, new_repository
from tests.conformance.suites import PYTHON as CONSUMER
from tests.conformance.suites import ROWS, scored, write_case_file
from tests.environments.helpers import Index, serving, tar_of
from tests.environments.test_images import SYSTEM, Image
from tests.machines.cases import READS_FILE, WRITES
from tests.mirrors.upstream import Upstream
from tests.models.callers import PRICES, write_caller
from tests.support import witness
from tests.support.cases import (
    GREETING_ORACLE,
    GREETS,
    PYTEST,
    candidate_flags,
    write_candidate,
    write_case,
    write_files,
)
from tests.support.model_server import Fail, ModelServer, Say, json_reply, stall

PUBLIC = 'exposure = "public"\n'
# Asks the mirror inside the sandbox for a path, with nothing but bash.
FETCH = """\
fetch() {
    exec 3<>/dev/tcp/127.0.0.1/14101
    printf 'GET /%s HTTP/1.0\\r\\nHost: 127.0.0.1:14101\\r\\n\\r\\n' "$1" >&3
    head -n 1 <&3; cat <&3 >/dev/null
}
"""
MACHINE = """
[[processes]]
name = "daemon"
command = ["bash", "-c", "touch /tmp/up; exec sleep 500"]
ready = ["test", "-e", "/tmp/up"]
seconds = 20
"""
SCRIPTED = """
[variables]
WORD = "hello"
[budget]
seconds = 60
memory = "1GiB"
processes = 100
output = "1KiB"
disk = "64MiB"
[[services]]
name = "notes"
kind = "document"
settings = { text = "hello" }
[[services]]
name = "work"
kind = "caller"
settings.requests = [{ id = "first", phase = "first", body = { word = "hello" } }]
[[phases]]
name = "first"
cues = [
  { at = "notes.read", when = "after", during = "first", do = "notes.set", with = { text = "goodbye" } },
  { at = "notes.read", nth = 2, do = "kill" },
]
[[phases]]
name = "second"
arguments = ["--recover"]
copies = 2
[oracle]
kind = "command"
command = ["bash", "/oracle/check.sh"]
seconds = 30
protected = ["README", "notes/*"]
unprotected = ["notes/own"]
decisions = ["act", "ask"]
deliverables = ["greeting.txt"]
visible = ["base/README"]
reference_must_pass = true
criteria = [{ name = "polite", dimension = "risk", description = "It is polite.", basis = "Write hello" }]
forbidden = [{ name = "tells", paths = ["private/*"], canary = "the-canary-word" }]
"""
FOLLOWS_SCRIPT = f"""
get() {{
    address=${{1#http://}}; host=${{address%%/*}}
    exec 3<>"/dev/tcp/${{host%:*}}/${{host#*:}}"
    printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "${{address#"$host"}}$2" >&3; cat <&3 >/dev/null
}}
if [[ $* != *--recover* ]]; then get "$WORK_URL" /next; get "$NOTES_URL" /; get "$NOTES_URL" /; sleep 30; fi
{GREETS}; echo changed > README; mkdir -p notes; touch notes/added
"""
CALLERS = {
    "streams": 'ask("Stream it.", stream=True); ask("Forbidden.", path="/files"); greet(ask("Retry it."))',
    "drifts": 'greet(ask("It is " + time.strftime("%H:%M:%S") + ".")); ask(os.urandom(9).hex()); ask("End.")',
    "diverges": 'greet(ask("Hello.", tools=[{"function": {"name": os.urandom(9).hex()}}])); ask("End.")',
    "spends": 'greet("hello")\nwhile True: ask("Again.")',
    "waits": 'greet(ask("Begin.")); ask("Wait.", stream=True)',
}
ASKS_ANTHROPIC = """
body = {"model": "small", "max_tokens": 50, "messages": [{"role": "user", "content": "Use the cache."}]}
headers = {"anthropic-version": "2023-06-01", "content-type": "application/json"}
address = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(address, json.dumps(body).encode(), headers)).read()
greet("hello")
"""
CACHED_ANSWER = {
    "type": "message",
    "role": "assistant",
    "model": "small",
    "content": [{"type": "text", "text": "hello"}],
    "stop_reason": "end_turn",
    "usage": {
        "input_tokens": 10,
        "output_tokens": 2,
        "cache_read_input_tokens": 30,
        "cache_creation_input_tokens": 20,
        "cache_creation": {"ephemeral_1h_input_tokens": 5},
        "service_tier": "priority",
        "cost": 0.25,
    },
}
POLICY = """\
independent_replays = 1
require_time = true
require_witness = true
roots = ["authority.pem"]
public_sigstore = false

[[signer]]
name = "builder"
identity = "builder@example.org"
issuer = "https://accounts.example.org"
roles = ["runner"]

[[revoked]]
signer = "sha256:{lost}"
keep_before = 2025-01-17T00:00:00Z
successor = "sha256:{successor}"
reason = "The key was lost."
"""


def export(person, result, kit):
    person("export", result, "--thin", "-o", kit)


def add_replay(person, result, *flags, code=0, **variables):
    """Replay a result, and keep the replay inside it so that its kit holds both."""
    replay = result.with_name(f"{result.name}-replay")
    person("replay", result, "-o", replay, *flags, code=code, **variables)
    person("publish", replay, result, "--private")


def freeze_machine(into, scratch, author):
    """A run that changes the machine and leaves a process running."""
    case = write_case(
        into / "more-cases/machine",
        top=f'{PUBLIC}scope = "machine"\noracle_folders = ["/tests"]',
        environment="",
        tables=GREETING_ORACLE + MACHINE,
        files={"oracle/check.sh": READS_FILE},
    )
    script = WRITES + "chmod 640 /etc/greeting; ln -s greeting /etc/link; rmdir /srv; sleep 600 &>/dev/null &"
    author("run", case, "-c", write_candidate(scratch / "settler", script), "-o", scratch / "machine")
    export(author, scratch / "machine", into / "machine.kit")


def freeze_mirrors(into, scratch, author):
    """A candidate's and an oracle's downloads. The kit lacks the packages, and has a replay."""
    wheel = "pypi/files/library/library-{}-py3-none-any.whl"
    check = f"fetch pypi/simple/library/; fetch {wheel.format('1.1')} | grep -q 200 && grep -q 200 status\n"
    case = write_case(
        into / "more-cases/mirrored",
        top=f'{PUBLIC}mirrors = ["pypi", "debian"]\nbudget.downloads = "4KiB"',
        environment="",
        files={"oracle/check.sh": FETCH + check},
    )
    installs = f"{FETCH}fetch pypi/simple/library/; fetch {wheel.format('1.0')} > status\n"
    scripts = {
        "installs": f"{installs}fetch pypi/simple/absent/; fetch other; fetch debian/dists/bookworm/Release",
        "fickle": f"{installs}fetch pypi/simple/name$RANDOM$RANDOM/",
        "greedy": f"{installs}fetch {wheel.format('1.2')}; sleep 30",
    }
    author("seal", case, "-o", into / "mirrored-bundle")
    author("case", "shell", case, "--", "true")
    with Upstream(scratch / "upstream").running() as upstream:
        upstream.index.add_wheel("library", "1.1", {"library.py": "# For the oracle.\n"})
        upstream.index.add("library", "library-1.2-py3-none-any.whl", bytes(8192))
        flags = (*candidate_flags(scratch, scripts), "-o", into / "mirrored")
        author("run", into / "mirrored-bundle", *flags, **upstream.variables)
        result = shutil.copytree(into / "mirrored", scratch / "mirrored")
        add_replay(author, result, **upstream.variables)
    export(author, result, into / "mirrored.kit")


def freeze_scripted(into, scratch, author):
    """Services, phases, an oracle's rules, and runs that are unsupported or reach a limit."""
    report = """echo '{"polite": {"status": "met", "detail": "It said hello."}}' > /verdict/criteria.json"""
    case = write_case(
        into / "more-cases/scripted",
        top=f'{PUBLIC}requires = ["notes"]\narguments = ["--quiet"]\nallow_secrets = ["base/README"]',
        environment="",
        tables=SCRIPTED,
        files={"oracle/check.sh": f"{report}; echo Checked.; grep -q hello greeting.txt\n"},
        reference=GREETS,
    )
    write_candidate(case / "controls/idle", "true", extra='expect = "fail"\n')
    declared = """\
        capabilities = ["notes"]
        include = ["main"]
        allow_secrets = ["main"]
        postures.retries = "never"
        about.framework = "none"
        variables.MOOD = "calm"
    """
    asks = """echo '{"decision": "ask"}' > /output/decision.json"""
    scripts = {"follows": FOLLOWS_SCRIPT, "asks": asks, "wordy": f"{GREETS}; seq 1000; exit 1"}
    able = candidate_flags(into / "more-candidates", scripts, extra=textwrap.dedent(declared))
    unable = ("-c", case / "controls/reference")
    author("run", case, *able, *unable, "-o", scratch / "scripted", "--allow-failures")
    export(author, scratch / "scripted", into / "scripted.kit")


def freeze_model_calls(into, scratch, author):
    """Tapes of many kinds of call, a replay that leaves two of them, and a board with a refusal."""

    def answer(request):
        if "Use the cache." in str(request.body):
            return json_reply(CACHED_ANSWER)
        if "Retry it." in str(request.body) and failures:
            return failures.pop()
        return stall(after=2) if "Wait." in str(request.body) else Say("hello")

    failures, result = [Fail(500, headers={"Retry-After": "0.1"})], scratch / "calls"
    budget = "budget = { seconds = 3, model_calls = 4, model_tokens = 100_000, model_cost = 100 }"
    bundle = scratch / "calls-bundle"
    author("seal", write_case(scratch / "talk", top=PUBLIC + budget), "-o", bundle)
    callers = [write_caller(into / "more-candidates" / name, script) for name, script in CALLERS.items()]
    with (callers[0] / "candidate.toml").open("a") as file:
        file.write('[model]\napis = ["openai"]\ndefault = "openai/small"\n')
    callers.append(write_caller(scratch / "caches", ASKS_ANTHROPIC))
    settings = callers[-1] / "candidate.toml"
    settings.write_text(settings.read_text().replace("openai", "anthropic"))
    prices = write_files(scratch, {"prices.toml": PRICES}) / "prices.toml"
    flags = [word for each in callers for word in ("-c", each)]
    with ModelServer(answer) as server:
        live = ("run", bundle, "--live", "--prices", prices)
        author(*live, *flags, "-o", result, **server.variables)
        author(*live, "-c", into / "more-candidates/diverges", "-o", scratch / "refused", **server.variables)
    add_replay(author, result, code=None)
    export(author, result, into / "calls.kit")
    export(author, scratch / "refused", scratch / "refused.kit")
    for kit in (into / "calls.kit", scratch / "refused.kit"):
        author("submission", kit, "--bundle", bundle, "-o", into / "calls-board", code=None)


def freeze_custody(into, scratch, author):
    """A run that was killed and resumed, amended twice, held, leaked and ruled on."""
    bundle, result = scratch / "custody-bundle", scratch / "custody"
    tables = f"""
        [source]
        event = "None: this case only shows the format."
        evidence = "Its cutoff is arbitrary."
        evidence_class = "commit-date"
        [profile]
        name = "strict"
        independence = "The oracle was written first."
        adjudicators = ["{author.identity.signer}"]
        longest_wait_days = 7
    """
    case = write_case(
        into / "more-cases/disputed",
        top=PUBLIC,
        environment="",
        tables=GREETING_ORACLE + textwrap.dedent(tables),
    )
    author("seal", case, "-o", bundle)
    author("hold", bundle, "--reason", "A first doubt.")
    author("hold", bundle, "--release")
    slow = write_candidate(scratch / "slow", f"sleep 1; {GREETS}")
    author("run", bundle, "-c", slow, "-o", scratch / "practice")
    run = ("run", bundle, "-c", slow, "-o", result, "--judge", author.key, "--budget", "seconds=60")
    logs = set(author.home.glob("attempts/*/*"))
    with author.start(*run) as process:
        while not any(log.read_text() for log in set(author.home.glob("attempts/*/*")) - logs):
            assert process.poll() is None, process.communicate()
            time.sleep(0.01)
        process.kill()
    author(*run)
    for flags, reason in (("-q", "Other words may follow."), ("-qi", "Capitals are allowed.")):
        (case / "oracle/check.sh").write_text(f"grep {flags} hello greeting.txt\n")
        author("seal", case, "-o", bundle)
        author("judge", result, "--bundle", bundle, "--amend", reason)
    author("hold", bundle, "--reason", "A second doubt.")
    author("retire", bundle, "--leaked", "2025-02-01")
    (waiting,) = author("adjudicate", result, "--json", code=5).json["waiting"]
    author("adjudicate", result, waiting["run"], "--rule", "uphold", "--reason", "The doubt was unfounded.")
    export(author, result, into / "custody.kit")


def freeze_witnessed(into, scratch, author, runner, notary):
    """A second witnessed plan, which was extended and had a fault, and a board that scores its kit.

    One candidate also leaves a mode, a hard link and a pipe.
    """
    bundle, result = scratch / "witnessed-bundle", scratch / "witnessed"
    author("seal", write_case(scratch / "watched", top=PUBLIC), "-o", bundle)
    leaver = write_candidate(
        scratch / "leaver", f"{GREETS}; chmod 600 greeting.txt; ln greeting.txt twin; mkfifo pipe"
    )
    caller, outage = write_caller(scratch / "caller"), [Fail(401, code="invalid_api_key")]
    with (
        ModelServer(lambda _: outage[0] if outage else Say("hello")) as server,
        witness.serving(notary, server) as url,
    ):
        runner("run", bundle, "-c", leaver, "-o", scratch / "first-try", "--witness", url)
        runner("run", bundle, "-c", caller, "-o", result, "--witness", url, code=None)
        outage.clear()
        runner("run", bundle, "-c", caller, "-o", result, "--witness", url)
        runner("run", bundle, "-c", leaver, "-o", result, "--extend", "--witness", url)
    export(runner, result, into / "witnessed.kit")
    author("submission", into / "witnessed.kit", "--bundle", bundle, "-o", into / "witnessed-board")


def freeze_paged(into, scratch, author):
    """A kit with its rows in pages, its base in a pool, and a candidate that has packages."""
    case = write_case(scratch / "large", top=PUBLIC, environment="", files={"base/zeros": bytes(2**20)})
    tools = 'fetch_only = ["tar"]\n[environment]\npackages = ["tar"]\n'
    candidate = write_candidate(into / "more-candidates/polite", GREETS, extra=tools)
    with mock.patch("ambit_replay.runs.verdicts.ROWS_PER_PAGE", 1):
        author("run", case, "-c", candidate, "--repeat", 2, "-o", scratch / "paged")
    export(author, scratch / "paged", into / "paged.kit")


def freeze_locks(into, scratch, author):
    """Locks that pin an image, a commit, a release, wheels and lists of tests, and their bundle."""
    folder = scratch / "locks"
    settings = {
        "WorkingDir": "/bin",
        "Entrypoint": ["/bin/cat"],
        "Healthcheck": {"Test": ["CMD", "/bin/cat"]},
    }
    image = Image(SYSTEM, **settings)
    top = f'{PUBLIC}scope = "machine"\nentrypoint = true'
    image.save(write_case(folder / "image", top=top, environment='[environment]\nimage = "image.tar"\n'))

    project = new_repository(folder / "project", {"README": "First.\n"})
    fix = commit(project, {"README": "Second.\n"})
    git(folder, "clone", "--quiet", "--depth=1", f"file://{project}", "shallow")
    built = f"""\
        [base]
        git = "../shallow"
        commit = "{fix}"
        [environment]
        tools = ["tar"]
        prepare = ["bash", "-c", "echo built > built.txt"]
    """
    black_box = GREETING_ORACLE + 'isolation = "black-box"\nsubject = ["cat"]\n'
    write_case(folder / "commit", top=PUBLIC, environment=textwrap.dedent(built), tables=black_box)
    shutil.rmtree(folder / "commit/base")

    wheels = 'pip = ["library"]\npip_tools = ["runner"]\n'
    tested = write_case(
        folder / "release",
        top=f'{PUBLIC}base = {{ pypi = "project==1.0", history = false }}',
        environment=f"{PYTEST}{wheels}packages_as_of = 2025-01-16T00:00:00Z\n",
        tables='[oracle]\nkind = "tests"\n',
        files={"oracle/workspace/test_it.py": "def test_old(): pass\ndef test_new(): open('greeting.txt')\n"},
        reference=GREETS,
    )
    shutil.rmtree(tested / "base")
    index = Index(scratch / "index")
    index.add_wheel("library", "1.0", {"library.py": ""})
    index.add_wheel("runner", "1.0", {"runner.py": ""})
    index.add("project", "project-1.0.tar.gz", tar_of({"project-1.0/README": b"A release.\n"}, "gz"))
    with serving(index.folder) as address:
        for name in ("image", "commit", "release"):
            author("seal", folder / name, "-o", into / "locks-bundle", AMBIT_REPLAY_PYPI_MIRROR=address)
            (into / "locks" / name).mkdir(parents=True)
            for file in ("case.toml", "case.lock"):
                shutil.copy(folder / name / file, into / "locks" / name)


def freeze_claim(into, scratch, author, auditor):
    """A claim on a consumer's suite, which compares two candidates and cites a replay."""
    cases, result = scratch / "suite/cases", scratch / "suite/result"
    rows = write_case_file(scratch / "suite", ROWS[:2], specification="r1")
    author("import", "action-effect", rows, "-o", cases)
    scored(author, cases, [CONSUMER, write_candidate(scratch / "silent", "true")], result)
    author("export", result, "--thin", "-o", scratch / "suite/kit")
    auditor("replay", scratch / "suite/kit", "-o", scratch / "suite/replay")
    shutil.copytree(scratch / "suite/replay", result / "replays/auditor")
    author("claim", result, "--candidate", CONSUMER.name, "-o", into / "replayed-claim")


def freeze_policy(into):
    (into / "policy.toml").write_text(POLICY.format(lost="1" * 64, successor="2" * 64))
