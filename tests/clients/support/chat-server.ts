// The fixture for a web chat: `onbook serve`, a user's token and a mock model.

import assert from "node:assert/strict";
import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { listeningAddress, TestEnvironment } from "./environment.ts";
import { type MockModel, type Reply, toolCallReply } from "./model.ts";

export const CHAT_ID = "chat-1";
export const TIME_ZONE = "Europe/Oslo";
export const TIME_ZONE_TOOL = {
  name: "get_time_zone",
  description: "Returns the user's time zone.",
  parameters: { type: "object", properties: {} },
};
/** An image of one pixel. */
export const PNG_URL =
  "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

type ToolName = keyof typeof TOOL_ARGUMENTS;
const TOOL_ARGUMENTS = { write: { path: "note", content: "Milk" }, get_time_zone: {} };
export const TOOL_ORDERS: ToolName[][] = [
  ["write", "get_time_zone"],
  ["get_time_zone", "write"],
];

/** Calls a tool of the server's that needs an approval, and that creates `ChatServer.notePath`. */
export const writeNoteReply: Reply = toolCallReply({ write: TOOL_ARGUMENTS.write });
export const timeZoneReply: Reply = toolCallReply({ get_time_zone: {} });

/** Calls both tools in one step, in the given order. */
export function bothToolsReply(order: ToolName[]): Reply {
  return toolCallReply(Object.fromEntries(order.map((name) => [name, TOOL_ARGUMENTS[name]])));
}

export class ChatServer {
  readonly model: MockModel;
  readonly notePath: string;
  readonly token: string;
  /** Changes at each restart. */
  url = "";
  readonly #env: TestEnvironment;
  readonly #userDir: string;
  #process?: ChildProcess;

  private constructor(env: TestEnvironment, token: string) {
    this.#env = env;
    this.#userDir = join(env.homeDir, "tenants/default/workspace/users/ann");
    this.model = env.model;
    this.notePath = join(this.#userDir, "note");
    this.token = token;
  }

  static async start(t: TestContext, allowedOrigins: string[] = []): Promise<ChatServer> {
    const env = await TestEnvironment.create(t);
    const command = env.onbookCommand("token", "create", "--role", "user", "--user", "ann");
    const server = new ChatServer(env, (await env.run(command)).trim());
    const config = `[server]\nallowed_origins = ${JSON.stringify(allowedOrigins)}\n`;
    fs.writeFileSync(join(env.homeDir, "onbook.toml"), config);
    await server.#spawn();
    return server;
  }

  async killAndRestart(): Promise<void> {
    assert.ok(this.#process?.kill("SIGKILL"), "the server was not running");
    await once(this.#process as ChildProcess, "exit");
    await this.#spawn();
  }

  /** A `fetch` that takes a path, and sends the user's token to the server's current address. */
  readonly fetch: typeof fetch = (path, init) => {
    const headers = new Headers(init?.headers);
    headers.set("Authorization", `Bearer ${this.token}`);
    return fetch(`${this.url}${path}`, { ...init, headers });
  };

  /** Makes a request that must succeed, and returns the response's body. */
  async request<T>(method: string, path: string, body?: object): Promise<T> {
    const headers = body && { "Content-Type": "application/json" };
    const response = await this.fetch(path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert.ok(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return JSON.parse(text);
  }

  /** Creates the chat's session in the user's folder, which gives it the file tools. */
  async createSessionWithFolder(): Promise<void> {
    fs.mkdirSync(this.#userDir, { recursive: true });
    await this.request("POST", "/v1/sessions", { id: CHAT_ID, cwd: this.#userDir });
  }

  /** The chat's turns, oldest first. */
  async turns(): Promise<Turn[]> {
    const page = await this.request<{ items: Turn[] }>("GET", `/v1/sessions/${CHAT_ID}/turns`);
    return page.items.toReversed();
  }

  async turnStates(): Promise<string[]> {
    return (await this.turns()).map((turn) => turn.state);
  }

  async cancelTurn(id: string): Promise<void> {
    await this.request("POST", `/v1/sessions/${CHAT_ID}/turns/${id}/cancel`);
  }

  /** The model's latest request, with a line for each message, and without Onbook's own text. */
  modelTranscript(): string[] {
    return this.model.messages.flatMap(({ role, content, tool_calls }) => {
      if (role === "system") return [];
      if (tool_calls) return tool_calls.map((call) => `call: ${call.function.name}`);
      const text = textOf(content).replace(REMINDER, "").trim();
      return text ? [`${role}: ${text}`] : [];
    });
  }

  /** The URLs of the images in the model's latest request. */
  modelImageUrls(): string[] {
    const parts = this.model.messages.flatMap(({ content }) => partsOf(content));
    return parts.flatMap((part) => part.image_url?.url ?? []);
  }

  async #spawn(): Promise<void> {
    const server = this.#env.spawn(this.#env.onbookCommand("serve", "--listen", "0"));
    this.#process = server;
    this.url = `http://${await listeningAddress(server)}`;
  }
}

type Turn = { id: string; state: string };
type ContentPart = { text?: string; image_url?: { url: string } };

const REMINDER = /<system-reminder.*?<\/system-reminder>/gs;

function partsOf(content: unknown): ContentPart[] {
  return Array.isArray(content) ? content : [{ text: String(content ?? "") }];
}

function textOf(content: unknown): string {
  return partsOf(content)
    .map((part) => part.text ?? "")
    .join("");
}
