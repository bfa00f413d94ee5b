import type { ReadonlySignal } from "@preact/signals";
import { h } from "preact";
import type { ToolCall, ToolCallContent } from "../../protocol/types";
import { isDiff } from "../../state/output";
import { Badge, Collapsible } from "../../ui/components";
import { Diff } from "../../ui/Diff";
import { formatJson } from "../../ui/format";
import { Markdown } from "../../ui/Markdown";
import { PlainText } from "../../ui/PlainText";

const STATUS_BADGES = {
  pending: { tone: "", label: "waiting" },
  in_progress: { tone: "blue", label: "running" },
  completed: { tone: "green", label: "done" },
  failed: { tone: "red", label: "failed" },
};

export function ToolCallView(props: { call: ReadonlySignal<ToolCall> }) {
  const call = props.call.value;
  const { tone, label } = STATUS_BADGES[call.status ?? "pending"];
  const changedFiles = call.status === "completed" && call.content?.some(isDiff);
  const { name = "tool", title = "" } = call;
  const titleIncludesName = title.toLowerCase().startsWith(`${name} `);
  const summary = (
    <>
      {!titleIncludesName && <code>{name}</code>} <span class="grow truncate">{title}</span>{" "}
      <Badge tone={tone}>{label}</Badge>
    </>
  );
  return (
    <Collapsible
      class="tool-call"
      summary={summary}
      open={changedFiles || call.status === "in_progress"}
    >
      <ToolCallDetail call={call} />
    </Collapsible>
  );
}

export function ToolCallDetail({
  call,
  awaitingApproval,
}: {
  call: ToolCall;
  awaitingApproval?: boolean;
}) {
  const content = call.content ?? [];
  const isPlan = awaitingApproval === true && call.kind === "switch_mode";
  const hasPreview = isPlan || content.some(isDiff);
  return (
    <>
      {call.rawInput !== undefined && (
        <Collapsible
          class="collapsible-subtle"
          summary="Arguments"
          open={awaitingApproval && !hasPreview}
        >
          <PlainText text={formatJson(call.rawInput)} />
        </Collapsible>
      )}
      {content.map((part) => h(ToolCallPart, { part, isPlan }))}
    </>
  );
}

function ToolCallPart({ part, isPlan }: { part: ToolCallContent; isPlan: boolean }) {
  if (part.type === "diff") {
    return <Diff name={part.path} before={part.oldText ?? ""} after={part.newText} />;
  }
  const text = part.content.text ?? `[${part.content.type}]`;
  return isPlan ? <Markdown text={text} /> : <PlainText text={text} />;
}
