import type { ModelRequest } from "../../protocol/types";
import { StackedBar } from "../../ui/components";
import { formatBytes, formatPercent } from "../../ui/format";
import { sourceName } from "./sources";

const CACHE_BREAK_REASONS: Record<string, string> = {
  model_switch: "the model changed",
  tools: "the tools changed",
  rebind: "the system prompt changed",
  compaction: "a checkpoint replaced older history",
  revert: "history was undone",
  rollback: "a rollback removed reminders",
  eviction: "images or reasoning were dropped",
  summary: "one of the two requests asked for a summary",
};

export function CachedPrefix({ request }: { request: ModelRequest }) {
  const { sharedBytes, totalBytes } = request.cache;
  const label = `${formatBytes(sharedBytes)} of ${formatBytes(totalBytes)}`;
  return (
    <section class="card stack" aria-label="Cached prefix">
      <h2>
        Cached prefix{" "}
        <small>
          {label} · {formatPercent(sharedBytes / (totalBytes || 1))}
        </small>
      </h2>
      <StackedBar
        label={`${label} shared with the previous request`}
        total={totalBytes}
        segments={[{ size: sharedBytes, tone: "accent", title: "Shared" }]}
      />
      <p>{describePrefix(request)}</p>
    </section>
  );
}

function describePrefix(request: ModelRequest): string {
  const { brokenBy } = request.cache;
  if (request.change.previous === null) return "This is the agent's first request.";
  if (!brokenBy) return "This request starts with all of the previous request.";
  const reason = CACHE_BREAK_REASONS[brokenBy] ?? brokenBy;
  return `The prefix ends ${describePrefixEnd(request)}, because ${reason}.`;
}

function describePrefixEnd({ cache: { endsAt }, system, tools, messages }: ModelRequest): string {
  if (!endsAt) return "at the end of the request";
  const { section, index } = endsAt;
  if (section === "system") {
    const part = system[index];
    return part ? `in “${sourceName(part)}”` : "after the system prompt";
  }
  if (section === "tools") {
    const tool = tools[index];
    return tool ? `at the tool ${tool.name}` : "after the tools";
  }
  return messages[index] ? `at message ${index + 1}` : "after the messages";
}

/** Marks the item at which the shared prefix ends. */
export function PrefixEndMarker(props: { request: ModelRequest; section: string; index: number }) {
  const { cache, change } = props.request;
  const isHere = cache.endsAt?.section === props.section && cache.endsAt.index === props.index;
  if (!isHere || change.previous === null) return null;
  return <p class="prefix-end">The cached prefix ends here</p>;
}
