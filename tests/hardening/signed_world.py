"""Valid bundles and results, written document by document with no sandbox, so that a test can break one rule.

Each maker takes the members to change as keywords, and `by` for another signer.
"""

import itertools
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
import tomli_w
import zstandard

import ambit_replay
from ambit_replay.cases.bundle import ARTIFACT_TYPE, TAG
from ambit_replay.cases.verify import DOCUMENT_TYPE, TREE_TYPE, VAULT_TYPE
from ambit_replay.formats.candidate import CandidateDefinition, CandidatePackage
from ambit_replay.formats.case import CaseContents, CaseDefinition
from ambit_replay.formats.custody import Grant, Index, Notice, Seal
from ambit_replay.formats.digests import digest_of, new_salt
from ambit_replay.formats.document import Archive, Blob
from ambit_replay.formats.evidence import Evidence
from ambit_replay.formats.plan import Plan, PlannedCandidate, Slot
from ambit_replay.formats.result import Countersignature, Result, Run, Verdict, Withheld
from ambit_replay.formats.states import State
from ambit_replay.store.blobs import Blobs
from ambit_replay.store.oci.layout import Descriptor, write_layout
from ambit_replay.store.trees.entries import file_entry
from ambit_replay.store.trees.tar import tar_chunks
from ambit_replay.trust.attestation import MEDIA_TYPE, sign
from ambit_replay.trust.identity import Identity
from ambit_replay.trust.policy import ROLES, TrustedSigner, TrustFile, TrustPolicy
from ambit_replay.trust.verifier import Verifier

# Each is trusted in the role of that name. EVERYONE is trusted in all, and STRANGER in none.
AUTHOR, RUNNER, JUDGE, ADJUDICATOR, REPLAYER, WITNESS, EVERYONE, STRANGER = (
    Identity.generate() for _ in range(8)
)
TRUSTED = {
    **{
        role: (who, [role])
        for role, who in zip(ROLES, (AUTHOR, RUNNER, JUDGE, ADJUDICATOR, REPLAYER, WITNESS), strict=True)
    },
    "everyone": (EVERYONE, list(ROLES)),
}
NOTHING = digest_of(b"nothing has this digest")
RECIPIENT, OTHER_RECIPIENT = AUTHOR.public.recipient, JUDGE.public.recipient
PASSED_CHECK = {"ok": True, "repeats": 1, "checked": "2025-01-01T00:00:00Z"}
LOCK = {"request": NOTHING, "platform": "linux/amd64", "placement": "root", "root": NOTHING, "variables": {}}
ENVIRONMENT = {"spec": {}, "root": NOTHING, "variables": {}}
_stored = {}


def day(number):
    """Cases are sealed on day 0, planned on day 10, run on day 20 and judged on day 30."""
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)


def refused(words):
    return pytest.raises(ambit_replay.VerificationError, match=words)


def blob(data):
    _stored[digest_of(data)] = data
    return Blob(digest=digest_of(data), size=len(data))


def tree(content):
    tar = b"".join(tar_chunks([file_entry(b"file", content)]))
    return Archive(digest=digest_of(tar), size=len(tar), blob=blob(zstandard.compress(tar)))


def signed(model, who, when, members, changes):
    changes = dict(changes)
    who = changes.pop("by", who)
    attestation = sign(model.model_validate({"signed_at": day(when), **members, **changes}), who)
    blob(attestation.raw)
    return attestation


@dataclass
class Case:
    seal: object
    contents: CaseContents

    @property
    def case_id(self):
        return self.seal.predicate.case_id

    def task(self):
        trees = (self.contents.base, self.contents.input, *self.contents.environment.archives())
        documents = (self.seal.predicate.definition, self.seal.predicate.contents)
        return [Descriptor.of(each, DOCUMENT_TYPE) for each in documents] + [
            Descriptor.of(each.blob, TREE_TYPE) for each in trees
        ]

    def vault(self):
        return [Descriptor.of(self.seal.predicate.vault, VAULT_TYPE)]

    def grant(self, to=JUDGE, **changes):
        people = {"to_signer": to.signer, "to_recipient": to.public.recipient, "wrapped_key": ""}
        return signed(Grant, AUTHOR, 0, {"case_id": self.case_id, "recipient": RECIPIENT, **people}, changes)

    def notice(self, action, when=5, **changes):
        key = {"key": "the key", "recipient": RECIPIENT} if action == "reveal" else {}
        return signed(Notice, AUTHOR, when, {"case_id": self.case_id, "action": action, **key}, changes)


def make_case(name="greeting", exposure="protected", *, defined=None, contents=None, **seal):
    """What is `defined` goes in the definition, and in the seal where that repeats it."""
    base, task, oracle = tree(b"base"), tree(name.encode()), {"kind": "command", "isolation": "black-box"}
    definition = CaseDefinition.model_validate(
        {
            **dict.fromkeys(("processes", "services", "phases", "requires", "arguments"), ()),
            "budget": {},
            "variables": {},
            "profile": {},
            "environment": ENVIRONMENT,
            "cutoff": day(-9),
            "salt": new_salt(),
            "platform": "linux/amd64",
            "case_class": "synthetic_supplement",
            "base": base.digest,
            "input": task.digest,
            "provenance": NOTHING,
            "oracle": {**oracle, "commitment": NOTHING},
            **(defined or {}),
        }
    )
    parts = {
        "salt": new_salt(),
        "name": name,
        "tags": ["tag"],
        "base": base,
        "input": task,
        "environment": LOCK,
    }
    listed = CaseContents.model_validate({**parts, **(contents or {})})
    members = {
        **{
            key: getattr(definition, key)
            for key in ("case_class", "cutoff", "platform", "requires", "profile")
        },
        "oracle_kind": definition.oracle.kind,
        "isolation": definition.oracle.isolation,
        "definition": blob(definition.to_bytes()),
        "contents": blob(listed.to_bytes()),
        "exposure": exposure,
        "vault": blob(f"vault of {name}".encode()),
        "recipient": RECIPIENT,
        "name": None if exposure == "protected" else name,
        "key": "the key" if exposure == "public" else None,
    }
    return Case(signed(Seal, AUTHOR, 0, members, seal), listed)


def make_index(cases, notices=(), **changes):
    members = {
        "series": new_salt(),
        "cases": [{"case_id": case.case_id, "seal": case.seal.digest} for case in cases],
        "notices": [{"case_id": each.predicate.case_id, "notice": each.digest} for each in notices],
    }
    return signed(Index, AUTHOR, 6, members, changes)


def make_candidate(name="agent", *, defined=None, package=None, **planned):
    files = tree(name.encode())
    definition = CandidateDefinition(
        **{"name": name, "command": ["run"], "files": files.digest, **(defined or {})}
    )
    packed = CandidatePackage(**{"definition": definition, "files": files, **(package or {})})
    declared = {key: getattr(definition, key) for key in ("name", "models", "capabilities", "postures")}
    stored = {"digest": definition.content_digest(), "package": blob(packed.to_bytes())}
    return PlannedCandidate(**{**declared, **stored, **planned})


def make_tape(*lines):
    text = b"".join(json.dumps(line).encode() + b"\n" for line in lines)
    return {"blob": blob(zstandard.compress(text)), "size": len(text)}


def store(folder, *blobs):
    """Write these blobs, and all that those which are documents name."""
    target = Blobs(folder)
    target.folder.mkdir(parents=True, exist_ok=True)
    for digest in (each if isinstance(each, str) else each.digest for each in blobs):
        if digest in _stored and not target.has(digest):
            target.path(digest).write_bytes(_stored[digest])
            store(folder, *(each.decode() for each in re.findall(rb"sha256:\w{64}", _stored[digest])))


def statements(*attestations):
    return [Descriptor.of(blob(each.raw), MEDIA_TYPE) for each in attestations]


def write_layers(folder, layers):
    store(folder, *layers)
    write_layout(folder, ARTIFACT_TYPE, TAG, layers)
    return folder


def write_bundle(folder, *cases, more=(), index=None):
    """`more` are its grants and notices."""
    index = index or make_index(cases, [each for each in more if isinstance(each.predicate, Notice)])
    parts = [layer for case in cases for layer in (*statements(case.seal), *case.task(), *case.vault())]
    return write_layers(folder, [*statements(index, *more), *parts])


class ResultMaker:
    """A result's folder. It keeps its own account of the rows, so as not to lean on the code under test."""

    def __init__(self, path, *cases, candidates=None, planned=None, **changes):
        self.path, self.cases = path, cases or (make_case(),)
        self.case, candidates = self.cases[0], candidates or [make_candidate()]
        members = {
            "cases": [
                {"case_id": each.case_id, "seal": each.seal.digest, **(planned or {})} for each in self.cases
            ],
            "nonce": new_salt(),
            "candidates": candidates,
            "repeats": 1,
            "retries": 1,
            "budget": {},
            "judges": [JUDGE.signer, EVERYONE.signer],
        }
        self._runner = changes.get("by", RUNNER)
        self.plan = signed(Plan, RUNNER, 10, members, changes)
        store(
            path,
            *(each.seal.predicate.contents for each in self.cases),
            *(each.package for each in candidates),
        )
        self._root("plan", self.plan)
        self.add("cases", *(each.seal for each in self.cases))
        repeats = range(1, min(self.plan.predicate.repeats, 3) + 1)
        self.slots = self.plan.predicate.only or [
            Slot(case_id=case.case_id, candidate=candidate.digest, repeat=repeat)
            for case, candidate, repeat in itertools.product(self.cases, candidates, repeats)
        ]
        self.runs, self.verdicts, self.result = defaultdict(list), {}, None

    def file(self, shelf, attestation):
        return self.path / shelf / f"{attestation.digest[7:]}.sigstore.json"

    def blob_file(self, named):
        return Blobs(self.path).path(named.digest)

    def add(self, shelf, *attestations):
        (self.path / shelf).mkdir(exist_ok=True)
        for each in attestations:
            self.file(shelf, each).write_bytes(each.raw)

    def withhold(self, **parts):
        (self.path / "withheld.json").write_bytes(Withheld(**parts).to_bytes())

    def run(self, number=0, *, shows=None, exit_code=0, **changes):
        """An attempt at the planned run of that number. `shows` changes its evidence."""
        slot, facts = self.slots[number], {"salt": new_salt(), "case_environment": NOTHING}
        if changes.get("ending") in ("fault", "not-started"):
            facts["fault"] = "The disk failed."
        else:
            streams = {
                name: {"kept": blob(name.encode()), "size": 6, "truncated": False}
                for name in ("stdout", "stderr")
            }
            trees = {name: tree(name.encode()) for name in ("workspace", "output")}
            facts["products"] = {"exit_code": exit_code, **streams, **trees}
            facts["probe"] = {"interfaces": ["lo"], "routes": [], "mounts": [], "method": "a test's word"}
        evidence = blob(Evidence.model_validate({**facts, **(shows or {})}).to_bytes())
        members = {
            "plan": self.plan.digest,
            "slot": slot,
            "attempt": len(self.runs[slot]) + 1,
            "milliseconds": 1,
            "ending": "completed",
            "seal_probe_passed": "probe" in facts,
            "evidence": evidence,
            "sandbox": {"name": "docker", "version": "1", "emulated": False, "enforcement": {}},
        }
        run = signed(Run, self._runner, 20, members, changes)
        store(self.path, evidence)
        self.add("runs", run)
        self.runs[slot].append(run)
        return run

    def judge(self, judged, **changes):
        earlier, findings = self.verdicts.get(judged.digest), blob(new_salt().encode())
        members = {
            "run": judged.digest,
            "judgement": "passed",
            "state": State.SUCCESS,
            "findings": findings,
            "exit_status_judged": False,
            "supersedes": earlier and earlier.digest,
        }
        verdict = self.verdicts[judged.digest] = signed(Verdict, JUDGE, 30, members, changes)
        store(self.path, findings)
        self.add("verdicts", verdict)
        return verdict

    def row(self, number=0, **changes):
        slot = self.slots[number]
        runs, verdict, state = self.runs[slot], None, State.UNSUPPORTED
        if runs:
            verdict = self.verdicts.get(runs[-1].digest)
            faulty = runs[-1].predicate.ending in ("fault", "not-started")
            state = verdict.predicate.state if verdict else State.INFRASTRUCTURE if faulty else State.PENDING
        attempts = [run.digest for run in runs]
        return {
            "slot": slot,
            "attempts": attempts,
            "verdict": verdict and verdict.digest,
            "state": state,
            **changes,
        }

    def close(self, **changes):
        rows, earlier = [self.row(number) for number in range(len(self.slots))], self.result
        if earlier:
            self.add("superseded", earlier)
        members = {"plan": self.plan.digest, "rows": rows, "supersedes": earlier and earlier.digest}
        self.result = signed(Result, self._runner, 31, members, changes)
        self._root("result", self.result)
        return self

    def finish(self, **verdict):
        """Run, judge and close it all."""
        for number in range(len(self.slots)):
            self.judge(self.run(number), **verdict)
        return self.close()

    def replay(self, path=None, *, by=REPLAYER, said=None, **plan):
        """A replay that endorses this result, unless `said` changes its countersignature."""
        path = path or self.path / "replays" / new_salt()[:8]
        plan = {"replays": self.result.digest, "only": self.slots, "judges": [by.signer], **plan}
        same = {"candidates": self.plan.predicate.candidates, "repeats": self.plan.predicate.repeats}
        replay = ResultMaker(path, *self.cases, by=by, **same | plan)
        return replay.finish(by=by).countersign(self, **said or {})

    def countersign(self, original, **changes):
        members = {
            "result": original.result.digest,
            "replay": self.result.digest,
            "tape": "none",
            "outcome": "identical",
            "verdicts": "rechecked",
            "replayed": len(self.slots),
            "replayable": len(original.slots),
        }
        self._root("countersignature", signed(Countersignature, self._runner, 40, members, changes))
        return self

    def _root(self, name, attestation):
        (self.path / f"{name}.sigstore.json").write_bytes(attestation.raw)


def options(beside, trusted=TRUSTED, **policy):
    """An auditor's, with an empty home. A name that ends in a digit is another key of the one without it."""
    signers = [
        {"name": name.rstrip("0123456789"), "key": who.signer, "roles": roles}
        for name, (who, roles) in trusted.items()
    ]
    path = beside.with_name("trust.toml")
    path.write_text(tomli_w.dumps({"public_sigstore": False, **policy, "signer": signers}))
    return ambit_replay.Options(home=path.with_name("home"), cache=path.with_name("cache"), trust=[path])


def verifier():
    signers = [
        TrustedSigner(name=name, key=who.signer, roles=roles) for name, (who, roles) in TRUSTED.items()
    ]
    return Verifier(TrustPolicy(None, [TrustFile(signers=signers)]))


def verify(thing, *, policy=None, **choices):
    path = getattr(thing, "path", thing)
    return ambit_replay.verify(path, options=options(path, **policy or {}), **choices)


def refuses(thing, words, **choices):
    with refused(words):
        verify(thing, **choices)


def states(thing, **choices):
    return {state: count for state, count in verify(thing, **choices).counts.items() if count}
