// The contract's JSON subset (stages 1 and 2) and its canonical form.
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";

import { failure, invalid, unsupported } from "./rejection.mjs";

export const MAX_DOCUMENT_BYTES = 1_048_576;
const MAX_DEPTH = 64;

const [QUOTE, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\[]{}');
// JSON.parse alone hides repeated names and the spelling of numbers, so we also walk the tokens.
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[-0-9][-+.0-9eE]*|[{}:]/g;
const INTEGER = /^-?[0-9]+$/;

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** Parse bytes, or throw the first rejection that applies: limits, then syntax, then numbers. */
export function parse(bytes, maxBytes = MAX_DOCUMENT_BYTES) {
  if (bytes.length > maxBytes || isTooDeep(bytes)) throw failure("limit_exceeded");
  if (!isUtf8(bytes)) throw invalid("syntax");
  const text = bytes.toString("utf8"); // Keeps a byte-order mark, which JSON.parse then refuses.
  let value;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw error instanceof SyntaxError ? invalid("syntax") : error;
  }
  checkTokens(text);
  return value;
}

// Works on raw bytes, because depth is decided before the text is known to be JSON, or even UTF-8.
function isTooDeep(bytes) {
  let depth = 0;
  let inString = false;
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) {
      inString = !inString;
    } else if (inString) {
      if (byte === BACKSLASH) at++;
    } else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
      if (++depth > MAX_DEPTH) return true;
    } else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) {
      depth--;
    }
  }
  return false;
}

// The text is valid JSON by now, so the string before a colon names a member of the innermost open object.
function checkTokens(text) {
  const openObjects = [];
  let lastString;
  let numbersSupported = true;
  for (const [token] of text.matchAll(TOKEN)) {
    if (token === "{") {
      openObjects.push(new Set());
    } else if (token === "}") {
      openObjects.pop();
    } else if (token === ":") {
      const names = openObjects.at(-1);
      if (names.has(lastString)) throw invalid("syntax");
      names.add(lastString);
    } else if (token.startsWith('"')) {
      lastString = JSON.parse(token);
      if (!lastString.isWellFormed()) throw invalid("syntax");
    } else {
      numbersSupported &&= INTEGER.test(token) && Number.isSafeInteger(Number(token));
    }
  }
  if (!numbersSupported) throw unsupported("numeric_domain");
}

// RFC 8785 is defined by JavaScript's own rules: sort() compares UTF-16 code units, and
// JSON.stringify writes the right escapes and turns -0 into 0.
function canonicalText(value) {
  if (Array.isArray(value)) return `[${value.map(canonicalText).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const member = (name) => `${JSON.stringify(name)}:${canonicalText(value[name])}`;
  return `{${Object.keys(value).sort().map(member).join(",")}}`;
}

export const canonicalBytes = (value) => Buffer.from(canonicalText(value), "utf8");
export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
export const digestOf = (value) => sha256(canonicalBytes(value));
