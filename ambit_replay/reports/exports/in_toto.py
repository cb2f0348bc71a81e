"""A verified result as an in-toto layout and links, which stock `in-toto-verify` checks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from in_toto.models.layout import Layout, Step
from in_toto.models.link import Link
from in_toto.models.metadata import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from ambit_replay.formats.digests import to_hex
from ambit_replay.formats.document import canonical_json
from ambit_replay.formats.statement import DelegatedKey, Predicate
from ambit_replay.results.verify import VerifiedResult
from ambit_replay.trust.attestation import Attestation
from ambit_replay.trust.identity import Secrets
from ambit_replay.trust.keys import PublicKey, decode_public_key

# A result stays true, and an expired layout would stop anyone from checking it.
_EXPIRES = "2999-12-31T00:00:00Z"


@dataclass
class ChainStep:
    """What one signer did at one stage. Each artifact is named `KIND/HEX`, by its digest."""

    name: str
    signer: str
    materials: set[str] = field(default_factory=set)
    products: set[str] = field(default_factory=set)
    # The keys that made those signatures.
    keys: dict[str, PublicKey] = field(default_factory=dict)

    def link(self) -> Link:
        return Link(name=self.name, materials=_hashed(self.materials), products=_hashed(self.products))

    def link_name(self, key: PublicKey) -> str:
        return f"{self.name}.{functionary(key)['keyid'][:8]}.link"


def chain_of(verified: VerifiedResult) -> list[ChainStep]:
    """One step for each stage and signer, in order. The last closes the result, and takes in all the rest."""
    steps: dict[tuple[str, str], ChainStep] = {}
    uses: Counter[str] = Counter()
    for stage, product, statement, materials in _deeds(verified):
        if (stage, statement.signer) not in steps:
            uses[stage] += 1
            name = stage if uses[stage] == 1 else f"{stage}-{uses[stage]}"
            steps[stage, statement.signer] = ChainStep(name, statement.signer)
        step, key = steps[stage, statement.signer], statement.predicate.signer_key
        step.products.add(_artifact(product, statement.digest))
        step.materials.update(materials)
        if encoded := key.key if isinstance(key, DelegatedKey) else key:
            step.keys[encoded] = decode_public_key(encoded)
    *earlier, closing = steps.values()
    closing.materials.update(*(step.products for step in earlier))
    return [*earlier, closing]


def _deeds(verified: VerifiedResult) -> Iterator[tuple[str, str, Attestation[Predicate], list[str]]]:
    records = verified.records
    runs = [run for slot, _ in records.slots() for run in records.attempts.get(slot, ())]
    seals = {
        (case_id, version.amendment_digest): _artifact("seal", version.seal.digest)
        for case_id, case in records.cases.items()
        for version in case.versions()
    }
    yield from (("seal", "seal", version.seal, []) for version in records.case_versions())
    for plan in records.plans:
        yield "plan", "plan", plan, [seals[case.case_id, None] for case in plan.predicate.cases]
    for run in runs:
        said = run.predicate
        yield "run", "run", run, [_artifact("plan", said.plan), seals[said.slot.case_id, None]]
    for amendment in records.amendments():
        yield "amend", "amendment", amendment, [seals[amendment.predicate.case_id, amendment.digest]]
    for run in runs:
        for verdict in records.verdicts.get(run.digest, ()):
            stage = "adjudicate" if verdict.predicate.ruling else "judge"
            seal = seals[run.predicate.slot.case_id, verdict.predicate.amendment]
            yield stage, "verdict", verdict, [_artifact("run", run.digest), seal]
    yield "close", "result", verified.result, []


def layout_of(steps: Sequence[ChainStep], keys: Sequence[PublicKey], readme: str) -> Layout:
    """`keys` sign the steps' links. The layout names the result, so that no other chain passes under it."""
    layout, closing = Layout(expires=_EXPIRES, readme=readme), steps[-1]
    for step, key in zip(steps, keys, strict=True):
        layout.add_functionary_key(functionary(key))
        sources = [each for each in steps if each.products & step.materials]
        # A rule passes where there is nothing to apply it to, so each list must hold something.
        materials = [["REQUIRE", min(each.products & step.materials)] for each in sources]
        materials += [["MATCH", "*", "WITH", "PRODUCTS", "FROM", each.name] for each in sources]
        products = [["REQUIRE", min(step.products)]]
        if step is closing:
            products.append(["CREATE", min(step.products)])
        else:
            products.append(["MATCH", "*", "WITH", "MATERIALS", "FROM", closing.name])
        layout.steps.append(
            Step(
                name=step.name,
                pubkeys=[functionary(key)["keyid"]],
                expected_materials=[*materials, ["DISALLOW", "*"]],
                expected_products=[*products, ["DISALLOW", "*"]],
            )
        )
    return layout


def functionary(key: PublicKey) -> dict[str, Any]:
    """Describe a public key as an in-toto layout lists it."""
    converted = SSlibKey.from_crypto(key.key)
    return {**converted.to_dict(), "keyid": converted.keyid}


def signed(document: Layout | Link, secrets: Secrets) -> bytes:
    """Sign an in-toto layout or link."""
    envelope = Envelope.from_signable(document)
    envelope.create_signature(CryptoSigner(secrets.signing))
    return canonical_json(envelope.to_dict())


def is_link_of(data: Any, step: ChainStep, key: PublicKey) -> bool:
    """Whether parsed JSON is exactly this step's link, signed by that key."""
    try:
        envelope = Envelope.from_dict(data)
        envelope.verify_signature(functionary(key))
    # The library lets out many kinds of error for a malformed link, and each means no.
    except Exception:  # noqa: BLE001
        return False
    return bool(envelope.payload == Envelope.from_signable(step.link()).payload)


def _artifact(kind: str, digest: str) -> str:
    return f"{kind}/{to_hex(digest)}"


def _hashed(names: Iterable[str]) -> dict[str, dict[str, str]]:
    return {name: {"sha256": name.partition("/")[2]} for name in sorted(names)}
