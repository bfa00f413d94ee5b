import type { ReadonlySignal } from "@preact/signals";
import { h } from "preact";
import type { ToolCall, ToolCallContent } from "../../protocol/types";
import { Badge, Collapsible } from "../../ui/components";
import { Diff } from "../../ui/Diff";
import { formatJson } from "../../ui/format";
import { Markdown } from "../../ui/Markdown";
import { PlainText } from "../../ui/PlainText";

const STATUS_BADGES = {
  pending: ["", "waiting"],
  in_progress: ["blue", "running"],
  completed: ["green", "done"],
  failed: ["red", "failed"],
} as const;

export function ToolCallView({ call: { value: call } }: { call: ReadonlySignal<ToolCall> }) {
  const [tone, status] = STATUS_BADGES[call.status ?? "pending"];
  const changedFiles = status === "done" && call.content?.some((it) => it.type === "diff");
  const { name = "tool", title = "" } = call;
  const titleIncludesName = title.toLowerCase().startsWith(`${name} `);
  const summary = (
    <>
      {!titleIncludesName && <code>{name}</code>} <span class="grow clip">{title}</span>{" "}
      <Badge tone={tone}>{status}</Badge>
    </>
  );
  return (
    <Collapsible class="call" summary={summary} open={changedFiles || status === "running"}>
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
  const hasPreview = isPlan || content.some((it) => it.type === "diff");
  return (
    <>
      {call.rawInput !== undefined && (
        <Collapsible class="thought" summary="Arguments" open={awaitingApproval && !hasPreview}>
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
