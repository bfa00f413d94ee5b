// A scripted Chat Completions server on loopback.

import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export type Reply = (response: ServerResponse) => void;
type Message = { role: string; content: unknown };

export class MockModel {
  /** The messages of the latest request. */
  messages: Message[] = [];
  #replies: Reply[] = [];
  readonly #server = createServer(async (request, response) => {
    // Onbook asks for the context window, which this server does not state.
    if (request.method !== "POST") return void response.writeHead(404).end();
    const body = (await json(request)) as { messages: Message[] };
    this.messages = body.messages;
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
    for (const delta of deltas) response.write(sseEvent({ choices: [{ index: 0, delta }] }));
    if (!finish_reason) return;
    response.write(sseEvent({ choices: [{ index: 0, delta: {}, finish_reason }] }));
    response.write(sseEvent({ choices: [], usage: { prompt_tokens: 100, completion_tokens: 10 } }));
    response.end("data: [DONE]\n\n");
  };
}

export function textReply(text: string, reasoning?: string): Reply {
  const words = text.split(/(?<= )/).map((content) => ({ content }));
  return streamReply([{ reasoning_content: reasoning }, ...words], "stop");
}

export function stalledReply(content: string): Reply {
  return streamReply([{ content }]);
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
