import { type Signal, signal } from "@preact/signals";
import type { ContentChunk, ToolCall } from "../protocol/types";

interface ItemPosition {
  key: string;
  /** Its place among the session's records. */
  seq: number;
  /** The cursor of the update that began it. */
  cursor: number;
}

export type OutputItem =
  | (ItemPosition & { kind: "answer" | "thought"; messageId?: string; text: Signal<string> })
  | (ItemPosition & { kind: "call"; call: Signal<ToolCall> });

/** A message's id is `m` and the number of its record. */
export const messageSeq = (id: string) => Number(id.slice(1));

/** A call's id is `c`, the number of its answer's record, and two digits more, in hexadecimal. */
const toolCallSeq = (id: string) => Number.parseInt(id.slice(1, -2), 16);

let lastItemKey = 0;

/**
 * What the model has said and done, built from updates. A piece grows through its own signal, so
 * an update costs the same however long the history is. Adding says whether the list changed.
 */
export class ModelOutput {
  items: OutputItem[] = [];
  #toolCalls = new Map<string, Signal<ToolCall>>();

  addChunk({ sessionUpdate, content, messageId }: ContentChunk, cursor: number): boolean {
    const kind = sessionUpdate === "agent_thought_chunk" ? "thought" : "answer";
    const [last, text] = [this.items.at(-1), content.text ?? ""];
    if (last?.kind === kind && last.cursor === cursor && last.messageId === messageId) {
      last.text.value = last.text.peek() + text;
      return false;
    }
    const seq = messageId ? messageSeq(messageId) : cursor + 0.5;
    this.items.push({ kind, key: `p${++lastItemKey}`, seq, cursor, messageId, text: signal(text) });
    return true;
  }

  call(update: ToolCall, cursor: number): boolean {
    const id = update.toolCallId;
    if (this.#toolCalls.has(id)) {
      this.updateToolCall(update);
      return false;
    }
    const call = signal(update);
    this.#toolCalls.set(id, call);
    this.items.push({ kind: "call", key: id, seq: toolCallSeq(id), cursor, call });
    return true;
  }

  /** A subagent's calls are not replayed, so the one that is meant may be unknown. */
  updateToolCall(update: ToolCall) {
    const existing = this.#toolCalls.get(update.toolCallId);
    if (existing) existing.value = mergeToolCall(existing.peek(), update);
  }

  /** Forgets the step that carried this cursor, which will be sent again. */
  dropStep(cursor: number) {
    for (let last = this.items.at(-1); last?.cursor === cursor; last = this.items.at(-1)) {
      this.items.pop();
      this.#toolCalls.delete(last.key);
    }
  }
}

/** A stored result has no diff, so the one that the call proposed stays in view. */
function mergeToolCall(call: ToolCall, update: ToolCall): ToolCall {
  if (
    !update.content ||
    update.status === "failed" ||
    update.content.some((it) => it.type === "diff")
  ) {
    return { ...call, ...update };
  }
  const diffs = call.content?.filter((it) => it.type === "diff") ?? [];
  return { ...call, ...update, content: [...diffs, ...update.content] };
}
