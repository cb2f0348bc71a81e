// Frames in, responses out.
import { check } from "./check.mjs";
import { canonicalBytes, digestOf, parse, sha256 } from "./json.mjs";
import { PROFILE } from "./refund.mjs";
import { Rejection, failure, invalid } from "./rejection.mjs";
import { V1 } from "./settings.mjs";
import { SPEC_VERSION, among, either, matching, record } from "./structure.mjs";

const MAX_FRAME_BYTES = 2_097_152;
const LINE_FEED = 0x0a;

const isId = matching(/^.{1,128}$/su);
// Node's decoder forgives almost anything, so only a round trip shows that the spelling is exact.
const isBase64 = (value) => typeof value === "string" && Buffer.from(value, "base64").toString("base64") === value;
const isRequest = either(
  record({ id: isId, op: among("hello") }),
  record({ id: isId, op: among("check", "canonicalize"), document_b64: isBase64 }),
);

/** Yield each line, valid until the next is asked for. A long one is cut to one byte past the limit. */
export async function* frames(chunks) {
  const frame = Buffer.alloc(MAX_FRAME_BYTES + 1);
  let length = 0;
  for await (const chunk of chunks) {
    let start = 0;
    for (let end; (end = chunk.indexOf(LINE_FEED, start)) !== -1; start = end + 1) {
      length += chunk.copy(frame, length, start, end); // Copies only what fits.
      yield frame.subarray(0, length);
      length = 0;
    }
    length += chunk.copy(frame, length, start);
  }
  if (length > 0) yield frame.subarray(0, length);
}

/** The one response to a frame. Never throws, and never quotes the input beyond its id. */
export function respond(frame, settings) {
  let id = null;
  let result;
  try {
    const request = parseRequest(frame);
    id = request.id;
    result = perform(request, settings);
  } catch (error) {
    const { status, reason } = error instanceof Rejection ? error : failure("internal_error");
    result = { status, reason };
  }
  return { id, result: { ...result, authority: "not_evaluated" } };
}

function parseRequest(frame) {
  if (frame.length > MAX_FRAME_BYTES) throw failure("limit_exceeded");
  let request;
  try {
    request = parse(frame, MAX_FRAME_BYTES);
  } catch (error) {
    throw error instanceof Rejection ? invalid("transport") : error;
  }
  if (!isRequest(request)) throw invalid("transport");
  return request;
}

function perform(request, { contract, basis }) {
  if (request.op === "hello") return capabilities(contract);
  const document = parse(Buffer.from(request.document_b64, "base64"));
  return request.op === "check" ? acceptance(document, basis) : canonicalForm(document);
}

function capabilities(contract) {
  return {
    status: "capabilities",
    reason: "offline_snapshot",
    spec_version: SPEC_VERSION,
    profile: PROFILE,
    numeric_domain: "safe_integer_tokens_only",
    acceptance_cache: false,
    ...(contract === V1 ? {} : { contract }),
  };
}

function canonicalForm(document) {
  const bytes = canonicalBytes(document);
  return {
    status: "canonicalized",
    reason: "supported_subset",
    canonical_b64: bytes.toString("base64"),
    sha256: sha256(bytes),
  };
}

function acceptance(description, basis) {
  check(description, basis);
  return {
    status: "accepted_partial",
    reason: "declared_partial",
    description_digest: digestOf(description),
    effect_count: description.effects.length,
    unresolved_count: description.unknowns.length,
  };
}
