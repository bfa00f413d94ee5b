import { structuredPatch } from "diff";
import { h } from "preact";
import { useMemo, useState } from "preact/hooks";
import { formatCount } from "./format";
import { labelInvisible } from "./PlainText";

const INITIAL_LINES = 200;
/** Past this many changed lines, the whole of one text is shown as replacing the other. */
const MAX_EDITS = 2000;
const TAG_BY_PREFIX: Record<string, string> = { "+": "ins", "-": "del", "@": "i" };

export function Diff({ name, before, after }: { name: string; before: string; after: string }) {
  const lines = useMemo(() => diffLines(before, after), [before, after]);
  const [expanded, setExpanded] = useState(false);
  const countLines = (prefix: string) =>
    formatCount(lines.filter((line) => line.startsWith(prefix)).length);
  return (
    <figure class="diff">
      <figcaption>
        <span class="grow">{labelInvisible(name)}</span>
        <span class="added">+{countLines("+")}</span>
        <span class="removed">−{countLines("-")}</span>
      </figcaption>
      <pre>
        {(expanded ? lines : lines.slice(0, INITIAL_LINES)).map((line) =>
          h(
            TAG_BY_PREFIX[line.charAt(0)] ?? "span",
            null,
            labelInvisible(`${line.charAt(0)} ${line.slice(1)}`),
          ),
        )}
      </pre>
      {!expanded && lines.length > INITIAL_LINES && (
        <button type="button" class="quiet" onClick={() => setExpanded(true)}>
          Show all {formatCount(lines.length)} lines
        </button>
      )}
    </figure>
  );
}

function diffLines(before: string, after: string): string[] {
  const options = { context: 3, maxEditLength: MAX_EDITS };
  const patch = structuredPatch("", "", before, after, "", "", options);
  const prefixLines = (prefix: string, text: string) =>
    text ? text.split("\n").map((line) => prefix + line) : [];
  if (!patch) return [...prefixLines("-", before), ...prefixLines("+", after)];
  return patch.hunks.flatMap(({ newStart, lines }) => [
    ...(newStart > 1 ? [`@ line ${newStart}`] : []),
    ...lines.filter((line) => !line.startsWith("\\")),
  ]);
}
