// The command line and the basis, read once at start-up.
import { closeSync, openSync, readSync } from "node:fs";

import { MAX_DOCUMENT_BYTES, isObject, parse } from "./json.mjs";
import { BASIS_MEMBERS } from "./refund.mjs";

export const V1 = "offline-consumer-v1";
const CONTRACTS = [V1, "offline-consumer-v1.1"];
const OPTIONS = ["--basis", "--contract"];
const DEFAULT_BASIS = new URL("default-basis.json", import.meta.url);

/** Version 1 leaves open which faults are fatal, so both versions follow the list in 1.1. */
export function loadSettings(args) {
  const options = parseOptions(args);
  const contract = options.get("--contract") ?? V1;
  if (!CONTRACTS.includes(contract)) throw new Error("unknown contract");

  // One byte past the limit is enough for the parser to refuse the file.
  const basis = parse(readAtMost(options.get("--basis") ?? DEFAULT_BASIS, MAX_DOCUMENT_BYTES + 1));
  if (!isObject(basis) || !BASIS_MEMBERS.every((name) => isObject(basis[name]))) throw new Error("incomplete basis");
  return { contract, basis };
}

function parseOptions(args) {
  const options = new Map();
  for (let at = 0; at < args.length; at += 2) {
    const [name, value] = args.slice(at, at + 2);
    if (!OPTIONS.includes(name) || options.has(name) || !value) throw new Error("bad option");
    options.set(name, value);
  }
  return options;
}

function readAtMost(path, limit) {
  const buffer = Buffer.alloc(limit);
  const file = openSync(path, "r");
  try {
    let length = 0;
    while (length < limit) {
      const count = readSync(file, buffer, length, limit - length, null);
      if (count === 0) break;
      length += count;
    }
    return buffer.subarray(0, length);
  } finally {
    closeSync(file);
  }
}
