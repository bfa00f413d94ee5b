import { h } from "preact";
import type { ModelRequest, PromptSource } from "../../protocol/types";
import { ChangeBadge, Collapsible, StackedBar } from "../../ui/components";
import { Diff } from "../../ui/Diff";
import { byteLength, formatBytes } from "../../ui/format";
import { PlainText } from "../../ui/PlainText";
import { PrefixEndMarker } from "./CachedPrefix";
import { isSameSource, sourceName, sourceStyle } from "./sources";

export function SystemPrompt({ request }: { request: ModelRequest }) {
  const { system, change } = request;
  const segments = system.map((part, index) => ({
    size: byteLength(part.text),
    tone: sourceStyle(part).tone,
    title: `${index + 1}. ${sourceName(part)}`,
  }));
  const total = segments.reduce((sum, { size }) => sum + size, 0);
  const removed = change.system.filter((part) => part.change === "removed");
  return (
    <section aria-label="System prompt">
      <h2>
        System prompt <small>{formatBytes(total)}</small>
      </h2>
      <StackedBar
        label="Each source's share of the system prompt"
        total={total}
        segments={segments}
      />
      <div class="collapsible-list">
        {system.map((part, index) => h(PromptPart, { request, part, index }))}
        <PrefixEndMarker request={request} section="system" index={system.length} />
        {removed.map((part) => h(PromptPart, { request, part: { ...part, text: "" }, index: -1 }))}
      </div>
    </section>
  );
}

function PromptPart(props: {
  request: ModelRequest;
  part: PromptSource & { text: string };
  index: number;
}) {
  const { request, part, index } = props;
  const { previous, system } = request.change;
  const change = previous === null ? undefined : system.find((other) => isSameSource(other, part));
  // A source can contribute several parts, and its change covers all of them. Show the diff once,
  // on the first part. A removed source has no parts in this request.
  const partsOfSource = request.system.filter((other) => isSameSource(other, part));
  const isFirstPart = partsOfSource.length === 0 || partsOfSource[0] === part;
  const before = isFirstPart ? change?.before : undefined;
  const summary = (
    <>
      <span class={`swatch ${sourceStyle(part).tone}`} />
      <span class="grow truncate">{sourceName(part)}</span>{" "}
      {change && <ChangeBadge kind={change.change} />}{" "}
      <small>{formatBytes(byteLength(part.text))}</small>
    </>
  );
  return (
    <>
      <PrefixEndMarker request={request} section="system" index={index} />
      <Collapsible summary={summary} open={change?.change === "added" && part.name !== null}>
        {before !== undefined && (
          <Diff name={`Since #${previous}`} before={before} after={joinText(partsOfSource)} />
        )}
        {part.text && <PlainText text={part.text} />}
      </Collapsible>
    </>
  );
}

const joinText = (parts: { text: string }[]) => parts.map((part) => part.text).join("");
