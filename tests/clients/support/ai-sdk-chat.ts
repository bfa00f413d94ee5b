// The AI SDK's chat without a UI framework, in either of its major versions.

import assert from "node:assert/strict";
import * as ai6 from "ai6";
import * as ai7 from "ai7";
import { Changes } from "./changes.ts";
import { CHAT_ID, type ChatServer, TIME_ZONE_TOOL } from "./chat-server.ts";

export type SdkVersion = 6 | 7;

// The versions have the same interface in all that is used here, but their classes are distinct.
const sdks: Record<SdkVersion, typeof ai7> = { 6: ai6 as unknown as typeof ai7, 7: ai7 };

export class TestChat {
  readonly sdk: ai7.AbstractChat<ai7.UIMessage>;
  /** The calls that the SDK has asked the page to run. */
  readonly requestedCalls: { toolName: string; toolCallId: string }[] = [];
  /** How many responses have ended. */
  responseCount = 0;
  readonly #changes = new Changes();

  /** Starts with the stored history, as a page does when it loads. */
  static async load(server: ChatServer, version: SdkVersion): Promise<TestChat> {
    const path = `/v1/ui/ai-sdk/${CHAT_ID}/messages`;
    const { items } = await server.request<{ items: ai7.UIMessage[] }>("GET", path);
    if (items.length > 0) await sdks[version].validateUIMessages({ messages: items });
    return new TestChat(server, version, items);
  }

  private constructor(server: ChatServer, version: SdkVersion, messages: ai7.UIMessage[]) {
    const ai = sdks[version];
    const state: ai7.ChatState<ai7.UIMessage> = {
      status: "ready",
      error: undefined,
      messages,
      pushMessage: (message) => this.#setMessages([...state.messages, message]),
      popMessage: () => this.#setMessages(state.messages.slice(0, -1)),
      replaceMessage: (index, message) => this.#setMessages(state.messages.with(index, message)),
      snapshot: (value) => structuredClone(value),
    };
    class Chat extends ai.AbstractChat<ai7.UIMessage> {}
    this.sdk = new Chat({
      id: CHAT_ID,
      state,
      transport: new ai.DefaultChatTransport({
        api: "/v1/ui/ai-sdk",
        fetch: server.fetch,
        headers: version === 7 ? { "Onbook-AI-SDK": "7" } : undefined,
        body: { tools: [TIME_ZONE_TOOL] },
      }),
      sendAutomaticallyWhen: (state) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(state),
      onToolCall: ({ toolCall }) => void this.requestedCalls.push(toolCall),
      onFinish: () => {
        this.responseCount += 1;
        this.#changes.notify();
      },
    });
  }

  /** Sends a message, and waits for the response to end without an error. */
  async send(text: string, files?: ai7.FileUIPart[]): Promise<void> {
    await this.sdk.sendMessage({ text, files });
    assert.ifError(this.sdk.error);
  }

  /** Answers the open approval, and waits for the response to the SDK's automatic request. */
  async answerApproval(approved: boolean, reason?: string): Promise<void> {
    const call = this.calls().find((call) => call.state === "approval-requested");
    assert.ok(call, "no approval is open");
    const { id } = call.approval;
    await this.#nextResponse(() => this.sdk.addToolApprovalResponse({ id, approved, reason }));
  }

  /** Answers the last requested call, and waits for the response to the SDK's automatic request. */
  async answerCall(output: string): Promise<void> {
    const call = this.requestedCalls.at(-1);
    assert.ok(call, "no call was requested");
    const { toolName: tool, toolCallId } = call;
    await this.#nextResponse(() => this.sdk.addToolOutput({ tool, toolCallId, output }));
  }

  calls(): (ai7.ToolUIPart | ai7.DynamicToolUIPart)[] {
    return this.sdk.messages.flatMap((message) => message.parts.filter(ai7.isToolUIPart));
  }

  /** The messages, with a line for each part that a page would show. */
  transcript(): string[] {
    return this.sdk.messages.flatMap(({ role, parts }) =>
      parts.flatMap((part) => {
        if (ai7.isToolUIPart(part)) return `${ai7.getToolName(part)}: ${part.state}`;
        if (part.type === "text") return `${role}: ${part.text}`;
        if (part.type === "reasoning") return `reasoning: ${part.text}`;
        return part.type === "step-start" ? [] : part.type;
      }),
    );
  }

  async waitForLine(line: string): Promise<void> {
    await this.#waitUntil(() => this.transcript().includes(line));
  }

  async #nextResponse(act: () => void | PromiseLike<void>): Promise<void> {
    const countBefore = this.responseCount;
    await act();
    await this.#waitUntil(() => this.responseCount > countBefore);
  }

  async #waitUntil(isMet: () => boolean): Promise<void> {
    await this.#changes.waitUntil(
      () => this.sdk.error !== undefined || isMet(),
      () => this.sdk.messages,
    );
    assert.ifError(this.sdk.error);
  }

  #setMessages(messages: ai7.UIMessage[]): void {
    this.sdk.messages = structuredClone(messages);
    this.#changes.notify();
  }
}
