// A client on the TypeScript SDK that remembers what it was told.

import { EventEmitter, once } from "node:events";
import * as acp from "@agentclientprotocol/sdk";
import type { Transport } from "./transports.ts";

type OnbookNotification = { sessionId: string; event?: string; code?: string };

export class TestEditor {
  readonly updates: acp.SessionNotification[] = [];
  /** Onbook's own notifications. */
  readonly onbookNotifications: OnbookNotification[] = [];
  readonly permissionRequests: { toolCall: acp.ToolCallUpdate; signal: AbortSignal }[] = [];
  /** Files that are open, by their paths. */
  readonly buffers = new Map<string, string>();
  /** The option that it picks. With none, it leaves questions open. */
  permissionChoice?: acp.PermissionOptionKind = "allow_once";
  readonly #changes = new EventEmitter();
  readonly #connection: acp.ClientConnection;
  readonly #transport: Transport;

  private constructor(transport: Transport) {
    const asOnbookNotification = (params: unknown) => params as OnbookNotification;
    this.#transport = transport;
    this.#connection = acp
      .client()
      .onNotification("session/update", ({ params }) => this.#record(this.updates, params))
      .onNotification("_onbook/warning", asOnbookNotification, ({ params }) =>
        this.#record(this.onbookNotifications, params),
      )
      .onNotification("_onbook/session/event", asOnbookNotification, (it) =>
        this.#record(this.onbookNotifications, it.params),
      )
      .onRequest("session/request_permission", ({ params, signal }) =>
        this.#answerPermission(params, signal),
      )
      .onRequest("fs/read_text_file", (it) => ({ content: this.buffers.get(it.params.path) ?? "" }))
      .onRequest("fs/write_text_file", (it) => {
        this.buffers.set(it.params.path, it.params.content);
      })
      .connect(transport.stream);
  }

  static async connect(transport: Transport): Promise<TestEditor> {
    const editor = new TestEditor(transport);
    const fs = { readTextFile: true, writeTextFile: true };
    const clientCapabilities = { fs, session: { notices: {} } };
    await editor.agent.request("initialize", { protocolVersion: 1, clientCapabilities });
    return editor;
  }

  get agent(): acp.ClientContext {
    return this.#connection.agent;
  }

  async newSession(cwd: string, mcpServers: acp.McpServer[] = []): Promise<string> {
    return (await this.agent.request("session/new", { cwd, mcpServers })).sessionId;
  }

  async prompt(sessionId: string, text: string, options?: acp.SendRequestOptions) {
    const params: acp.PromptRequest = { sessionId, prompt: [{ type: "text", text }] };
    return (await this.agent.request("session/prompt", params, options)).stopReason;
  }

  /** The updates of one kind about one session. */
  updatesOfKind<Kind extends acp.SessionUpdate["sessionUpdate"]>(sessionId: string, kind: Kind) {
    const all = this.updates.filter((it) => it.sessionId === sessionId).map((it) => it.update);
    return all.filter((it) => it.sessionUpdate === kind) as (acp.SessionUpdate & {
      sessionUpdate: Kind;
    })[];
  }

  /** What one party has said in a session, run together. */
  text(
    sessionId: string,
    role: "user_message" | "agent_message" | "agent_thought" = "agent_message",
  ) {
    const chunks = this.updatesOfKind(sessionId, `${role}_chunk`).map((it) => it.content);
    return chunks.map((it) => (it.type === "text" ? it.text : `<${it.type}>`)).join("");
  }

  /** Waits until what it has been told makes `find` give something. */
  async waitFor<T>(find: () => T): Promise<NonNullable<T>> {
    const signal = AbortSignal.timeout(60_000);
    for (;;) {
      const found = find();
      if (found) return found;
      await once(this.#changes, "news", { signal });
    }
  }

  async close() {
    await this.#transport.disconnect?.();
    this.#connection.close();
  }

  #record<T>(list: T[], item: T) {
    list.push(item);
    this.#changes.emit("news");
  }

  async #answerPermission(
    { toolCall, options }: acp.RequestPermissionRequest,
    signal: AbortSignal,
  ): Promise<acp.RequestPermissionResponse> {
    this.#record(this.permissionRequests, { toolCall, signal });
    const option = options.find((it) => it.kind === this.permissionChoice);
    if (option) return { outcome: { outcome: "selected", optionId: option.optionId } };
    await once(signal, "abort");
    this.#changes.emit("news");
    return { outcome: { outcome: "cancelled" } };
  }
}
