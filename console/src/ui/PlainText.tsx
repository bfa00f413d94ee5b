import { type ComponentChildren, h } from "preact";
import { useState } from "preact/hooks";
import { byteLength, formatBytes } from "./format";

/** Laying out megabytes, such as a body with an image in it, takes a browser seconds. */
const INITIAL_CHARACTERS = 50_000;
/** Characters that a model reads and a person does not, or that reorder their neighbours. */
const INVISIBLE_CHARACTER = /([\u200b\u2060\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}])/u;

/** Text exactly as it is. */
export function PlainText({ text }: { text: string }) {
  const [expanded, setExpanded] = useState(false);
  const isTruncated = !expanded && text.length > INITIAL_CHARACTERS;
  return (
    <>
      <pre>{labelInvisible(isTruncated ? text.slice(0, INITIAL_CHARACTERS) : text)}</pre>
      {isTruncated && (
        <button type="button" class="earlier" onClick={() => setExpanded(true)}>
          Show all {formatBytes(byteLength(text))}
        </button>
      )}
    </>
  );
}

/** Puts a label on each unseen character, and keeps it from acting on the text around it. */
export function labelInvisible(text: string): ComponentChildren {
  return text.split(INVISIBLE_CHARACTER).map((part, index) => {
    if (index % 2 === 0) return part;
    const code = `U+${part.codePointAt(0)?.toString(16).toUpperCase()}`;
    return h("span", { class: "unseen", "data-code": code }, part);
  });
}
