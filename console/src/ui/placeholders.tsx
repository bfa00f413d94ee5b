// What a view shows in place of its content.

import type { ComponentChildren } from "preact";
import { type Query, useIsAdmin } from "./hooks";
import { Icon, type IconName } from "./Icon";

export function EmptyState(props: { icon: IconName; title: string; children: ComponentChildren }) {
  return (
    <div class="empty">
      <Icon name={props.icon} />
      <h2>{props.title}</h2>
      <p>{props.children}</p>
    </div>
  );
}

export function Loading({ children }: { children: ComponentChildren }) {
  return (
    <p class="loading" role="status">
      {children}
    </p>
  );
}

export function Alert(props: { tone?: "warning" | "error"; children: ComponentChildren }) {
  return (
    <div class={`alert ${props.tone ?? "error"}`} role="alert">
      {props.children}
    </div>
  );
}

interface QueryResultProps<T> {
  query: Query<T>;
  subject: string;
  children(data: T): ComponentChildren;
}

export function QueryResult<T>({ query, subject, children }: QueryResultProps<T>) {
  if (query.data !== undefined) return <>{children(query.data)}</>;
  if (!query.error) return <Loading>Loading {subject}…</Loading>;
  return (
    <Alert>
      <span>
        Could not load {subject}: {query.error}
      </span>
      <button type="button" onClick={query.refresh}>
        Try again
      </button>
    </Alert>
  );
}

/** The server refuses a user anyway. This says why beforehand. */
export function AdminOnly({ reason, children }: { reason: string; children: ComponentChildren }) {
  if (useIsAdmin()) return <>{children}</>;
  return (
    <EmptyState icon="lock" title="This needs an admin token">
      {reason} An operator can make one with <code>onbook token create --role admin</code>.
    </EmptyState>
  );
}
