import type { PluginChange } from "../../protocol/types";
import { Badge, Collapsible, Pager, RelativeTime } from "../../ui/components";
import { usePagination, useQuery } from "../../ui/hooks";
import { QueryResult } from "../../ui/placeholders";
import { ReportDetail } from "./Report";

const PAGE_SIZE = 20;
/** The history is polled because another process writes its entry just after its change shows. */
const POLL_MS = 5000;
const VIA_LABELS: Record<string, string> = {
  host: "the host",
  command_line: "the command line",
  client: "a client",
};

/** The list of past plugin changes. It reloads when one of `deps` changes. */
export function ChangeHistory({ deps }: { deps: unknown[] }) {
  const pagination = usePagination<number>();
  const params = { before: pagination.cursor, limit: PAGE_SIZE + 1 };
  const query = useQuery(
    (client) => client.call("_onbook/plugin/history", params),
    [pagination.cursor, ...deps],
    POLL_MS,
  );
  return (
    <section class="stack" aria-label="History">
      <h2>History</h2>
      <QueryResult query={query} subject="the history">
        {({ changes }) => (
          <>
            {changes.length === 0 && <p class="muted">Nobody has changed the plugins yet.</p>}
            <div class="collapsible-list">
              {changes.slice(0, PAGE_SIZE).map((change) => (
                <Collapsible key={change.key} summary={<ChangeSummary change={change} />}>
                  <ReportDetail report={change.report} />
                </Collapsible>
              ))}
            </div>
            <Pager
              label="Pages of history"
              pagination={pagination}
              nextCursor={changes.length > PAGE_SIZE ? changes[PAGE_SIZE - 1]?.key : undefined}
            />
          </>
        )}
      </QueryResult>
    </section>
  );
}

function describeAuthor({ user, token, via }: PluginChange["by"]): string {
  const origin = token ? `token ${token}` : (VIA_LABELS[via] ?? via);
  return user ?? origin;
}

function ChangeSummary({ change }: { change: PluginChange }) {
  const { action, plugin, by, at, report } = change;
  return (
    <>
      <Badge>{action.replace("_", " ")}</Badge>{" "}
      <span class="grow truncate">
        <strong>{plugin}</strong> <span class="muted">by {describeAuthor(by)}</span>
      </span>{" "}
      {report.late.length > 0 && <Badge tone="amber">some late</Badge>}
      {report.failed.length > 0 && <Badge tone="red">some failed</Badge>}
      <small>
        <RelativeTime at={at} />
      </small>
    </>
  );
}
