// The SDK's three transports, wrapped to record every frame that they carry.

import { once } from "node:events";
import { Readable, Writable } from "node:stream";
import { ndJsonStream, type Stream } from "@agentclientprotocol/sdk";
import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client";
import { createWebSocketStream } from "@agentclientprotocol/sdk/experimental/ws-client";
import type { TestEnvironment } from "./environment.ts";
import type { RecordedFrame } from "./frames.ts";

export type Transport = {
  stream: Stream;
  frames: () => RecordedFrame[];
  disconnect?: () => Promise<unknown>;
};

export function stdio(env: TestEnvironment): Transport {
  const { command, frames } = env.recordedAgent();
  const agent = env.spawn(command);
  const input = Readable.toWeb(agent.stdout) as ReadableStream<Uint8Array>;
  const exited = once(agent, "exit");
  const disconnect = () => {
    agent.stdin.end();
    return exited;
  };
  return { stream: ndJsonStream(Writable.toWeb(agent.stdin), input), frames, disconnect };
}

/** Sends the token as a WebSocket subprotocol, as a browser must. */
export function webSocket(address: string, token: string): Transport {
  const frames: RecordedFrame[] = [];
  class RecordingWebSocket extends WebSocket {
    constructor(url: string, protocols?: string | string[]) {
      super(url, protocols);
      this.addEventListener("message", ({ data }) => frames.push({ from: "onbook", text: data }));
    }
    override send(text: string) {
      frames.push({ from: "client", text });
      super.send(text);
    }
  }
  const options = { WebSocket: RecordingWebSocket, protocols: ["acp", `bearer.${token}`] };
  return { stream: createWebSocketStream(`ws://${address}/acp`, options), frames: () => frames };
}

export function http(address: string, token: string): Transport {
  const frames: RecordedFrame[] = [];
  const recordingFetch: typeof fetch = async (url, request) => {
    if (request?.body) frames.push({ from: "client", text: String(request.body) });
    const response = await fetch(url, request);
    if (request?.method !== "GET" || !response.ok) {
      const text = await response.clone().text();
      if (text) frames.push({ from: "onbook", text });
      return response;
    }
    let partialLine = "";
    const decoder = new TextDecoder();
    const recorder = new TransformStream<Uint8Array, Uint8Array>({
      transform(chunk, controller) {
        const text = partialLine + decoder.decode(chunk, { stream: true });
        const lines = text.split("\n");
        partialLine = lines.pop() ?? "";
        for (const line of lines) {
          if (!line.startsWith("data:")) continue;
          frames.push({ from: "onbook", text: line.slice("data:".length) });
        }
        controller.enqueue(chunk);
      },
    });
    return new Response(response.body?.pipeThrough(recorder), response);
  };
  const options = { fetch: recordingFetch, headers: { Authorization: `Bearer ${token}` } };
  return { stream: createHttpStream(`http://${address}/acp`, options), frames: () => frames };
}
