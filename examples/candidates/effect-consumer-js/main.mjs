// An Action Effect offline consumer: node main.mjs [--basis PATH] [--contract ID]
import { once } from "node:events";

import { frames, respond } from "./protocol.mjs";
import { loadSettings } from "./settings.mjs";

// The contract wants fixed text here, with no path, argument, content or trace.
const CANNOT_START =
  "Cannot start: give each option at most once, a known contract, and a readable basis " +
  "in strict JSON (UTF-8, no byte-order mark) whose five members are objects.";
const STREAM_FAILED = "Stopped: standard input or output failed.";

function exit(code, message) {
  console.error(message);
  process.exit(code);
}

let settings;
try {
  settings = loadSettings(process.argv.slice(2));
} catch {
  exit(2, CANNOT_START);
}

for (const stream of [process.stdin, process.stdout]) stream.on("error", () => exit(1, STREAM_FAILED));

for await (const frame of frames(process.stdin)) {
  const line = `${JSON.stringify(respond(frame, settings))}\n`;
  // Waiting for a slow reader keeps responses from piling up in memory.
  if (!process.stdout.write(line)) await once(process.stdout, "drain");
}
