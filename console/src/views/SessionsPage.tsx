import { useEffect, useRef, useState } from "preact/hooks";
import type { SessionInfo } from "../protocol/types";
import { cachedSignal } from "../state/cache";
import { href } from "../state/route";
import { Badge, Pager, RelativeTime } from "../ui/components";
import { useClient, usePagination, useQuery, useTitle } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { EmptyState, QueryResult } from "../ui/placeholders";
import { NewSession } from "./NewSession";

const SEARCH_DEBOUNCE_MS = 150;
const POLL_MS = 5000;

export function SessionsPage() {
  useTitle("Sessions");
  const client = useClient();
  // The search and the page are cached, so they are unchanged when the user returns from a session.
  const savedSearch = cachedSignal(client, "sessionListSearch", "");
  const pagination = usePagination(cachedSignal<string[]>(client, "sessionListCursors", []));
  const search = savedSearch.value;
  const [searchInput, setSearchInput] = useState(search);
  const pageElement = useRef<HTMLDivElement>(null);
  useEffect(() => {
    pageElement.current?.scrollIntoView();
  }, [pagination.cursor]);
  useEffect(() => {
    if (searchInput.trim() === search) return;
    const timer = setTimeout(() => {
      savedSearch.value = searchInput.trim();
      pagination.reset();
    }, SEARCH_DEBOUNCE_MS);
    return () => clearTimeout(timer);
  }, [searchInput, search]);
  const params = { cursor: pagination.cursor, _meta: { onbook: search ? { search } : {} } };
  const query = useQuery(
    (client) => client.call("session/list", params),
    [search, pagination.cursor],
    POLL_MS,
  );
  return (
    <div class="page" ref={pageElement}>
      <div class="page-header">
        <h1 class="grow">Sessions</h1>
        <label class="search">
          <Icon name="search" />
          <input
            type="search"
            aria-label="Search titles"
            placeholder="Search titles"
            value={searchInput}
            onInput={(event) => setSearchInput(event.currentTarget.value)}
          />
        </label>
        <NewSession />
      </div>
      <QueryResult query={query} subject="sessions">
        {({ sessions, nextCursor }) => (
          <>
            <Pager label="Pages of sessions" pagination={pagination} nextCursor={nextCursor} />
            {sessions.length > 0 ? (
              <SessionTable sessions={sessions} />
            ) : (
              <NoSessions search={search} />
            )}
          </>
        )}
      </QueryResult>
    </div>
  );
}

function NoSessions({ search }: { search: string }) {
  return search ? (
    <EmptyState icon="search" title="No session matches">
      No title contains “{search}”.
    </EmptyState>
  ) : (
    <EmptyState icon="sessions" title="No sessions yet">
      Start one here, or connect any ACP client to this server.
    </EmptyState>
  );
}

function SessionTable({ sessions }: { sessions: SessionInfo[] }) {
  return (
    <table class="sessions">
      <thead>
        <tr>
          <th>Session</th>
          <th>Mode</th>
          <th>State</th>
          <th>Generation</th>
          <th>Last used</th>
        </tr>
      </thead>
      <tbody>
        {sessions.map(({ sessionId, title, cwd, updatedAt, _meta: { onbook } }) => (
          <tr key={sessionId}>
            <td>
              <a href={href.session(sessionId)}>{title ?? "Untitled session"}</a>
              <small>{[onbook.user, cwd].filter(Boolean).join(" · ")}</small>
            </td>
            <td>
              <Badge tone={onbook.mode === "default" ? "" : "blue"}>{onbook.mode}</Badge>
            </td>
            <td>
              <span class={`state ${onbook.state}`}>{onbook.state}</span>
            </td>
            <td data-label="generation">{onbook.generation ?? "–"}</td>
            <td>
              <RelativeTime at={updatedAt} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
