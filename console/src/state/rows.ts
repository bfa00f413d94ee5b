import type { Message } from "../protocol/types";
import { messageSeq, type OutputItem } from "./output";

/** A prompt that has been sent but is not in the transcript yet. */
export interface PendingPrompt {
  text: string;
  /** The cursor at the time the prompt was sent. */
  afterSeq: number;
}

export type Row =
  | OutputItem
  | { kind: "message"; key: string; seq: number; message: Message }
  | { kind: "pendingPrompt"; key: string; seq: number; text: string };

/**
 * Merges the transcript and the model's output into rows, in the order in which the model reads
 * them. Both sources are needed: updates omit reminders and this client's own prompts, and the
 * transcript omits reasoning and tool calls. If `output` is null, the transcript also supplies the
 * answers and tool results.
 */
export function mergeRows(
  transcript: Message[],
  output: OutputItem[] | null,
  pendingPrompt: PendingPrompt | null,
): Row[] {
  const transcriptRows: Row[] = [];
  let seq = 0;
  for (const message of transcript) {
    // A checkpoint has a higher sequence number than the messages after it, so ignore its number.
    if (message.origin !== "checkpoint") seq = Math.max(seq, messageSeq(message.id));
    if (message.origin === "tool" && output) continue;
    if (message.origin === "model" && (output || !message.text)) continue;
    transcriptRows.push({ kind: "message", key: message.id, seq, message });
  }
  if (pendingPrompt) {
    // The prompt sorts after the last stored record, and before streamed text (at + 0.5).
    const promptSeq = pendingPrompt.afterSeq + 0.25;
    transcriptRows.push({
      kind: "pendingPrompt",
      key: "pendingPrompt",
      seq: promptSeq,
      text: pendingPrompt.text,
    });
  }

  return mergeBySeq(transcriptRows, withoutCompacted(output ?? [], transcript));
}

/**
 * Drops the output that a checkpoint has replaced, and the checkpoint's own thought. A replay has
 * the whole conversation, but the rows show what the model reads.
 */
function withoutCompacted(items: OutputItem[], transcript: Message[]): OutputItem[] {
  const checkpoint = transcript.find((message) => message.origin === "checkpoint");
  if (!checkpoint) return items;
  const answers = transcript.filter((message) => message.origin === "model");
  const kept = new Set(answers.map((message) => messageSeq(message.id)));
  return items.filter((item) => item.seq > messageSeq(checkpoint.id) || kept.has(item.seq));
}

/** Merges two ordered lists. When sequence numbers are equal, the output item comes first. */
function mergeBySeq(transcriptRows: Row[], items: OutputItem[]): Row[] {
  const rows: Row[] = [];
  let index = 0;
  for (const row of transcriptRows) {
    let item = items[index];
    while (item && item.seq <= row.seq) {
      rows.push(item);
      index += 1;
      item = items[index];
    }
    rows.push(row);
  }
  return rows.concat(items.slice(index));
}
