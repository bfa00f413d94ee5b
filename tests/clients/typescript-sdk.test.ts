import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { commonScenarios, networkScenarios } from "./scenarios.ts";
import { TestEditor } from "./support/editor.ts";
import { TestEnvironment } from "./support/environment.ts";
import { onbookMethods, validateFrames } from "./support/frames.ts";
import { http, stdio, type Transport, webSocket } from "./support/transports.ts";

const withPrefix = (prefix: string, list: string) => list.split(/\s+/).map((word) => prefix + word);

/** Every kind of frame that the scenarios must produce, so that none goes unchecked. */
const EXPECTED_FRAME_KINDS = [
  ...withPrefix("Response ", "initialize authenticate _session/steering"),
  ...withPrefix("Response session/", "new load resume fork list prompt close delete"),
  ...withPrefix("Response session/", "set_mode set_config_option"),
  // No scenario damages a catalog, so a repair is always refused.
  ...onbookMethods.filter((it) => !it.endsWith("/repair")).map((method) => `Response ${method}`),
  ...withPrefix("Request ", "session/request_permission fs/read_text_file fs/write_text_file"),
  ...withPrefix("Notification ", "$/cancel_request _onbook/warning _onbook/session/event"),
  ...withPrefix("Error ", "-32002 -32601 -32602 -32603"),
  ...withPrefix("", "user_message_chunk agent_message_chunk agent_thought_chunk notice"),
  ...withPrefix("", "tool_call tool_call_update usage_update session_info_update"),
  ...withPrefix("", "available_commands_update current_mode_update config_option_update"),
];

async function runScenarios(
  t: TestContext,
  env: TestEnvironment,
  scenarios: typeof commonScenarios,
  openTransport: () => Transport,
) {
  const seenKinds = new Set<string>();
  for (const [name, scenario] of Object.entries(scenarios)) {
    await t.test(name, async () => {
      const transports: Transport[] = [];
      const editors: TestEditor[] = [];
      const connect = async () => {
        const transport = openTransport();
        transports.push(transport);
        const editor = await TestEditor.connect(transport);
        editors.push(editor);
        return editor;
      };
      try {
        const editor = await connect();
        const sessionId = await editor.newSession(env.projectDir);
        await scenario({ env, editor, connect, sessionId });
      } finally {
        await Promise.all(editors.map((editor) => editor.close()));
      }
      for (const transport of transports) {
        for (const kind of validateFrames(transport.frames())) seenKinds.add(kind);
      }
    });
  }
  await t.test("every kind of frame was checked", () => {
    assert.deepEqual([...seenKinds].sort(), EXPECTED_FRAME_KINDS.toSorted());
  });
}

test("over stdio", async (t) => {
  const env = await TestEnvironment.create(t);
  await runScenarios(t, env, commonScenarios, () => stdio(env));
});

for (const transport of [webSocket, http]) {
  test(`over ${transport.name}`, async (t) => {
    const env = await TestEnvironment.create(t);
    const { address, token } = await env.startOnbookServer();
    const scenarios = { ...commonScenarios, ...networkScenarios };
    await runScenarios(t, env, scenarios, () => transport(address, token));
  });
}
