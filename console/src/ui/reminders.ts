import type { Message } from "../protocol/types";

const REASON_LABELS: Record<string, string> = {
  first: "not told before",
  switch: "the mode was switched",
  changed: "what it was told had changed",
  compaction: "healed after compaction",
  revert: "healed after an undo",
};

/** A reminder's topic, and why it is there. */
export function describeReminder({ reminder }: Message): string {
  return reminder ? `${reminder.topic} · ${REASON_LABELS[reminder.reason] ?? reminder.reason}` : "";
}
