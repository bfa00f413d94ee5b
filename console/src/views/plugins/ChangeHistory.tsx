import type { PluginChange, PluginList } from "../../protocol/plugins";
import { href } from "../../state/route";
import { Badge, Collapsible, Pager, RelativeTime } from "../../ui/components";
import { usePagination, useQuery } from "../../ui/hooks";
import { QueryResult } from "../../ui/placeholders";
import { RollbackButton } from "./generations/RollbackButton";
import { ReportDetail } from "./Report";

const PAGE_SIZE = 20;
/** The history is polled because another process writes its entry just after its change shows. */
const POLL_MS = 5000;
const VIA_LABELS: Record<string, string> = {
  host: "the host",
  command_line: "the command line",
  client: "a client",
};

/** The list of past plugin changes. It reloads when the generation or one of `deps` changes. */
export function ChangeHistory({ list, deps }: { list: PluginList; deps: unknown[] }) {
  const pagination = usePagination<number>();
  const params = { before: pagination.cursor, limit: PAGE_SIZE + 1 };
  const query = useQuery(
    (client) => client.call("_onbook/plugin/history", params),
    [pagination.cursor, list.generation, ...deps],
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
                <Collapsible
                  key={change.key}
                  class="wrapping"
                  summary={<ChangeSummary change={change} />}
                >
                  <ReportDetail report={change.report} />
                  <GenerationActions generation={change.key} list={list} />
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

function GenerationActions({ generation, list }: { generation: number; list: PluginList }) {
  if (generation < list.oldestGeneration) {
    return <p class="muted">This generation is no longer kept.</p>;
  }
  return (
    <div class="row wrap">
      {generation > list.oldestGeneration && (
        <a class="button" href={href.comparison(generation - 1, generation)}>
          Compare with previous
        </a>
      )}
      <a class="button" href={href.exposure(generation)}>
        Exposure
      </a>
      {generation < list.generation && <RollbackButton generation={generation} />}
    </div>
  );
}

function describeSubject({ plugin, report }: PluginChange): string {
  if (typeof report.restored === "number") return `to generation ${report.restored}`;
  return plugin ?? report.changes.map(({ name }) => name).join(", ");
}

function describeAuthor({ user, token, via }: PluginChange["by"]): string {
  const origin = token ? `token ${token}` : (VIA_LABELS[via] ?? via);
  return user ?? origin;
}

function ChangeSummary({ change }: { change: PluginChange }) {
  const { key, action, by, at, report } = change;
  return (
    <>
      <Badge>{action.replace("_", " ")}</Badge>{" "}
      <span class="grow truncate">
        <strong>{describeSubject(change)}</strong>{" "}
        <span class="muted">by {describeAuthor(by)}</span>
      </span>{" "}
      {report.late.length > 0 && <Badge tone="amber">some late</Badge>}
      {report.failed.length > 0 && <Badge tone="red">some failed</Badge>}
      <small>
        generation {key} · <RelativeTime at={at} />
      </small>
    </>
  );
}
