import type { PluginList } from "../../../protocol/plugins";
import { cachedSignal } from "../../../state/cache";
import { href } from "../../../state/route";
import { Pager } from "../../../ui/components";
import { useClient, usePagination, useQuery } from "../../../ui/hooks";
import { EmptyState, QueryResult } from "../../../ui/placeholders";
import { ExposedSessionView } from "./ExposedSessionView";
import { GenerationSelect } from "./GenerationSelect";

const PAGE_SIZE = 20;

/** Lists what sessions did under a generation, by default the current one. */
export function Exposure(props: { list: PluginList; generation?: number }) {
  const { list, generation = list.generation } = props;
  return (
    <>
      <div class="row wrap generation-choice">
        <GenerationSelect
          label="Generation"
          list={list}
          value={generation}
          onChange={(chosen) => location.replace(href.exposure(chosen))}
        />
      </div>
      <ExposedSessions key={generation} generation={generation} />
    </>
  );
}

function ExposedSessions({ generation }: { generation: number }) {
  // The page is cached, so it is unchanged when the user returns from the inspector.
  const pagination = usePagination(
    cachedSignal<string[]>(useClient(), `exposureCursors:${generation}`, []),
  );
  const params = { generation, cursor: pagination.cursor, limit: PAGE_SIZE };
  const query = useQuery(
    (client) => client.call("_onbook/plugin/exposure", params),
    [pagination.cursor],
  );
  return (
    <QueryResult query={query} subject="the exposure">
      {({ items, next }) => (
        <>
          <Pager
            label="Pages of exposed sessions"
            directions={["Previous", "Next"]}
            pagination={pagination}
            nextCursor={next ?? undefined}
          />
          {items.length === 0 && (
            <EmptyState icon="search" title="No requests">
              No {pagination.pageNumber > 1 && "other "}session has made a request under generation{" "}
              {generation}.
            </EmptyState>
          )}
          <section class="collapsible-list" aria-label="Exposed sessions">
            {items.map((session) => (
              <ExposedSessionView
                key={session.sessionId}
                session={session}
                open={items.length === 1}
              />
            ))}
          </section>
        </>
      )}
    </QueryResult>
  );
}
