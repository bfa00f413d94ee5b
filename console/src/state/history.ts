import { batch, computed, signal } from "@preact/signals";
import type { Client } from "../protocol/client";
import type { Message, SessionUpdate } from "../protocol/types";
import { ModelOutput, messageSeq, type OutputItem } from "./output";
import { mergeRows, type PendingPrompt } from "./rows";

/** A session's visible history, kept whole across reconnections, compactions and reverts. */
export class SessionHistory {
  readonly pendingPrompt = signal<PendingPrompt | null>(null);
  readonly rows = computed(() =>
    mergeRows(this.#transcript.value, this.#outputItems.value, this.pendingPrompt.value),
  );
  #transcript = signal<Message[]>([]);
  #outputItems = signal<OutputItem[] | null>([]);
  #output = new ModelOutput();
  #cursor = 0;
  /** While catching up, the old rows stay in view. */
  #phase: "live" | "awaiting replay" | "catching up" = "catching up";
  #client: Client;
  #sessionId: string;

  constructor(client: Client, sessionId: string) {
    this.#client = client;
    this.#sessionId = sessionId;
  }

  /** Subscribes from the cursor. `joined` hears whether a turn is running, before any later event. */
  async catchUp(onSubscribed: (running: boolean) => void): Promise<void> {
    const [sessionId, afterSeq] = [this.#sessionId, this.#cursor];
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

  reload(onSubscribed: (running: boolean) => void): Promise<void> {
    this.#cursor = 0;
    return this.catchUp(onSubscribed);
  }

  /** Shows what is stored, for a session that cannot be followed. */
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
      if (pending && lastPrompt && messageSeq(lastPrompt.id) > pending.afterSeq)
        this.pendingPrompt.value = null;
    });
  }

  addPendingPrompt(text: string) {
    const last = this.#transcript.value.reduce((seq, it) => Math.max(seq, messageSeq(it.id)), 0);
    this.pendingPrompt.value = { text, afterSeq: Math.max(this.#cursor, last) };
  }

  advanceCursor(cursor: number) {
    if (this.#phase !== "awaiting replay") this.#cursor = Math.max(this.#cursor, cursor);
  }

  applyUpdate(update: SessionUpdate, cursor: number) {
    if (this.#phase === "awaiting replay") {
      // Live updates that were already on their way come again after the replay.
      if (cursor > 0) return;
      this.#phase = "catching up";
    }
    this.advanceCursor(cursor);
    if (this.#addToOutput(update, cursor)) this.#publish();
  }

  /** Whether it ends with text that was streamed, and so may never have been stored. */
  get endsWithStreamedText(): boolean {
    const last = this.#output.items.at(-1);
    return last !== undefined && last.kind !== "call" && last.messageId === undefined;
  }

  get isLive(): boolean {
    return this.#phase === "live";
  }

  #addToOutput(update: SessionUpdate, cursor: number): boolean {
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
      case "agent_thought_chunk":
        return this.#output.addChunk(update, cursor);
      case "tool_call":
        return this.#output.call(update, cursor);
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
