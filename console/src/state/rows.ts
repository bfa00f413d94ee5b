import type { Message } from "../protocol/types";
import { messageSeq, type OutputItem } from "./output";

/** A prompt that has been sent, and that the transcript does not have yet. */
export interface PendingPrompt {
  text: string;
  /** The cursor at which it was sent. */
  afterSeq: number;
}

export type Row =
  | OutputItem
  | { kind: "message"; key: string; seq: number; message: Message }
  | { kind: "sent"; key: string; seq: number; text: string };

/**
 * The conversation in the order in which the model reads it. Updates leave out reminders and a
 * client's own prompts, and the transcript leaves out reasoning and calls, so each gives its half.
 * With no `output`, the transcript gives all that it has.
 */
export function mergeRows(
  transcript: Message[],
  output: OutputItem[] | null,
  pendingPrompt: PendingPrompt | null,
): Row[] {
  const transcriptRows: Row[] = [];
  let seq = 0;
  for (const message of transcript) {
    // A checkpoint is newer than the messages that follow it.
    if (message.origin !== "checkpoint") seq = Math.max(seq, messageSeq(message.id));
    if (message.origin === "tool" && output) continue;
    if (message.origin === "model" && (output || !message.text)) continue;
    transcriptRows.push({ kind: "message", key: message.id, seq, message });
  }
  if (pendingPrompt)
    transcriptRows.push({
      kind: "sent",
      key: "sent",
      seq: pendingPrompt.afterSeq + 0.25,
      text: pendingPrompt.text,
    });

  // A replay gives a checkpoint as a thought.
  const checkpoint = transcript.find((message) => message.origin === "checkpoint");
  const items = (output ?? []).filter(
    (item) => !checkpoint || item.kind !== "thought" || item.messageId !== checkpoint.id,
  );
  const rows: Row[] = [];
  let next = 0;
  for (const row of transcriptRows) {
    for (let item = items[next]; item && item.seq <= row.seq; item = items[++next]) {
      rows.push(item);
    }
    rows.push(row);
  }
  return rows.concat(items.slice(next));
}
