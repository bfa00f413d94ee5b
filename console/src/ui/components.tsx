// Small pieces that several views share.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { formatTimeAgo } from "./format";
import type { usePagination } from "./hooks";

export function Badge({ tone = "", children }: { tone?: string; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function RelativeTime({ at }: { at: string }) {
  const date = new Date(at);
  return (
    <time dateTime={at} title={date.toLocaleString()}>
      {formatTimeAgo(date)}
    </time>
  );
}

interface CollapsibleProps {
  summary: ComponentChildren;
  class?: string;
  /** Holds until the reader chooses. */
  open?: boolean;
  children: ComponentChildren;
}

/** Its content costs nothing while it is closed. */
export function Collapsible(props: CollapsibleProps) {
  const [toggledOpen, setToggledOpen] = useState<boolean>();
  const open = toggledOpen ?? props.open ?? false;
  return (
    <details
      class={`fold ${props.class ?? ""}`}
      open={open}
      onToggle={({ currentTarget }) => currentTarget.open !== open && setToggledOpen(!open)}
    >
      <summary>{props.summary}</summary>
      {open && <div class="fold-body">{props.children}</div>}
    </details>
  );
}

export interface BarSegment {
  size: number;
  tone: string;
  title: string;
}

/** Segments side by side, each as wide as its share of `total`. */
export function StackedBar(props: { label: string; total: number; segments: BarSegment[] }) {
  return (
    <div class="bar" role="img" aria-label={props.label}>
      {props.segments.map(({ size, tone, title }) => {
        const width = `${(100 * size) / props.total}%`;
        return size > 0 && <span key={title} class={tone} title={title} style={{ width }} />;
      })}
    </div>
  );
}

export function DescriptionList({ entries }: { entries: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(entries).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface PagerProps<Cursor> {
  label: string;
  pagination: ReturnType<typeof usePagination<Cursor>>;
  nextCursor: Cursor | undefined;
}

export function Pager<Cursor>({ label, pagination, nextCursor }: PagerProps<Cursor>) {
  if (pagination.number === 1 && nextCursor === undefined) return null;
  // Until the next page has come, `next` is the cursor that asked for it.
  const forward = () =>
    nextCursor !== undefined && nextCursor !== pagination.cursor && pagination.forward(nextCursor);
  return (
    <nav class="pager" aria-label={label}>
      <button type="button" disabled={pagination.number === 1} onClick={pagination.back}>
        Newer
      </button>
      <span>Page {pagination.number}</span>
      <button type="button" disabled={nextCursor === undefined} onClick={forward}>
        Older
      </button>
    </nav>
  );
}
