import { batch, computed, signal } from "@preact/signals";
import type { Client } from "../protocol/client";
import type { Message, SessionUpdate } from "../protocol/types";
import { ModelOutput, messageSeq, type OutputItem } from "./output";
import { mergeRows, type PendingPrompt } from "./rows";

/** A session's visible history, which stays in sync across reconnects, compactions and reverts. */
export class SessionHistory {
  readonly pendingPrompt = signal<PendingPrompt | null>(null);
  readonly rows = computed(() =>
    mergeRows(this.#transcript.value, this.#outputItems.value, this.pendingPrompt.value),
  );
  #transcript = signal<Message[]>([]);
  /** The items of `#output` that are on screen. Null for a read-only session. */
  #outputItems = signal<OutputItem[] | null>([]);
  #output = new ModelOutput();
  /** The highest record sequence number seen so far. A new subscription resumes from it. */
  #cursor = 0;
  /** Output is published only in the live phase, so the old rows stay visible until then. */
  #phase: "live" | "awaiting replay" | "catching up" = "catching up";
  #client: Client;
  #sessionId: string;

  constructor(client: Client, sessionId: string) {
    this.#client = client;
    this.#sessionId = sessionId;
  }

  /**
   * Subscribes from the cursor and fetches what was missed. `onSubscribed` receives whether a turn
   * is running, and is called before any later event is handled.
   */
  async catchUp(onSubscribed: (running: boolean) => void): Promise<void> {
    const sessionId = this.#sessionId;
    const afterSeq = this.#cursor;
    if (afterSeq === 0) this.#output = new ModelOutput();
    this.#output.dropStep(afterSeq);
    this.#phase = afterSeq === 0 ? "awaiting replay" : "catching up";
    const result = await this.#client.call("_onbook/session/subscribe", { sessionId, afterSeq });
    if (result.reload) return this.reload(onSubscribed);
    this.#phase = "catching up";
    this.advanceCursor(result.lastSeq);
    onSubscribed(result.running ?? false);
    await this.loadTranscript();
    this.#phase = "live";
    this.#publish();
  }

  /** Like `catchUp`, but from the start of the session. */
  reload(onSubscribed: (running: boolean) => void): Promise<void> {
    this.#cursor = 0;
    return this.catchUp(onSubscribed);
  }

  /** Loads only the stored transcript, for a session that this client cannot subscribe to. */
  async loadReadOnly() {
    await this.loadTranscript();
    this.#outputItems.value = null;
  }

  async loadTranscript() {
    const sessionId = this.#sessionId;
    const { messages } = await this.#client.call("_onbook/session/transcript", { sessionId });
    const lastPrompt = messages.findLast((message) => message.origin === "user");
    batch(() => {
      this.#transcript.value = messages;
      const pending = this.pendingPrompt.value;
      if (pending && lastPrompt && messageSeq(lastPrompt.id) > pending.afterSeq) {
        this.pendingPrompt.value = null;
      }
    });
  }

  addPendingPrompt(text: string) {
    let afterSeq = this.#cursor;
    for (const message of this.#transcript.value) {
      afterSeq = Math.max(afterSeq, messageSeq(message.id));
    }
    this.pendingPrompt.value = { text, afterSeq };
  }

  advanceCursor(cursor: number) {
    if (this.#phase !== "awaiting replay") this.#cursor = Math.max(this.#cursor, cursor);
  }

  applyUpdate(update: SessionUpdate, cursor: number) {
    if (this.#phase === "awaiting replay") {
      // Skip live updates that were already in flight. The server resends them after the replay.
      if (cursor > 0) return;
      this.#phase = "catching up";
    }
    this.advanceCursor(cursor);
    const addedItem = this.#addToOutput(update, cursor);
    if (addedItem) this.#publish();
  }

  /** Whether the output ends with streamed text, which the server may never have stored. */
  get endsWithStreamedText(): boolean {
    const last = this.#output.items.at(-1);
    return last !== undefined && last.kind !== "toolCall" && last.messageId === undefined;
  }

  get isLive(): boolean {
    return this.#phase === "live";
  }

  /** Returns whether the update added an item to the list. */
  #addToOutput(update: SessionUpdate, cursor: number): boolean {
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
      case "agent_thought_chunk":
        return this.#output.addChunk(update, cursor);
      case "tool_call":
        return this.#output.addToolCall(update, cursor);
      case "tool_call_update":
        this.#output.updateToolCall(update);
        return false;
      default:
        return false;
    }
  }

  #publish() {
    if (this.isLive) this.#outputItems.value = [...this.#output.items];
  }
}
