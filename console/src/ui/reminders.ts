import type { Message } from "../protocol/types";

const REASON_LABELS: Record<string, string> = {
  first: "first reminder on this topic",
  switch: "the mode was switched",
  changed: "the previous reminder was out of date",
  compaction: "restored after compaction",
  revert: "restored after an undo",
};

/** Returns a reminder's topic and the reason it was added, or "" for any other message. */
export function describeReminder({ reminder }: Message): string {
  if (!reminder) return "";
  const reason = REASON_LABELS[reminder.reason] ?? reminder.reason;
  return `${reminder.topic} · ${reason}`;
}
