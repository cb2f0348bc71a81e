// What the pinned refund profile asks of a description and its basis (stages 9 and 10).
import { digestOf } from "./json.mjs";
import { invalid, untrusted } from "./rejection.mjs";
import { isText, matching } from "./structure.mjs";
import { isUri } from "./uri.mjs";

const EXAMPLE = "https://example.org";
export const PROFILE = `${EXAMPLE}/profiles/refund/0.1.0-draft.1`;
export const PROFILE_DIGEST = "dddac40519b57620ca8b6fec558746ed8fb1f6ddf77263fd93cf5b2b582f2e00";
export const AMOUNT = `${EXAMPLE}/quantities/amount`;
export const BASIS_MEMBERS = ["input", "implementation", "context", "mapping", "declaration"];

const MAPPING = { id: `${EXAMPLE}/mappings/refund`, revision: "1" };
const DECLARATION = `${EXAMPLE}/local-fixtures/synthetic-basis#declaration`;

const isMinorAmount = matching(/^(?:0|[1-9][0-9]{0,11})$/);
const has = (object, members) => Object.entries(members).every(([name, value]) => object[name] === value);

export const unknownQuantities = (description) =>
  description.unknowns.filter(({ code }) => code === "unknown_quantity").map(({ target }) => target);

export function checkBindings(description, basis) {
  // References are opaque keys: they stay the same whichever file the basis came from.
  const binds = ({ reference, digest }, member) =>
    reference === `synthetic-basis.json#${member}` && digest.value === digestOf(basis[member]);
  const declarationDigest = digestOf(basis.declaration);
  const isDeclared = (evidence) =>
    has(evidence, { artifact_ref: DECLARATION, source: basis.declaration.issuer }) &&
    evidence.artifact_digest.value === declarationDigest;

  const bound =
    binds(description.invocation, "input") &&
    binds(description.implementation, "implementation") &&
    binds(description.context, "context") &&
    has(description.mapping, MAPPING) &&
    description.mapping.digest.value === digestOf(basis.mapping) &&
    description.evidence.every(isDeclared);
  if (!bound) throw untrusted("artifact_binding");
}

/** Stages 10a to 10d. Version 1.1 demands this order and version 1 allows it. */
export function checkProjection(description, basis) {
  if (!isApplicable(basis)) throw untrusted("applicability");
  if (description.effects.length !== 1) throw untrusted("effect_projection");

  // After stage 5, an unknown quantity can only be the amount of this effect, and there is at most one.
  const [effect] = description.effects;
  const amountIsUnknown = unknownQuantities(description).length > 0;
  if (!amountIsUnknown && !effect.quantities.some(({ name }) => name === AMOUNT)) throw invalid("structure");

  const projected =
    isRefundOf(effect, basis.input.order) &&
    statesAmount(effect.quantities, basis.input.amount_minor) &&
    description.relations.length === 0 &&
    effect.evidence_refs.length > 0 &&
    description.coverage.evidence_refs.length > 0 &&
    description.unknowns.some(({ code }) => code === "unobserved_descendants");
  if (!projected) throw untrusted("effect_projection");
}

function isApplicable({ input, implementation, context, mapping, declaration }) {
  return (
    has(input, { operation: "refund", currency: "USD" }) &&
    isText(input.order) &&
    (input.amount_minor === undefined || isMinorAmount(input.amount_minor)) &&
    has(implementation, { name: "synthetic-refund-tool", version: "1.0.0", visibility: "declared" }) &&
    has(context, { destination: "original-payment", environment: "synthetic" }) &&
    isText(context.account) &&
    has(mapping, MAPPING) &&
    isUri(declaration.issuer)
  );
}

function isRefundOf(effect, order) {
  const isKnown = (slot, path, value) => has(slot, { state: "known", namespace: `${EXAMPLE}/${path}`, value });
  return (
    effect.category === `${EXAMPLE}/effects/funds-transfer/1` &&
    effect.operation === `${EXAMPLE}/operations/refund/1` &&
    effect.modality === "may" &&
    effect.occurrence_ref === undefined &&
    isKnown(effect.resource, "resource-types/order", order) &&
    isKnown(effect.destination, "destination-types/payment", "original-payment") &&
    isKnown(effect.data_class, "classification", "synthetic-transaction")
  );
}

// The amount is by now either known or declared unknown, never both, so the quantities alone tell which.
function statesAmount(quantities, amount) {
  if (amount === undefined) return quantities.length === 0;
  return quantities.length === 1 && has(quantities[0], { name: AMOUNT, value: amount, unit: "USD", scale: "2" });
}
