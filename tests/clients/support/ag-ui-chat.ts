// A page's use of AG-UI's `HttpAgent`.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import {
  HttpAgent,
  type ResumeEntry,
  type RunFinishedEvent,
  type UserMessage,
} from "@ag-ui/client";
import { Changes } from "./changes.ts";
import { CHAT_ID, type ChatServer, TIME_ZONE_TOOL } from "./chat-server.ts";

type Outcome = RunFinishedEvent["outcome"];

export class TestAgent {
  readonly sdk: HttpAgent;
  /** The ids of the calls that the server has asked the page to run. */
  readonly requestedCalls: string[] = [];
  readonly #changes = new Changes();

  constructor(server: ChatServer) {
    this.sdk = new HttpAgent({ url: "/v1/ui/ag-ui", threadId: CHAT_ID, fetch: server.fetch });
    this.sdk.subscribe({ onMessagesChanged: () => this.#changes.notify() });
  }

  /** A new page's first run has no messages, and gets the stored history. */
  static async load(server: ChatServer): Promise<TestAgent> {
    const agent = new TestAgent(server);
    await agent.run();
    return agent;
  }

  /** Waits for one run, which must not fail. A run that was aborted has no outcome. */
  async run(resume?: ResumeEntry[]): Promise<Outcome> {
    let outcome: Outcome;
    let failure: string | undefined;
    await this.sdk.runAgent(
      { tools: [TIME_ZONE_TOOL], resume },
      {
        onRunFinishedEvent: (finished) => {
          outcome = finished.event.outcome;
          if (finished.outcome !== "success") return;
          this.requestedCalls.push(...finished.pendingToolCallIds);
        },
        onRunErrorEvent: ({ event }) => {
          if (event.code !== "abort") failure = event.message;
        },
      },
    );
    assert.ifError(failure);
    return outcome;
  }

  send(content: UserMessage["content"]): Promise<Outcome> {
    this.sdk.addMessage({ id: randomUUID(), role: "user", content });
    return this.run();
  }

  answerApproval(approved: boolean, reason?: string): Promise<Outcome> {
    const [interrupt] = this.sdk.pendingInterrupts;
    assert.ok(interrupt, "no approval is open");
    return this.run([
      { interruptId: interrupt.id, status: "resolved", payload: { approved, reason } },
    ]);
  }

  /** Answers the last requested call. */
  answerCall(content: string): Promise<Outcome> {
    const toolCallId = this.requestedCalls.at(-1);
    assert.ok(toolCallId, "no call was requested");
    this.sdk.addMessage({ id: randomUUID(), role: "tool", toolCallId, content });
    return this.run();
  }

  /** The messages, with a line for each text and each call. */
  transcript(): string[] {
    return this.sdk.messages.flatMap((message) => {
      const text = message.content ? [`${message.role}: ${message.content}`] : [];
      const calls = message.role === "assistant" ? (message.toolCalls ?? []) : [];
      return [...text, ...calls.map((call) => `call: ${call.function.name}`)];
    });
  }

  async waitForLine(line: string): Promise<void> {
    await this.#changes.waitUntil(
      () => this.transcript().includes(line),
      () => this.sdk.messages,
    );
  }
}
