import assert from "node:assert/strict";
import { test } from "node:test";
import { builtProgram, parseJsonLines, TestEnvironment } from "./support/environment.ts";
import { validateFrames } from "./support/frames.ts";
import { textReply, toolCallReply } from "./support/model.ts";

/** A line of JSON that the Rust client prints for each message that it parses. */
type OutputLine = { sessionUpdate?: string; asked?: object; stopReason?: string };

test("the Rust SDK approves a call and parses every update", async (t) => {
  const env = await TestEnvironment.create(t);
  const agent = env.recordedAgent();
  const write = { path: "a.txt", content: "a" };
  env.model.setReplies(toolCallReply({ write }), textReply("Done.", "Good."));

  const output = await env.run([builtProgram("onbook-outsider"), "Write it", ...agent.command]);
  const outputLines = parseJsonLines<OutputLine>(output);
  assert.deepEqual(
    outputLines.filter((line) => !line.sessionUpdate),
    [{ asked: write }, { stopReason: "end_turn" }],
  );
  assert.equal(env.readFile("a.txt"), "a");

  // Only the kinds of session updates have no space in them.
  const updates = validateFrames(agent.frames()).filter((kind) => !kind.includes(" "));
  assert.ok(updates.includes("tool_call") && updates.includes("agent_message_chunk"));
  assert.deepEqual(
    outputLines.flatMap((line) => line.sessionUpdate ?? []),
    updates,
  );
});
