// Renders Markdown as Preact elements, never as an HTML string, so embedded HTML shows as text.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useMemo } from "preact/hooks";
import { labelInvisible, PlainText } from "./PlainText";

// Text that exceeds one of these limits is shown as plain text, so no answer can freeze the page.
const MAX_LENGTH = 100_000;
const MAX_CELLS = 20_000;
const MAX_DEPTH = 40;

const BLANK_LINE = /^ *$/;
const TABLE_DELIMITER_ROW = /^[\s>|:-]+$/;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', nbsp: "\u00a0" };

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => lex(text), [text]);
  if (!blocks) return <PlainText text={text} />;
  return <div class="markdown">{blocks.map((token) => h(Block, { token }))}</div>;
}

/** Splits Markdown into block tokens. Returns null if the text exceeds a limit. */
function lex(text: string): Token[] | null {
  if (text.length > MAX_LENGTH || maxTableCells(text) > MAX_CELLS) return null;
  try {
    const blocks = Lexer.lex(text);
    return isWithinDepth(blocks, MAX_DEPTH) ? blocks : null;
  } catch {
    // Very deep nesting overflows the lexer's stack.
    return null;
  }
}

/**
 * Returns an upper bound on the number of table cells. The lexer pads short rows to the width of
 * their table, so a short text can produce millions of cells.
 */
function maxTableCells(text: string): number {
  let cells = 0;
  let width = 0;
  for (const line of text.split(/\r\n?|\n/)) {
    if (BLANK_LINE.test(line)) {
      width = 0;
    } else if (TABLE_DELIMITER_ROW.test(line)) {
      width = Math.max(width, line.split("|").length);
    }
    cells += width;
  }
  return cells;
}

function isWithinDepth(tokens: Token[], depth: number): boolean {
  return tokens.every(
    (token) => depth > 0 && isWithinDepth(childTokens(token as MarkedToken), depth - 1),
  );
}

function childTokens(token: MarkedToken): Token[] {
  if (token.type === "list") return token.items;
  if (token.type === "table") {
    const cells = [token.header, ...token.rows].flat();
    return cells.flatMap((cell) => cell.tokens);
  }
  return "tokens" in token ? (token.tokens ?? []) : [];
}

/** One memoized top-level block. While an answer streams, only its last block re-renders. */
function Block({ token }: { token: Token }) {
  return useMemo(() => <>{renderToken(token)}</>, [token.raw]);
}

const renderTokens = (tokens: Token[]) => tokens.map(renderToken);

function renderToken(anyToken: Token): ComponentChildren {
  const token = anyToken as MarkedToken;
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "text":
      return token.tokens ? renderTokens(token.tokens) : decodeEntities(token.text);
    case "escape":
      return token.text;
    case "paragraph":
      return <p>{renderTokens(token.tokens)}</p>;
    case "heading":
      // Shift headings down two levels, because the page itself uses h1 and h2.
      return h(`h${Math.min(token.depth + 2, 6)}`, null, renderTokens(token.tokens));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, null, renderTokens(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "code":
      return <pre>{labelInvisible(token.text)}</pre>;
    case "codespan":
      return <code>{token.text}</code>;
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "list": {
      const items = token.items.map((item) => h("li", null, renderTokens(item.tokens)));
      return token.ordered ? <ol start={Number(token.start)}>{items}</ol> : <ul>{items}</ul>;
    }
    case "table":
      return renderTable(token);
    case "link":
      return renderLink(token.href, renderTokens(token.tokens));
    case "image":
      return renderLink(token.href, `[image: ${token.text || token.href}]`);
    case "html":
      return token.block ? <p class="pre-wrap">{token.raw}</p> : token.raw;
    default:
      return token.raw;
  }
}

/** Renders an http, https or mailto link. For any other URL, renders only the label. */
function renderLink(href: string, label: ComponentChildren) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return label;
  return (
    <a href={href} title={href} target="_blank" rel="noopener noreferrer">
      {label}
    </a>
  );
}

function renderTable({ header, rows }: Tokens.Table) {
  const renderRow = (tag: "th" | "td", cells: Tokens.TableCell[]) => (
    <tr>
      {cells.map(({ align, tokens }) => h(tag, { class: align ?? "" }, renderTokens(tokens)))}
    </tr>
  );
  return (
    <table>
      <thead>{renderRow("th", header)}</thead>
      <tbody>{rows.map((cells) => renderRow("td", cells))}</tbody>
    </table>
  );
}

const decodeEntities = (text: string) =>
  text.replace(/&(amp|lt|gt|quot|nbsp);/g, (entity, name) => ENTITIES[name] ?? entity);
