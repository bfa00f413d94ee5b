// An ACP client, built on the TypeScript SDK, that records the messages that it receives.

import { EventEmitter, once } from "node:events";
import * as acp from "@agentclientprotocol/sdk";
import type { Transport } from "./transports.ts";

type UpdateOfKind<Kind> = acp.SessionUpdate & { sessionUpdate: Kind };
type OnbookNotification = {
  sessionId: string;
  event?: string;
  code?: string;
  input?: { id: string; turnId: string };
};

export class TestEditor {
  readonly updates: acp.SessionNotification[] = [];
  /** The `_onbook/` warnings and session events. */
  readonly onbookNotifications: OnbookNotification[] = [];
  readonly permissionRequests: { toolCall: acp.ToolCallUpdate; signal: AbortSignal }[] = [];
  /** The text of the editor's open files, by path. */
  readonly buffers = new Map<string, string>();
  /** The option to pick in a permission request. If undefined, requests stay unanswered. */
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
      .onNotification("_onbook/session/event", asOnbookNotification, ({ params }) =>
        this.#record(this.onbookNotifications, params),
      )
      .onRequest("session/request_permission", ({ params, signal }) =>
        this.#answerPermission(params, signal),
      )
      .onRequest("fs/read_text_file", ({ params }) => ({
        content: this.buffers.get(params.path) ?? "",
      }))
      .onRequest("fs/write_text_file", ({ params }) => {
        this.buffers.set(params.path, params.content);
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
    const { sessionId } = await this.agent.request("session/new", { cwd, mcpServers });
    return sessionId;
  }

  async prompt(sessionId: string, text: string, options?: acp.SendRequestOptions) {
    const params: acp.PromptRequest = { sessionId, prompt: [{ type: "text", text }] };
    const { stopReason } = await this.agent.request("session/prompt", params, options);
    return stopReason;
  }

  /** The updates of one kind about one session. */
  updatesOfKind<Kind extends acp.SessionUpdate["sessionUpdate"]>(sessionId: string, kind: Kind) {
    const updates = this.updates
      .filter((notification) => notification.sessionId === sessionId)
      .map((notification) => notification.update);
    return updates.filter((update) => update.sessionUpdate === kind) as UpdateOfKind<Kind>[];
  }

  /** The concatenated text of one role's chunks in a session. Other content shows as `<type>`. */
  text(
    sessionId: string,
    role: "user_message" | "agent_message" | "agent_thought" = "agent_message",
  ) {
    const chunks = this.updatesOfKind(sessionId, `${role}_chunk`).map((update) => update.content);
    return chunks.map((chunk) => (chunk.type === "text" ? chunk.text : `<${chunk.type}>`)).join("");
  }

  /** Calls `find` after each received message until it returns a truthy value, and returns that. */
  async waitFor<T>(find: () => T): Promise<NonNullable<T>> {
    const signal = AbortSignal.timeout(60_000);
    for (;;) {
      const found = find();
      if (found) return found;
      await once(this.#changes, "change", { signal });
    }
  }

  async close() {
    await this.#transport.disconnect?.();
    this.#connection.close();
  }

  #record<T>(list: T[], item: T) {
    list.push(item);
    this.#changes.emit("change");
  }

  async #answerPermission(
    { toolCall, options }: acp.RequestPermissionRequest,
    signal: AbortSignal,
  ): Promise<acp.RequestPermissionResponse> {
    this.#record(this.permissionRequests, { toolCall, signal });
    const option = options.find(({ kind }) => kind === this.permissionChoice);
    if (option) return { outcome: { outcome: "selected", optionId: option.optionId } };
    await once(signal, "abort");
    this.#changes.emit("change");
    return { outcome: { outcome: "cancelled" } };
  }
}
