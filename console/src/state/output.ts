import { type Signal, signal } from "@preact/signals";
import type { ContentChunk, ToolCall, ToolCallContent } from "../protocol/types";

interface ItemPosition {
  key: string;
  /** The sort key: a record's sequence number, or a fraction for an item that is not stored. */
  seq: number;
  /** The cursor of the update that created the item. */
  cursor: number;
}

export type OutputItem =
  | (ItemPosition & { kind: "answer" | "thought"; messageId?: string; text: Signal<string> })
  | (ItemPosition & { kind: "toolCall"; call: Signal<ToolCall> });

/** Extracts the record's sequence number from a message id, which is `m` and that number. */
export const messageSeq = (id: string) => Number(id.slice(1));

/**
 * Extracts the sequence number of the calling answer's record from a tool call id. The id is `c`,
 * that number in hexadecimal, and two more digits.
 */
const toolCallSeq = (id: string) => Number.parseInt(id.slice(1, -2), 16);

export const isDiff = (content: ToolCallContent) => content.type === "diff";

let lastItemKey = 0;

/**
 * The model's answers, reasoning and tool calls, built from session updates. Each item has its own
 * signal, so the cost of an update does not grow with the length of the history.
 */
export class ModelOutput {
  items: OutputItem[] = [];
  #toolCalls = new Map<string, Signal<ToolCall>>();

  /** Appends the chunk to the last item or starts a new one. Returns whether an item was added. */
  addChunk(chunk: ContentChunk, cursor: number): boolean {
    const { sessionUpdate, content } = chunk;
    // Streamed text has the id of its attempt, which names no stored message.
    const messageId = chunk.messageId?.startsWith("m") ? chunk.messageId : undefined;
    const kind = sessionUpdate === "agent_thought_chunk" ? "thought" : "answer";
    const text = content.text ?? "";
    const last = this.items.at(-1);
    if (last?.kind === kind && last.cursor === cursor && last.messageId === messageId) {
      last.text.value = last.text.peek() + text;
      return false;
    }
    // Streamed text has no record yet, so it sorts between the cursor's record and the next one.
    const seq = messageId ? messageSeq(messageId) : cursor + 0.5;
    lastItemKey += 1;
    this.items.push({ kind, key: `p${lastItemKey}`, seq, cursor, messageId, text: signal(text) });
    return true;
  }

  /** Adds a tool call, or updates one that is already known. Returns whether an item was added. */
  addToolCall(update: ToolCall, cursor: number): boolean {
    const id = update.toolCallId;
    if (this.#toolCalls.has(id)) {
      this.updateToolCall(update);
      return false;
    }
    const call = signal(update);
    this.#toolCalls.set(id, call);
    this.items.push({ kind: "toolCall", key: id, seq: toolCallSeq(id), cursor, call });
    return true;
  }

  /** Updates a tool call. An unknown id is ignored, because a subagent's calls are not replayed. */
  updateToolCall(update: ToolCall) {
    const existing = this.#toolCalls.get(update.toolCallId);
    if (existing) existing.value = mergeToolCall(existing.peek(), update);
  }

  /** Removes the items of the unfinished step at `cursor`, which the server will send again. */
  dropStep(cursor: number) {
    let last = this.items.at(-1);
    while (last?.cursor === cursor) {
      this.items.pop();
      this.#toolCalls.delete(last.key);
      last = this.items.at(-1);
    }
  }
}

/**
 * Applies an update to a tool call. A stored result has no diff, so the diff that the call proposed
 * is preserved, unless the call failed or the update has its own diff.
 */
function mergeToolCall(call: ToolCall, update: ToolCall): ToolCall {
  if (!update.content || update.status === "failed" || update.content.some(isDiff)) {
    return { ...call, ...update };
  }
  const diffs = call.content?.filter(isDiff) ?? [];
  return { ...call, ...update, content: [...diffs, ...update.content] };
}
