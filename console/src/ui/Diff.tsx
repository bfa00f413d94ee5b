import { structuredPatch } from "diff";
import { h } from "preact";
import { useMemo, useState } from "preact/hooks";
import { formatCount } from "./format";
import { labelInvisible } from "./PlainText";

const INITIAL_LINES = 200;
/** The diff's edit limit. Above it, all old lines show as removed and all new lines as added. */
const MAX_EDITS = 2000;
const TAG_BY_PREFIX: Record<string, string> = { "+": "ins", "-": "del", "@": "i" };

export function Diff({ name, before, after }: { name: string; before: string; after: string }) {
  const lines = useMemo(() => diffLines(before, after), [before, after]);
  return <DiffLines name={name} lines={lines} />;
}

/** Shows a diff that the server has made, in which `@@` starts each group of lines. */
export function ServerDiff({ name, diff }: { name: string; diff: string }) {
  const lines = diff
    .replace(/^@@\n/, "")
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => line.replace(/^@@ ?/, "@"));
  return <DiffLines name={name} lines={lines} />;
}

function DiffLines({ name, lines }: { name: string; lines: string[] }) {
  const [expanded, setExpanded] = useState(false);
  const visibleLines = expanded ? lines : lines.slice(0, INITIAL_LINES);
  const countLines = (prefix: string) =>
    formatCount(lines.filter((line) => line.startsWith(prefix)).length);
  return (
    <figure class="diff">
      <figcaption>
        <span class="grow">{labelInvisible(name)}</span>
        <span class="added">+{countLines("+")}</span>
        <span class="removed">−{countLines("-")}</span>
      </figcaption>
      <pre>{visibleLines.map(renderLine)}</pre>
      {!expanded && lines.length > INITIAL_LINES && (
        <button type="button" class="ghost" onClick={() => setExpanded(true)}>
          Show all {formatCount(lines.length)} lines
        </button>
      )}
    </figure>
  );
}

function renderLine(line: string) {
  const prefix = line.charAt(0);
  const tag = TAG_BY_PREFIX[prefix] ?? "span";
  return h(tag, null, labelInvisible(`${prefix} ${line.slice(1)}`));
}

/** Returns the lines of a unified diff. Each starts with `+`, `-`, a space, or `@` for a header. */
function diffLines(before: string, after: string): string[] {
  const options = { context: 3, maxEditLength: MAX_EDITS };
  const patch = structuredPatch("", "", before, after, "", "", options);
  if (!patch) return [...prefixLines("-", before), ...prefixLines("+", after)];
  return patch.hunks.flatMap(({ newStart, lines }) => {
    const header = newStart > 1 ? [`@ line ${newStart}`] : [];
    // A backslash starts the "No newline at end of file" marker.
    const body = lines.filter((line) => !line.startsWith("\\"));
    return [...header, ...body];
  });
}

function prefixLines(prefix: string, text: string): string[] {
  if (!text) return [];
  return text.split("\n").map((line) => prefix + line);
}
