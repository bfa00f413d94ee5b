// Runs one turn on an Onbook server with the official ACP SDK. It streams the answer, asks before
// a tool runs, and resumes from its cursor if the connection drops.
//
//   npm ci
//   ONBOOK_TOKEN=… node client.ts ws://127.0.0.1:7420/acp "Hello"

import { createInterface } from "node:readline/promises";
import { setTimeout as sleep } from "node:timers/promises";
import * as acp from "@agentclientprotocol/sdk";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import { WebSocket } from "ws";
import { z } from "zod";

const MAX_RETRIES = 5;

// The parts of Onbook's ACP extensions that this client reads. docs/protocol.md describes them all.
const InitializeMeta = z.object({ onbook: z.object({ cwd: z.string() }) });
const UpdateMeta = z.object({ onbook: z.object({ seq: z.number() }) });
const SessionEvent = z.object({ event: z.string(), message: z.string().optional() });
const SubscribeResult = z.object({
  running: z.boolean().optional(),
  reload: z.boolean().optional(),
});

const [url = "", text = ""] = process.argv.slice(2);
const token = process.env.ONBOOK_TOKEN;
if (!url || !text || !token) {
  console.error("usage: ONBOOK_TOKEN=TOKEN node client.ts URL PROMPT");
  process.exit(2);
}

const terminal = createInterface(process.stdin, process.stdout);
/** The state that is needed to resume on a new connection. */
const resumeState: { sessionId?: string; cursor: number } = { cursor: 0 };
let retries = 0;

function printUpdate({ update, _meta }: acp.SessionNotification) {
  resumeState.cursor = UpdateMeta.parse(_meta).onbook.seq;
  if (update.sessionUpdate === "agent_message_chunk" && update.content.type === "text") {
    process.stdout.write(update.content.text);
  } else if (update.sessionUpdate === "tool_call_update" && update.status) {
    console.log(`[${update.status}]`);
  }
}

/** Asks the user. `signal` aborts if another client answers first, or the connection drops. */
async function askPermission({ toolCall }: acp.RequestPermissionRequest, signal: AbortSignal) {
  const answer = await terminal.question(`\nAllow ${toolCall.title}? [y/N] `, { signal });
  const optionId = answer.trim().toLowerCase() === "y" ? "allow_once" : "reject_once";
  return { outcome: { outcome: "selected", optionId } } as const;
}

async function startTurn(agent: acp.ClientContext, cwd: string) {
  const { sessionId } = await agent.request("session/new", { cwd, mcpServers: [] });
  resumeState.sessionId = sessionId;
  await agent.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
}

/** Subscribes from the cursor to get the missed updates. Returns whether the turn is running. */
async function catchUp(agent: acp.ClientContext, sessionId: string): Promise<boolean> {
  const params = { sessionId, afterSeq: resumeState.cursor };
  const response = await agent.request("_onbook/session/subscribe", params);
  const result = SubscribeResult.parse(response);
  if (!result.reload) return result.running ?? false;
  resumeState.cursor = 0;
  return catchUp(agent, sessionId);
}

/** Runs or resumes the turn on one connection. Returns false if the connection dropped first. */
async function followTurn(): Promise<boolean> {
  // The response to a prompt is lost when its connection drops. After a reconnect, the client
  // waits for an `ended` or `failed` event instead.
  const turnEnd = Promise.withResolvers<z.infer<typeof SessionEvent>>();
  const headers = { Authorization: `Bearer ${token}` };
  const connection = acp
    .client({ name: "example" })
    .onNotification("session/update", ({ params }) => printUpdate(params))
    .onNotification("_onbook/session/event", SessionEvent, ({ params }) => {
      if (params.event === "ended" || params.event === "failed") turnEnd.resolve(params);
    })
    .onRequest("session/request_permission", ({ params, signal }) => askPermission(params, signal))
    .connect(createWebSocketStream(url, { WebSocket, headers }));

  const { agent } = connection;
  try {
    const initialized = await agent.request("initialize", {
      protocolVersion: acp.PROTOCOL_VERSION,
    });
    retries = 0;
    if (!resumeState.sessionId) {
      await startTurn(agent, InitializeMeta.parse(initialized._meta).onbook.cwd);
    } else if (await catchUp(agent, resumeState.sessionId)) {
      const end = await Promise.race([turnEnd.promise, connection.closed]);
      if (!end) return false;
      if (end.event === "failed") throw new Error(end.message);
    }
    return true;
  } catch (error) {
    if (resumeState.sessionId && connection.signal.aborted) return false;
    throw error;
  } finally {
    connection.close();
  }
}

try {
  while (!(await followTurn())) {
    if (retries === MAX_RETRIES) throw new Error("the server cannot be reached");
    // A graphical client would now remove the updates that carried `resumeState.cursor`, because
    // the server sends them again. A terminal cannot remove its output.
    console.log("\n[reconnecting; the unfinished step will be shown again]");
    await sleep(100 * 2 ** retries);
    retries += 1;
  }
  console.log();
} catch (error) {
  const parsed = z.object({ message: z.string() }).safeParse(error);
  console.error(parsed.success ? parsed.data.message : error);
  process.exitCode = 1;
} finally {
  terminal.close();
}
