import type { RequestSummary } from "../../protocol/types";
import { href } from "../../state/route";
import type { Session } from "../../state/session";
import { Pager, RelativeTime } from "../../ui/components";
import { formatCompact } from "../../ui/format";
import { usePagination, useQuery } from "../../ui/hooks";
import { EmptyState, QueryResult } from "../../ui/placeholders";
import { RequestView } from "./RequestView";

const PAGE_SIZE = 50;

export function Inspector({ session, selectedId }: { session: Session; selectedId?: number }) {
  const sessionId = session.id;
  const pagination = usePagination<number>();
  const params = { sessionId, before: pagination.cursor, limit: PAGE_SIZE + 1 };
  const query = useQuery(
    (client) => client.call("_onbook/session/requests", params),
    // `contextUsage` changes after each model request, so it triggers a reload of the list.
    [
      sessionId,
      pagination.cursor,
      session.running.value,
      session.contextUsage.value,
      session.loadProblem.value,
    ],
  );
  return (
    <QueryResult query={query} subject="requests">
      {({ requests }) => {
        const id = selectedId ?? requests[0]?.id;
        if (id === undefined) {
          return (
            <EmptyState icon="search" title="No requests yet">
              Each request that this session sends to its model will appear here in full.
            </EmptyState>
          );
        }
        const nextCursor = requests.length > PAGE_SIZE ? requests[PAGE_SIZE - 1]?.id : undefined;
        const page = requests.slice(0, PAGE_SIZE);
        const selected = page.find((request) => request.id === id);
        return (
          <div class="inspector">
            <nav class="requests" aria-label="Requests">
              {page.map((request) => (
                <a
                  key={request.id}
                  href={href.request(sessionId, request.id)}
                  aria-current={request.id === id ? "true" : undefined}
                  tabIndex={request === (selected ?? page[0]) ? 0 : -1}
                  onKeyDown={handleArrowKey}
                >
                  <RequestLabel request={request} />
                </a>
              ))}
              <Pager label="Pages of requests" pagination={pagination} nextCursor={nextCursor} />
            </nav>
            <RequestView
              key={id}
              sessionId={sessionId}
              id={id}
              awaitingUsage={selected?.usage === null}
            />
          </div>
        );
      }}
    </QueryResult>
  );
}

/** Selects the adjacent request on an arrow key. The whole list is a single tab stop. */
function handleArrowKey(event: KeyboardEvent) {
  const link = event.currentTarget as HTMLElement;
  const newer = link.previousElementSibling;
  const older = link.nextElementSibling;
  const targetByKey: Record<string, Element | null> = {
    ArrowUp: newer,
    ArrowLeft: newer,
    ArrowDown: older,
    ArrowRight: older,
  };
  const target = targetByKey[event.key];
  if (!(target instanceof HTMLAnchorElement) || event.altKey || event.metaKey) return;
  event.preventDefault();
  target.focus();
  target.click();
}

function RequestLabel({ request }: { request: RequestSummary }) {
  const { id, at, agent, purpose, usage, answer } = request;
  const details = [purpose];
  if (agent !== "main") details.push(agent);
  if (usage) {
    details.push(`${formatCompact(usage.input)} tokens`);
  } else if (answer === null) {
    details.push("no answer");
  }
  return (
    <>
      <strong>#{id}</strong> <RelativeTime at={at} />{" "}
      <small>{details.filter(Boolean).join(" · ")}</small>
    </>
  );
}
