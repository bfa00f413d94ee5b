import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { TestEditor } from "./support/editor.ts";
import { TestEnvironment } from "./support/environment.ts";
import { validateFrames } from "./support/frames.ts";
import { textReply, toolCallReply } from "./support/model.ts";
import { stdio } from "./support/transports.ts";

const BROKEN_SOURCE = "\ufeffadd() { echo $(($1 - $2)); }\r\n";

test("acpx plans, edits and runs the tests, and a revert restores the bytes", async (t) => {
  const env = await TestEnvironment.create(t);
  const git = (line: string) => env.run(["git", ...line.split(" ")]);
  env.writeFile("add.txt", BROKEN_SOURCE);
  env.writeFile(
    "test.sh",
    "grep -q '$1 + $2' add.txt && echo passed || { echo failed; exit 1; }\n",
  );
  await git("init -q");
  await git("add .");
  await git("-c user.name=t -c user.email=t@example.invalid commit -qm start");

  const edit = { path: "add.txt", old: "$1 - $2", new: "$1 + $2" };
  const shell = { command: "sh test.sh" };
  env.model.setReplies(
    toolCallReply({ grep: { pattern: "add\\(\\)" }, read: { path: "add.txt" } }),
    toolCallReply({ edit }),
    toolCallReply({ exit_plan: { plan: "Turn the minus into a plus." } }),
    toolCallReply({ shell }),
    toolCallReply({ edit }),
    toolCallReply({ write: { path: "notes/fix.md", content: "It adds now.\n" } }),
    toolCallReply({ shell }),
    textReply("Fixed."),
  );
  const agent = env.recordedAgent();
  const acpx = join(import.meta.dirname, "node_modules/.bin/acpx");
  const agentCommand = agent.command.map((word) => JSON.stringify(word)).join(" ");
  const globalOptions = ["--agent", agentCommand, "--approve-all", "--format", "quiet"];
  const execArgs = ["exec", "--config-option", "mode=plan", "Fix the sum"];
  const output = await env.run([acpx, ...globalOptions, ...execArgs]);

  assert.equal(output.trim(), "Fixed.");
  const results = env.model.toolResults();
  const expectedExcerpts = [
    "add.txt",
    "$1 - $2",
    "plan mode does not allow",
    "approved",
    "failed",
    "add.txt",
    "fix.md",
    "passed",
  ];
  assert.equal(results.length, expectedExcerpts.length);
  for (const [index, excerpt] of expectedExcerpts.entries()) {
    const result = results[index];
    assert.ok(result?.includes(excerpt), `tool result ${index} lacks "${excerpt}": ${result}`);
  }
  assert.equal(env.readFile("add.txt"), BROKEN_SOURCE.replace("-", "+"));
  assert.equal(await git("status --porcelain"), " M add.txt\n?? notes/\n");
  const kinds = validateFrames(agent.frames());
  const permissionRequests = kinds.filter((kind) => kind === "Request session/request_permission");
  assert.equal(permissionRequests.length, 5);

  // acpx has no revert command, so a second client does the revert.
  const editor = await TestEditor.connect(stdio(env));
  const { sessions } = await editor.agent.request("session/list", {});
  const sessionId = sessions[0]?.sessionId;
  type Transcript = { messages: { id: string; origin: string }[] };
  const transcript = await editor.agent.request<Transcript>("_onbook/session/transcript", {
    sessionId,
  });
  const messageId = transcript.messages.find((message) => message.origin === "user")?.id;
  await editor.agent.request("_onbook/session/revert", { sessionId, messageId });
  await editor.close();
  assert.equal(env.readFile("add.txt"), BROKEN_SOURCE);
  assert.equal(await git("status --porcelain"), "");
  assert.ok(!existsSync(join(env.projectDir, "notes")));
});
