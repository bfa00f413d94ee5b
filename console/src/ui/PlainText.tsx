import { type ComponentChildren, h } from "preact";
import { useState } from "preact/hooks";
import { byteLength, formatBytes } from "./format";

/**
 * Longer text is truncated until the user expands it. A browser takes seconds to lay out megabytes
 * of text, such as a request body that contains an image.
 */
const INITIAL_CHARACTERS = 50_000;
/** Zero-width, bidirectional control and tag characters. A model reads them; a person cannot. */
const INVISIBLE_CHARACTER = /([\u200b\u2060\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}])/u;

/** Preformatted text, with no Markdown processing. */
export function PlainText({ text }: { text: string }) {
  const [expanded, setExpanded] = useState(false);
  const isTruncated = !expanded && text.length > INITIAL_CHARACTERS;
  return (
    <>
      <pre>{labelInvisible(isTruncated ? text.slice(0, INITIAL_CHARACTERS) : text)}</pre>
      {isTruncated && (
        <button type="button" class="show-more" onClick={() => setExpanded(true)}>
          Show all {formatBytes(byteLength(text))}
        </button>
      )}
    </>
  );
}

/** Labels each invisible character with its code point, and stops it from reordering other text. */
export function labelInvisible(text: string): ComponentChildren {
  return text.split(INVISIBLE_CHARACTER).map((part, index) => {
    // `split` puts the captured characters at the odd indexes.
    if (index % 2 === 0) return part;
    const code = `U+${part.codePointAt(0)?.toString(16).toUpperCase()}`;
    return h("span", { class: "invisible-character", "data-code": code }, part);
  });
}
