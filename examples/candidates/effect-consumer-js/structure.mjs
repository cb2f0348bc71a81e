// The shape of a description (stage 4). A rule is a function from a value to true or false.
import { isObject } from "./json.mjs";
import { isUri } from "./uri.mjs";

export const SPEC_VERSION = "0.1.0-draft.1";

export const isText = (value) => typeof value === "string" && value !== "";
export const allDistinct = (strings) => new Set(strings).size === strings.length;
export const matching = (pattern) => (value) => typeof value === "string" && pattern.test(value);
export const among = (...choices) => (value) => choices.includes(value);
export const either = (...rules) => (value) => rules.some((rule) => rule(value));
const both = (first, second) => (value) => first(value) && second(value);
const optional = (rule) => (value) => value === undefined || rule(value);
const list = (rule, max) => (value) => Array.isArray(value) && value.length <= max && value.every(rule);
const stringSet = (rule, max) => both(list(rule, max), allDistinct);

/** An object with these members and no others. An absent member meets its rule as undefined. */
export const record = (rules) => (value) =>
  isObject(value) &&
  Object.keys(value).every((name) => Object.hasOwn(rules, name)) &&
  Object.entries(rules).every(([name, rule]) => rule(value[name]));

const digest = record({ algorithm: among("sha-256"), value: matching(/^[0-9a-f]{64}$/) });
const binding = record({ reference: isText, digest });
const citations = stringSet(isText, 256);

const slot = either(
  record({ state: among("known"), namespace: isUri, value: isText }),
  record({ state: among("unknown"), reason: isText }),
  record({ state: among("none") }),
);

const quantity = record({
  name: isUri,
  value: matching(/^(?:0|-?[1-9][0-9]{0,77})$/),
  unit: isText,
  scale: matching(/^(?:[0-9]|1[0-8])$/),
});

const effect = both(
  record({
    effect_id: isText,
    category: isUri,
    operation: isUri,
    resource: slot,
    destination: slot,
    data_class: slot,
    quantities: list(quantity, 64),
    modality: among("may", "observed"),
    occurrence_ref: optional(isText),
    evidence_refs: citations,
  }),
  (value) => value.modality !== "observed" || value.occurrence_ref !== undefined,
);

const evidence = record({
  evidence_id: isText,
  kind: among("declaration", "observation", "analysis", "review"),
  source: isUri,
  artifact_ref: isUri,
  artifact_digest: digest,
  scope: isText,
});

const unknown = either(
  record({
    code: among("unknown_quantity"),
    scope: isText,
    target: record({ effect_id: isText, quantity_name: isUri }),
  }),
  record({
    code: among(
      "conflicting_evidence",
      "missing_context",
      "unmapped",
      "unobserved_descendants",
      "unresolved_identity",
      "unsupported_implementation",
    ),
    scope: isText,
  }),
);

export const isDescription = record({
  spec_version: among(SPEC_VERSION),
  profile: isUri,
  profile_digest: digest,
  record_id: isUri,
  invocation: binding,
  implementation: binding,
  context: binding,
  mapping: record({ id: isUri, revision: isText, digest }),
  coverage: record({
    scope: among("direct", "transitive"),
    completeness: among("partial", "bounded_claim"),
    assumptions: stringSet(isText, 64),
    evidence_refs: citations,
  }),
  effects: list(effect, 256),
  evidence: list(evidence, 256),
  unknowns: list(unknown, 256),
  relations: list(record({ from: isText, to: isText, kind: isUri, evidence_refs: citations }), 1024),
  critical_extensions: stringSet(isUri, 64),
  extensions: both(isObject, (value) => list(isUri, 64)(Object.keys(value))),
});
