import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

/** One part of a streamed reply. A promise pauses the stream, and an `errorCode` ends it. */
export type ReplyPart = Delta | Promise<void> | { errorCode: number };
type Delta = string | { reasoning: string } | { tool: string; input: object };

/** A Chat Completions server that streams scripted replies. */
export class MockModel {
  /** The body of each request so far. */
  readonly requestBodies: string[] = [];
  /** The reply to use when the queue is empty. While it is set, request bodies are not recorded. */
  defaultReply?: ReplyPart[];
  #replies: ReplyPart[][] = [];
  #server = createServer(async (request, response) => {
    // Onbook asks for the context window, which this server does not state.
    if (request.method !== "POST") return void response.writeHead(404).end();
    this.#respond(await text(request), response);
  });

  async start(): Promise<string> {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    const { port } = this.#server.address() as AddressInfo;
    return `http://127.0.0.1:${port}/v1`;
  }

  stop() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  /** Queues a reply. */
  reply(...parts: ReplyPart[]): this {
    this.#replies.push(parts);
    return this;
  }

  async #respond(body: string, response: ServerResponse) {
    const parts = this.#replies.shift() ?? this.defaultReply;
    if (!parts) {
      response.writeHead(400).end('{"error": {"message": "no reply was scripted"}}');
      return;
    }
    const previousBody = this.requestBodies.at(-1) ?? "";
    if (!this.defaultReply) this.requestBodies.push(body);
    const send = (frame: object) => response.write(`data: ${JSON.stringify(frame)}\n\n`);
    response.writeHead(200, { "content-type": "text/event-stream" });
    for (const part of parts) {
      if (part instanceof Promise) {
        await part;
      } else if (typeof part === "object" && "errorCode" in part) {
        send({ error: { code: part.errorCode, message: "scripted model error" } });
        response.end();
        return;
      } else {
        send({ choices: [{ index: 0, delta: toDelta(part) }] });
      }
    }
    const callsTool = parts.some((part) => typeof part === "object" && "tool" in part);
    send({ choices: [{ index: 0, delta: {}, finish_reason: callsTool ? "tool_calls" : "stop" }] });
    const estimateTokens = (text: string) => Math.ceil(text.length / 4);
    const usage = {
      prompt_tokens: estimateTokens(body),
      prompt_tokens_details: {
        cached_tokens: Math.min(estimateTokens(previousBody), estimateTokens(body)),
      },
      completion_tokens: estimateTokens(JSON.stringify(parts)),
    };
    send({ choices: [], usage });
    response.end("data: [DONE]\n\n");
  }
}

function toDelta(part: Delta): object {
  if (typeof part === "string") return { content: part };
  if ("reasoning" in part) return { reasoning_content: part.reasoning };
  const call = { name: part.tool, arguments: JSON.stringify(part.input) };
  return { tool_calls: [{ index: 0, id: "call", type: "function", function: call }] };
}
