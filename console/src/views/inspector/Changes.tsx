import type { ModelRequest } from "../../protocol/types";
import { href } from "../../state/route";
import { ChangeBadge } from "../../ui/components";
import { formatCount, pluralize } from "../../ui/format";
import { sourceName } from "./sources";

export function Changes({ request, sessionId }: { request: ModelRequest; sessionId: string }) {
  const { change } = request;
  const totalMessages = pluralize(request.messages.length, "message");
  const toolsLabel = (names: string[]) => names.length > 0 && `Tools: ${names.join(", ")}`;
  const messagesLabel = (number: number) => number > 0 && pluralize(number, "message");
  const lines = [
    ...change.system.map((part) => [part.change, sourceName(part)] as const),
    ["added", toolsLabel(change.toolsAdded)],
    ["changed", toolsLabel(change.toolsChanged)],
    ["removed", toolsLabel(change.toolsRemoved)],
    ["added", messagesLabel(change.messagesAdded)],
    ["removed", messagesLabel(change.messagesRemoved)],
  ] as const;
  return (
    <section class="card stack" aria-label="Changes">
      {change.previous === null ? (
        <>
          <h2>Changes</h2>
          <p>There is no earlier request to compare with.</p>
        </>
      ) : (
        <>
          <h2>
            <span>
              Changes since{" "}
              <a href={href.request(sessionId, change.previous)}>#{change.previous}</a>
            </span>{" "}
            <small>
              {formatCount(change.messagesKept)} of {totalMessages} kept
            </small>
          </h2>
          <ul class="badge-list">
            {lines.map(
              ([kind, label]) =>
                label && (
                  <li key={kind + label}>
                    <ChangeBadge kind={kind} /> {label}
                  </li>
                ),
            )}
          </ul>
        </>
      )}
    </section>
  );
}
