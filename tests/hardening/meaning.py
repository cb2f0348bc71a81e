"""All that a reader takes from something that verifies, in a form that can be compared."""

import dataclasses
import hashlib
from dataclasses import dataclass

from ambit_replay.cases.bundle import open_bundle
from ambit_replay.context import CommandContext
from ambit_replay.distribution.open import open_source
from ambit_replay.formats.candidate import CandidatePackage
from ambit_replay.formats.digests import digest_of

# What nothing signed names, so that a copy can leave it out. It can never gain or alter one.
OPTIONAL = ("a replay", "a private part", "a grant", "a date", "an earlier version")


@dataclass
class Meaning:
    """`report` is what `verify` gave. `claims` are sets of texts: "core", and each of `OPTIONAL`."""

    report: object
    claims: dict

    @classmethod
    def of(cls, report, options):
        meaning = cls(dataclasses.replace(report, path=None), {part: set() for part in ("core", *OPTIONAL)})
        cases = [(case.case_id, case.exposure, case.standing) for case in report.cases]
        meaning._add(
            "core", report.kind, report.trusted, cases, report.counts, report.budget, report.first_counts
        )
        for time in (each for each in report.times if each.existed_by):
            meaning._add("a date", time.claimed, time.existed_by, time.root)
        with CommandContext(options) as context:
            if report.kind == "bundle":
                bundle = open_bundle(report.path, context.keyring.verifier())
                meaning._add("core", _said(bundle.index), [each.digest for each in bundle.notices])
                meaning._add_cases(bundle.cases)
                meaning._add_earlier(bundle.earlier)
            else:
                source = open_source(report.path, context.keyring.verifier(), context.home)
                meaning._add_result(source.verified)
                meaning._add_cases(source.kit.cases.values() if source.kit else ())
                meaning._add_earlier(source.kit.replaced if source.kit else ())
        return meaning

    @property
    def digest(self):
        claims = {part: sorted(texts) for part, texts in self.claims.items()}
        return hashlib.sha256(repr((self.report, claims)).encode()).hexdigest()

    def compared_with(self, original):
        """How this differs, if that is harmless. Otherwise it fails."""
        if self.digest == original.digest:
            return "same"
        for part, claims in self.claims.items():
            assert claims <= original.claims[part], f"it gained {claims - original.claims[part]}"
        assert self.claims["core"] == original.claims["core"], "it lost a signed fact"
        lost = [part for part in OPTIONAL if self.claims[part] != original.claims[part]]
        if "a private part" in lost:
            assert len(self.report.withheld) > len(original.report.withheld), "it withholds in silence"
        if lost:
            return f"lacks {lost[0]}"
        # A timestamp or a log entry is outside the signature, and some of its bytes say nothing.
        assert dataclasses.replace(self.report, digest=original.report.digest) == original.report
        return "same, respelt"

    def _add(self, part, *facts):
        self.claims[part].add(repr(facts))

    def _add_bytes(self, blobs, *named):
        """They are read here without the product's checks, so that a missing check shows."""
        for blob in named:
            self._add("a private part", blob.digest, digest_of(blobs.path(blob.digest).read_bytes()))

    def _add_cases(self, cases):
        for case in cases:
            # Nothing pins the bytes of a kit's copy of a seal, and its timestamp is outside the signature.
            self._add("core", "sealed", _said(case.seal))
            for grant in case.grants:
                self._add("a grant", _said(grant))
            if case.task:
                trees = [archive.blob for archive in case.task.archives().values()]
                self._add_bytes(
                    case.blobs, case.seal.predicate.definition, case.seal.predicate.contents, *trees
                )
            if case.has_vault:
                self._add_bytes(case.blobs, case.seal.predicate.vault)

    def _add_earlier(self, cases):
        for case in cases:
            self._add("an earlier version", _said(case.seal))
            for layer in case.layers():
                self._add(
                    "an earlier version", layer.digest, digest_of(case.blobs.path(layer.digest).read_bytes())
                )

    def _add_result(self, verified):
        records, blobs = verified.records, verified.records.folder.blobs
        self._add(
            "core", [each.digest for each in (*records.plans, *records.amendments())], _said(verified.result)
        )
        for replay in verified.replays:
            self._add("a replay", _said(replay.countersignature), replay.independent)
        for case_id, newest in records.cases.items():
            for case in newest.versions():
                signed = filter(None, (case.seal, case.index, *case.grants))
                self._add("core", [each.digest for each in signed], case.standing)
                self._add("core", case_id, sorted(notice.digest for notice in case.notices))
                if case_id not in records.withheld.evidence:
                    compared = [case.seal.predicate.definition] if newest.amendment else []
                    self._add_bytes(blobs, case.seal.predicate.contents, *compared)
        for planned in () if records.withheld.candidates else records.plan.predicate.candidates:
            package = CandidatePackage.model_validate_json(blobs.path(planned.package.digest).read_bytes())
            self._add_bytes(blobs, planned.package, *(archive.blob for archive in package.archives()))
        for slot, attempts in records.attempts.items():
            self._add("core", slot, records.row(slot), records.counted_state(slot))
            for run in attempts:
                self._add_run(run, records)

    def _add_run(self, run, records):
        blobs, verdicts = records.folder.blobs, records.verdicts.get(run.digest, ())
        self._add("core", run.digest, [each.digest for each in verdicts])
        if evidence := records.evidence(run):
            trees = [archive.blob for archive in evidence.archives().values()]
            self._add_bytes(blobs, run.predicate.evidence, *evidence.blobs().values(), *trees)
        if run.predicate.slot.case_id not in records.withheld.findings:
            self._add_bytes(blobs, *(each.predicate.findings for each in verdicts))
            for stored in filter(None, (each.predicate.downloads for each in verdicts)):
                self._add_bytes(blobs, stored.lists, stored.packages)


def _said(statement):
    return statement.signer, statement.predicate.content_digest()
