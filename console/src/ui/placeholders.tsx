// Empty, loading, error and no-permission states, which a view shows in place of its content.

import type { ComponentChildren } from "preact";
import { type Query, useIsAdmin } from "./hooks";
import { Icon, type IconName } from "./Icon";

export function EmptyState(props: { icon: IconName; title: string; children: ComponentChildren }) {
  return (
    <div class="empty-state">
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

/** Renders a query's data, a spinner while it loads, or its error with a retry button. */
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

/**
 * Renders its children for an admin, and an explanation for anyone else. The server enforces the
 * permission; this component only explains it in advance.
 */
export function AdminOnly({ reason, children }: { reason: string; children: ComponentChildren }) {
  if (useIsAdmin()) return <>{children}</>;
  return (
    <EmptyState icon="lock" title="This needs an admin token">
      {reason} An operator can create an admin token with{" "}
      <code>onbook token create --role admin</code>.
    </EmptyState>
  );
}
