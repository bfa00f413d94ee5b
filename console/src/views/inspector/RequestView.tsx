import type { ModelRequest } from "../../protocol/types";
import { Collapsible, DescriptionList } from "../../ui/components";
import { byteLength, formatBytes, formatCount } from "../../ui/format";
import { useQuery } from "../../ui/hooks";
import { PlainText } from "../../ui/PlainText";
import { QueryResult } from "../../ui/placeholders";
import { CachedPrefix } from "./CachedPrefix";
import { Changes } from "./Changes";
import { Messages } from "./Messages";
import { SystemPrompt } from "./SystemPrompt";
import { Tools } from "./Tools";

interface RequestViewProps {
  sessionId: string;
  id: number;
  /** True while the request has no token usage yet. The view reloads when this changes. */
  awaitingUsage: boolean;
}

export function RequestView({ sessionId, id, awaitingUsage }: RequestViewProps) {
  const params = { sessionId, id };
  const query = useQuery(
    (client) => client.call("_onbook/session/request", params),
    [id, awaitingUsage],
  );
  return (
    <article class="request" aria-label={`Request ${id}`}>
      <QueryResult query={query} subject="the request">
        {(request) => (
          <>
            <DescriptionList entries={summaryEntries(request)} />
            <div class="two-columns">
              <CachedPrefix request={request} />
              <Changes request={request} sessionId={sessionId} />
            </div>
            <SystemPrompt request={request} />
            <Tools request={request} />
            <Messages request={request} />
            <RequestBody body={request.body} />
          </>
        )}
      </QueryResult>
    </article>
  );
}

function summaryEntries({ id, model, agent, generation, usage }: ModelRequest) {
  const formatTokens = (number?: number) => (number === undefined ? "–" : formatCount(number));
  return {
    Request: `#${id}`,
    Model: model,
    Agent: agent,
    Generation: generation,
    "Tokens in": formatTokens(usage?.input),
    Cached: formatTokens(usage?.cached),
    "Cache writes": formatTokens(usage?.cacheWrite),
    "Tokens out": formatTokens(usage?.output),
    Reasoning: formatTokens(usage?.reasoning),
    ...(usage?.estimated && { Counts: "estimated" }),
  };
}

function RequestBody({ body }: { body: string | null }) {
  return (
    <section aria-label="Body">
      <h2>Body</h2>
      {body === null ? (
        <p class="muted">The request body is not available for this model.</p>
      ) : (
        <div class="collapsible-list">
          <Collapsible summary={`${formatBytes(byteLength(body))} sent to the provider`}>
            <PlainText text={body} />
          </Collapsible>
        </div>
      )}
    </section>
  );
}
