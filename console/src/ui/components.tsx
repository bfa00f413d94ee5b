// Small components that several views share.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { formatTimeAgo } from "./format";
import type { usePagination } from "./hooks";

export function Badge({ tone = "", children }: { tone?: string; children: ComponentChildren }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

const CHANGE_TONES = {
  added: "green",
  removed: "red",
  changed: "amber",
  enabled: "green",
  disabled: "",
};

export function ChangeBadge({ kind }: { kind: keyof typeof CHANGE_TONES }) {
  return <Badge tone={CHANGE_TONES[kind]}>{kind}</Badge>;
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
  /** Whether the content is shown. Ignored once the user has toggled the element. */
  open?: boolean;
  children: ComponentChildren;
}

/** A `<details>` element that renders its content only while it is open. */
export function Collapsible(props: CollapsibleProps) {
  const [toggledOpen, setToggledOpen] = useState<boolean>();
  const open = toggledOpen ?? props.open ?? false;
  return (
    <details
      class={`collapsible ${props.class ?? ""}`}
      open={open}
      onToggle={({ currentTarget }) => {
        // The event also fires when the `open` prop changes, which is not a user's toggle.
        if (currentTarget.open !== open) setToggledOpen(!open);
      }}
    >
      <summary>{props.summary}</summary>
      {open && <div class="collapsible-body">{props.children}</div>}
    </details>
  );
}

export interface BarSegment {
  size: number;
  tone: string;
  title: string;
}

/** A horizontal bar chart. Each segment's width is its share of `total`. */
export function StackedBar(props: { label: string; total: number; segments: BarSegment[] }) {
  return (
    <div class="stacked-bar" role="img" aria-label={props.label}>
      {props.segments.map(({ size, tone, title }) => {
        const width = `${(100 * size) / props.total}%`;
        return size > 0 && <span key={title} class={tone} title={title} style={{ width }} />;
      })}
    </div>
  );
}

export function DescriptionList({ entries }: { entries: Record<string, ComponentChildren> }) {
  return (
    <dl class="description-list">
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
  /** The labels of the two buttons, for a list that is not ordered from newest to oldest. */
  directions?: [back: string, forward: string];
}

export function Pager<Cursor>(props: PagerProps<Cursor>) {
  const { label, pagination, nextCursor, directions = ["Newer", "Older"] } = props;
  if (pagination.pageNumber === 1 && nextCursor === undefined) return null;
  const forward = () => {
    // While the next page loads, `nextCursor` still equals the current cursor. Ignore such clicks.
    if (nextCursor !== undefined && nextCursor !== pagination.cursor) {
      pagination.forward(nextCursor);
    }
  };
  return (
    <nav class="pager" aria-label={label}>
      <button type="button" disabled={pagination.pageNumber === 1} onClick={pagination.back}>
        {directions[0]}
      </button>
      <span>Page {pagination.pageNumber}</span>
      <button type="button" disabled={nextCursor === undefined} onClick={forward}>
        {directions[1]}
      </button>
    </nav>
  );
}
