// Runs an agent, and logs each line that passes to or from it: record.ts LOG PROGRAM [ARGUMENT]...

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";
import type { RecordedFrame } from "./frames.ts";

const [log = "", program = "", ...args] = process.argv.slice(2);
const agent = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });

// Log each line before forwarding it: a client may kill the agent as soon as it has its response.
function relay(from: RecordedFrame["from"], input: Readable, output: Writable) {
  return createInterface(input).on("line", (text) => {
    appendFileSync(log, `${JSON.stringify({ from, text })}\n`);
    output.write(`${text}\n`);
  });
}

relay("client", process.stdin, agent.stdin).on("close", () => agent.stdin.end());
relay("onbook", agent.stdout, process.stdout);
agent.on("close", (status) => {
  process.exitCode = status ?? 1;
  process.stdin.destroy();
});
