// A scripted Chat Completions server on loopback.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export type Reply = (response: ServerResponse) => void;
type Message = { role: string; content: unknown; tool_calls?: NamedTool[] };
type NamedTool = { function: { name: string } };
type ModelRequest = { messages: Message[]; tools?: NamedTool[] };

export class MockModel {
  /** The messages of the latest request. */
  messages: Message[] = [];
  /** The names of the tools that the latest request offered. */
  toolNames: string[] = [];
  requestCount = 0;
  #replies: Reply[] = [];
  readonly #server = createServer(async (request, response) => {
    // Onbook asks for the context window, which this server does not state.
    if (request.method !== "POST") return void response.writeHead(404).end();
    const body = (await json(request)) as ModelRequest;
    this.messages = body.messages;
    this.toolNames = body.tools?.map((tool) => tool.function.name) ?? [];
    this.requestCount += 1;
    const reply = this.#replies.shift() ?? errorReply("the script has ended");
    reply(response);
  });

  /** Starts the server, and returns its base URL. */
  async listen(): Promise<string> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    const { port } = this.#server.address() as AddressInfo;
    return `http://127.0.0.1:${port}/v1`;
  }

  /** Replaces the queue of replies. */
  setReplies(...replies: Reply[]) {
    this.#replies = replies;
  }

  /** The tool results in the latest request. */
  toolResults(): string[] {
    return this.messages
      .filter(({ role }) => role === "tool")
      .map(({ content }) => String(content));
  }

  close() {
    this.#server.close().closeAllConnections();
  }
}

const sseEvent = (frame: object) => `data: ${JSON.stringify(frame)}\n\n`;

/** A reply that streams `deltas`. Without a `finish_reason`, the stream then stays open. */
function streamReply(deltas: object[], finish_reason?: string): Reply {
  return (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    writeDeltas(response, deltas, finish_reason);
  };
}

function writeDeltas(response: ServerResponse, deltas: object[], finish_reason?: string) {
  for (const delta of deltas) response.write(sseEvent({ choices: [{ index: 0, delta }] }));
  if (!finish_reason) return;
  response.write(sseEvent({ choices: [{ index: 0, delta: {}, finish_reason }] }));
  response.write(sseEvent({ choices: [], usage: { prompt_tokens: 100, completion_tokens: 10 } }));
  response.end("data: [DONE]\n\n");
}

export function textReply(text: string, reasoning?: string): Reply {
  const words = text.split(/(?<= )/).map((content) => ({ content }));
  return streamReply([{ reasoning_content: reasoning }, ...words], "stop");
}

export function stalledReply(content: string): Reply {
  return streamReply([{ content }]);
}

/** A reply that streams some text, and then waits for the test to finish it or break it off. */
export class PausedReply {
  readonly reply: Reply;
  /** Resolves when the reply's connection has closed or the reply has ended. */
  readonly closed: Promise<void>;
  #response?: ServerResponse;

  constructor(content: string) {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.closed = promise;
    this.reply = (response) => {
      this.#response = response.on("close", resolve);
      stalledReply(content)(response);
    };
  }

  finish(content: string) {
    assert.ok(this.#response, "the reply has not started");
    writeDeltas(this.#response, [{ content }], "stop");
  }

  breakOff() {
    assert.ok(this.#response, "the reply has not started");
    this.#response.destroy();
  }
}

/** A reply that calls each tool in `tools`, which maps a tool's name to its arguments. */
export function toolCallReply(tools: Record<string, object>): Reply {
  const tool_calls = Object.entries(tools).map(([name, args], index) => ({
    index,
    id: `call_${index}`,
    function: { name, arguments: JSON.stringify(args) },
  }));
  return streamReply([{ tool_calls }], "tool_calls");
}

export function errorReply(message: string): Reply {
  return (response) => response.writeHead(400).end(JSON.stringify({ error: { message } }));
}
