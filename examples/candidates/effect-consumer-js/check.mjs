// The contract's order of checks, from stage 3 on. Each stage relies on those before it.
import { isObject } from "./json.mjs";
import { AMOUNT, PROFILE, PROFILE_DIGEST, checkBindings, checkProjection, unknownQuantities } from "./refund.mjs";
import { invalid, unsupported, untrusted } from "./rejection.mjs";
import { SPEC_VERSION, allDistinct, isDescription } from "./structure.mjs";

/** Return if the parsed description is accepted; otherwise throw the first rejection that applies. */
export function check(description, basis) {
  if (!isObject(description) || typeof description.spec_version !== "string") throw invalid("structure");
  if (description.spec_version !== SPEC_VERSION) throw unsupported("spec_version");
  if (!isDescription(description)) throw invalid("structure");
  if (!referencesResolve(description)) throw invalid("references");
  if (description.critical_extensions.length > 0) throw unsupported("critical_extension");
  if (description.profile !== PROFILE) throw unsupported("profile");
  if (description.profile_digest.value !== PROFILE_DIGEST) throw untrusted("profile_binding");
  if (!isPartialDeclaration(description)) throw unsupported("evidence_scope");
  checkBindings(description, basis);
  checkProjection(description, basis);
}

function referencesResolve(description) {
  const { coverage, effects, evidence, relations } = description;
  const evidenceIds = new Set(evidence.map((item) => item.evidence_id));
  const quantityNames = new Map(effects.map((effect) => [effect.effect_id, effect.quantities.map(({ name }) => name)]));
  const isEffect = (id) => quantityNames.has(id);
  const isOpenAmount = ({ effect_id: id, quantity_name: name }) =>
    isEffect(id) && name === AMOUNT && !quantityNames.get(id).includes(AMOUNT);
  const targets = unknownQuantities(description);

  return (
    evidenceIds.size === evidence.length &&
    quantityNames.size === effects.length &&
    [...quantityNames.values()].every(allDistinct) &&
    [coverage, ...effects, ...relations].every((citer) => citer.evidence_refs.every((id) => evidenceIds.has(id))) &&
    relations.every(({ from, to }) => isEffect(from) && isEffect(to)) &&
    targets.every(isOpenAmount) &&
    allDistinct(targets.map((target) => target.effect_id))
  );
}

function isPartialDeclaration({ coverage, effects, evidence }) {
  return (
    coverage.scope === "direct" &&
    coverage.completeness === "partial" &&
    effects.every(({ modality }) => modality !== "observed") &&
    evidence.every(({ kind }) => kind === "declaration")
  );
}
