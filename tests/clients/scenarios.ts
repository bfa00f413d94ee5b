// Test scenarios that typescript-sdk.test.ts runs with the TypeScript SDK over each transport.

import assert from "node:assert/strict";
import { dirname } from "node:path";
import type * as acp from "@agentclientprotocol/sdk";
import type { TestEditor } from "./support/editor.ts";
import type { TestEnvironment } from "./support/environment.ts";
import { onbookMethods } from "./support/frames.ts";
import { errorReply, stalledReply, textReply, toolCallReply } from "./support/model.ts";

/** A scenario's inputs: a connected editor, a new session, and a function that connects another. */
export type ScenarioContext = {
  env: TestEnvironment;
  editor: TestEditor;
  sessionId: string;
  connect: () => Promise<TestEditor>;
};
type Scenarios = Record<string, (context: ScenarioContext) => Promise<void>>;

const finalToolStatuses = (editor: TestEditor, sessionId: string) =>
  editor
    .updatesOfKind(sessionId, "tool_call_update")
    .flatMap(({ status }) => (status === "completed" || status === "failed" ? status : []));

const cursorOf = (update?: acp.SessionNotification) =>
  (update?._meta as { onbook: { seq: number } } | undefined)?.onbook.seq;

/** Scenarios for every transport. */
export const commonScenarios: Scenarios = {
  async "an approved edit changes the editor's unsaved text"({ env, editor, sessionId }) {
    const path = env.writeFile("note.txt", "saved");
    editor.buffers.set(path, "not saved");
    const edit = { path, old: "not", new: "never" };
    env.model.setReplies(
      toolCallReply({ read: { path } }),
      toolCallReply({ edit }),
      textReply("It is done.", "Easy."),
    );

    assert.equal(await editor.prompt(sessionId, "Edit the note"), "end_turn");
    const requested = editor.permissionRequests.map(({ toolCall }) => [
      toolCall.kind,
      toolCall.rawInput,
    ]);
    assert.deepEqual(requested, [["edit", edit]]);
    assert.equal(editor.buffers.get(path), "never saved");
    assert.deepEqual(finalToolStatuses(editor, sessionId), ["completed", "completed"]);
    assert.equal(editor.text(sessionId, "agent_thought"), "Easy.");
    assert.equal(editor.text(sessionId), "It is done.");
  },

  async "a command runs only once it is approved"({ env, editor, sessionId }) {
    const shell = { command: "echo ran | tee -a runs.txt" };
    for (const choice of ["reject_once", "allow_always"] as const) {
      editor.permissionChoice = choice;
      env.model.setReplies(toolCallReply({ shell }), textReply("Tried."));
      await editor.prompt(sessionId, "Run it");
    }
    assert.deepEqual(finalToolStatuses(editor, sessionId), ["failed", "completed"]);
    assert.equal(env.readFile("runs.txt"), "ran\n");
  },

  async "an approved plan ends plan mode"({ env, editor, sessionId }) {
    await editor.agent.request("session/set_mode", { sessionId, modeId: "plan" });
    env.model.setReplies(toolCallReply({ exit_plan: { plan: "Do it." } }), textReply("Doing it."));
    await editor.prompt(sessionId, "Plan it");
    const modes = editor
      .updatesOfKind(sessionId, "current_mode_update")
      .map((update) => update.currentModeId);
    assert.deepEqual(modes, ["plan", "default"]);

    const { configOptions } = await editor.agent.request("session/set_config_option", {
      sessionId,
      configId: "plugin_updates",
      value: "frozen",
    });
    const values = Object.fromEntries(
      configOptions.map(({ id, currentValue }) => [id, currentValue]),
    );
    assert.deepEqual(values, {
      mode: "default",
      model: "openai/mock",
      plugin_updates: "frozen",
      profile: "default",
      effort: "default",
    });
  },

  async "a prompt with a schema answers with its output"({ env, editor, sessionId }) {
    const settings = { temperature: 0.5 };
    await editor.agent.request("_onbook/session/set_settings", { sessionId, settings });
    const output = { type: "object", properties: { n: { type: "integer" } }, required: ["n"] };
    env.model.setReplies(textReply("Three."), textReply('{"n": 3}'));
    const result = await editor.agent.request("session/prompt", {
      sessionId,
      prompt: [{ type: "text", text: "How many?" }],
      _meta: { onbook: { output, settings: { effort: "low" } } },
    });
    assert.equal(result.stopReason, "end_turn");
    assert.partialDeepStrictEqual(result._meta, { onbook: { output: { n: 3 } } });
    assert.equal(editor.onbookNotifications[0]?.code, "unusable-answer");
  },

  async "steering input still runs after its prompt is cancelled by request id"({
    env,
    editor,
    sessionId,
  }) {
    const cancel = new AbortController();
    env.model.setReplies(stalledReply("Well"), textReply(", faster."));
    const turn = editor.prompt(sessionId, "Go", { cancellationSignal: cancel.signal });
    await editor.waitFor(() => editor.text(sessionId) === "Well");
    const steering = { sessionId, prompt: [{ type: "text", text: "Faster" }] };
    assert.deepEqual(await editor.agent.request("_session/steering", steering), {
      outcome: "injected",
    });
    cancel.abort();
    assert.equal(await turn, "cancelled");
    await editor.waitFor(() => editor.text(sessionId) === "Well, faster.");
  },

  async "cancelling a turn withdraws its open permission request"({ env, editor, sessionId }) {
    editor.permissionChoice = undefined;
    env.model.setReplies(toolCallReply({ shell: { command: "true" } }));
    const turn = editor.prompt(sessionId, "Go");
    const { signal } = await editor.waitFor(() => editor.permissionRequests[0]);
    await editor.agent.notify("session/cancel", { sessionId });
    assert.equal(await turn, "cancelled");
    await editor.waitFor(() => signal.aborted);
  },

  async "errors carry a JSON-RPC code and an Onbook code"({ env, editor, sessionId }) {
    const assertFails = (method: string, params: object, code: number, onbookCode: string) =>
      assert.rejects(editor.agent.request(method, params), { code, data: { code: onbookCode } });
    const prompt = [{ type: "text", text: "Go" }];
    env.model.setReplies(errorReply("no"));
    const failed = editor.agent.request("session/prompt", { sessionId, prompt });
    await assert.rejects(failed, (error: { code: number; data: Record<string, unknown> }) => {
      const { turnId, ...cause } = error.data;
      assert.equal(error.code, -32603);
      assert.equal(typeof turnId, "string");
      assert.deepEqual(cause, { code: "model-error", kind: "bad-request", status: 400 });
      return true;
    });
    await assertFails("session/prompt", { sessionId: "none", prompt }, -32002, "session-not-found");
    await assertFails("session/set_mode", { sessionId, modeId: "none" }, -32602, "mode-not-found");
    await assertFails("session/new", { cwd: "relative" }, -32602, "invalid-input");
    await assertFails("logout", {}, -32601, "invalid-input");
  },

  async "a client's tool is called, and answered by id"({ env, editor, sessionId }) {
    const tools = [{ name: "locate", effect: "read" }];
    await editor.agent.request("_onbook/session/set_tools", { sessionId, tools });
    env.model.setReplies(toolCallReply({ locate: {} }), textReply("In Oslo."));
    const prompt = [{ type: "text", text: "Where?" }];
    const turn = editor.agent.request("session/prompt", { sessionId, prompt });
    const { id, turnId } = await editor.waitFor(
      () => editor.onbookNotifications.find((it) => it.input)?.input,
    );

    // A turn that has not ended is only followed.
    await editor.agent.request("_onbook/turn/resume", { sessionId, turnId });
    const answer = () => editor.agent.request("_onbook/input/answer", { id, result: "Oslo" });
    await answer();
    assert.equal(((await turn) as acp.PromptResponse).stopReason, "end_turn");
    await assert.rejects(answer(), /has been answered/);
  },

  async "an unsupported MCP server produces a notice"({ env, editor }) {
    const sse = { type: "sse", name: "old", url: env.modelUrl, headers: [] } as acp.McpServer;
    const sessionId = await editor.newSession(env.projectDir, [sse]);
    const notice = await editor.waitFor(() => editor.updatesOfKind(sessionId, "notice")[0]);
    assert.match(notice.title, /SSE transport is not supported/);
    assert.deepEqual(editor.onbookNotifications[0]?.code, "mcp-server-failed");
  },

  async "another client loads, forks, resumes and deletes"({ env, editor, sessionId, connect }) {
    env.model.setReplies(toolCallReply({ glob: { pattern: "*" } }), textReply("Seen.", "Look."));
    const prompt: acp.ContentBlock[] = [
      { type: "text", text: "See " },
      { type: "image", mimeType: "image/png", data: "AAAA" },
      { type: "audio", mimeType: "audio/wav", data: "AAAA" },
      { type: "resource_link", name: "a", uri: "file:///a" },
      { type: "resource", resource: { uri: "file:///b", text: "b" } },
      {
        type: "resource",
        resource: { uri: "file:///c", mimeType: "application/pdf", blob: "AAAA" },
      },
    ];
    await editor.agent.request("session/prompt", { sessionId, prompt });
    await editor.agent.request("session/close", { sessionId });

    const other = await connect();
    const session = { sessionId, cwd: env.projectDir, mcpServers: [] };
    await other.agent.request("authenticate", { methodId: "none" });
    await other.agent.request("session/load", session);
    await other.waitFor(() => other.text(sessionId) === "Seen.");
    assert.match(other.text(sessionId, "user_message"), /^See <image><audio>.*<resource>$/s);
    assert.deepEqual(finalToolStatuses(other, sessionId), ["completed"]);

    const fork = await other.agent.request<acp.ForkSessionResponse>("session/fork", session);
    await other.agent.request("session/delete", { sessionId });
    await other.agent.request("session/resume", { ...session, sessionId: fork.sessionId });
    await assert.rejects(other.agent.request("session/resume", session), { code: -32002 });
  },

  async "the session list is paginated"({ env, editor }) {
    const cwd = dirname(env.writeFile("many/.keep", ""));
    const created = await Promise.all(Array.from({ length: 101 }, () => editor.newSession(cwd)));
    const first = await editor.agent.request("session/list", { cwd });
    const last = await editor.agent.request("session/list", { cwd, cursor: first.nextCursor });
    assert.equal(first.sessions.length, 100);
    assert.equal(last.nextCursor, undefined);
    const listed = [...first.sessions, ...last.sessions].map((session) => session.sessionId);
    assert.deepEqual(listed.sort(), created.sort());
  },

  async "subscribing from a cursor replays the missed updates"({
    env,
    editor,
    sessionId,
    connect,
  }) {
    env.model.setReplies(textReply("One."), textReply("Two."));
    await editor.prompt(sessionId, "First.");
    const afterSeq = cursorOf(editor.updates.at(-1));
    const finishedSteps = editor.updates.filter((update) => cursorOf(update) !== afterSeq);
    await editor.prompt(sessionId, "Second.");
    await editor.close();

    const reconnected = await connect();
    reconnected.updates.push(...finishedSteps);
    await reconnected.agent.request("_onbook/session/subscribe", { sessionId, afterSeq });
    assert.equal(reconnected.text(sessionId, "user_message"), "Second.");
    assert.equal(reconnected.text(sessionId), "One.Two.");
  },

  async "every Onbook extension method responds"({ env, editor, sessionId }) {
    const calledMethods = new Set<string>();
    const callOnbook = <T>(name: string, params: object = {}) => {
      calledMethods.add(`_onbook/${name}`);
      return editor.agent.request<T>(`_onbook/${name}`, params);
    };
    const manifest = { name: "demo", mcpServers: { idle: { command: "true" } } };
    env.writeFile("demo/.claude-plugin/plugin.json", JSON.stringify(manifest));
    env.writeFile("demo/skills/broken/SKILL.md", "---\nname: [\n---\n");
    env.writeFile("demo/commands/go.md", "---\ndescription: Go\nargument-hint: where\n---\nGo.");
    await callOnbook("plugin/install", { source: `${env.projectDir}/demo` });
    await callOnbook("plugin/set_mcp", { id: "demo", server: "idle", enabled: false });
    const commandsUpdate = await editor.waitFor(
      () => editor.updatesOfKind(sessionId, "available_commands_update")[0],
    );
    assert.deepEqual(commandsUpdate.availableCommands[0]?.input, { hint: "where" });
    for (const name of ["disable", "enable"]) await callOnbook(`plugin/${name}`, { id: "demo" });
    for (const name of ["plugin/reload", "plugin/list", "usage"]) await callOnbook(name);

    await callOnbook("session/subscribe", { sessionId });
    const write = { path: "new.txt", content: "new" };
    env.model.setReplies(
      textReply("Hi."),
      toolCallReply({ write }),
      textReply("Written."),
      textReply("A summary."),
    );
    await editor.prompt(sessionId, "Hello");
    await editor.prompt(sessionId, "Write");
    type Transcript = { messages: { id: string; text: string }[] };
    const { messages } = await callOnbook<Transcript>("session/transcript", { sessionId });
    const messageId = messages.find((message) => message.text === "Write")?.id;
    for (const outcome of ["clear", "commit"]) {
      await callOnbook("session/revert", { sessionId, messageId });
      await callOnbook(`session/revert_${outcome}`, { sessionId });
    }
    await callOnbook("session/synthetic", { sessionId, text: "The build passed." });
    await callOnbook("session/compact", { sessionId });
    await assert.rejects(editor.prompt(sessionId, "Go past the script"));
    await callOnbook("plugin/remove", { id: "demo" });
    const changes = [{ op: "install", plugin: { name: "inline", instructions: "Be brief." } }];
    const { generation } = await callOnbook<{ generation: number }>("plugin/plan", { changes });
    await callOnbook("plugin/apply", { changes, ifGeneration: generation });
    await callOnbook("plugin/show", { id: "inline" });
    await callOnbook("plugin/compare", { from: generation, to: generation + 1 });
    await callOnbook("plugin/exposure", { generation: generation - 1 });
    await callOnbook("plugin/rollback");
    const listing = { plugins: [{ name: "demo", source: "./demo" }] };
    env.writeFile(".claude-plugin/marketplace.json", JSON.stringify(listing));
    await callOnbook("plugin/marketplace", { source: env.projectDir });
    type Requests = { requests: { id: number }[] };
    const { requests } = await callOnbook<Requests>("session/requests", { sessionId });
    for (const { id } of requests) await callOnbook("session/request", { sessionId, id });

    await assert.rejects(callOnbook("plugin/repair"), /not damaged/);

    await callOnbook("session/set_settings", { sessionId, settings: { maxSteps: 9 } });

    await callOnbook("session/set_title", { sessionId, title: "Demo" });
    await callOnbook("session/set_context", { sessionId, context: { plan: "Pro", region: null } });
    await callOnbook("user/erase", { user: "nobody" });
    await callOnbook("session/set_tools", { sessionId, tools: [{ name: "locate" }] });
    const turns = await callOnbook<{ items: { id: string }[] }>("turn/list", { sessionId });
    const turnId = turns.items[0]?.id;
    await callOnbook("turn/cancel", { sessionId, turnId });
    await assert.rejects(callOnbook("turn/resume", { sessionId, turnId }), /only an interrupted/);
    await assert.rejects(callOnbook("input/answer", { id: "none", allow: true }), /no input/);

    // The remaining methods need at most a session id.
    for (const method of onbookMethods.filter((name) => !calledMethods.has(name))) {
      await editor.agent.request(method, method.includes("/session/") ? { sessionId } : {});
    }
    const events = new Set(editor.onbookNotifications.flatMap(({ event }) => event ?? []));
    const expected = ["started", "input", "input_closed", "ended", "reload", "compacted", "failed"];
    assert.deepEqual(events, new Set(expected));
  },
};

/** Scenarios for WebSocket and HTTP, where the server outlives a connection. */
export const networkScenarios: Scenarios = {
  async "an open permission request is sent again after a reconnect"({
    env,
    editor,
    sessionId,
    connect,
  }) {
    editor.permissionChoice = undefined;
    env.model.setReplies(
      toolCallReply({ shell: { command: "echo late > late.txt" } }),
      textReply("Done."),
    );
    const promptRejected = assert.rejects(editor.prompt(sessionId, "Go"));
    const { toolCall } = await editor.waitFor(() => editor.permissionRequests[0]);
    await editor.close();
    await promptRejected;

    const reconnected = await connect();
    const afterSeq = cursorOf(editor.updates.at(-1));
    await reconnected.agent.request("_onbook/session/subscribe", { sessionId, afterSeq });
    await reconnected.waitFor(() =>
      reconnected.onbookNotifications.some(({ event }) => event === "ended"),
    );
    assert.deepEqual(
      reconnected.permissionRequests.map((request) => request.toolCall),
      [toolCall],
    );
    assert.equal(reconnected.text(sessionId), "Done.");
    assert.equal(env.readFile("late.txt"), "late\n");
  },
};
