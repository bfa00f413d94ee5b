import { useState } from "preact/hooks";
import type { ExposedCall, ExposedSession } from "../../../protocol/plugins";
import { href } from "../../../state/route";
import { Badge, Collapsible, RelativeTime } from "../../../ui/components";
import { pluralize } from "../../../ui/format";
import { labelInvisible } from "../../../ui/PlainText";

const REQUESTS_PER_STEP = 50;

export function ExposedSessionView({ session, open }: { session: ExposedSession; open: boolean }) {
  const { sessionId, user, requests, calls, error } = session;
  const [shownCount, setShownCount] = useState(REQUESTS_PER_STEP);
  const summary = (
    <>
      <span class="grow truncate">
        <strong>{labelInvisible(user ?? "No user")}</strong> <span class="muted">{sessionId}</span>
      </span>{" "}
      {error ? (
        <Badge tone="red">unreadable</Badge>
      ) : (
        <small>
          {pluralize(requests.length, "request")} · {pluralize(calls.length, "tool call")}
        </small>
      )}
    </>
  );
  return (
    <Collapsible class="wrapping" summary={summary} open={open}>
      {error && (
        <p class="alert error">
          This session's log cannot be read, so it may have made any request: {error}
        </p>
      )}
      <ol class="exposed-requests">
        {requests.slice(0, shownCount).map(({ id, at, agent, model, purpose }) => (
          <li key={id}>
            <p>
              <a href={href.request(sessionId, id)}>Request #{id}</a>{" "}
              <small>
                {agent} · {purpose} · {model} · <RelativeTime at={at} />
              </small>
            </p>
            {calls
              .filter(({ requestId }) => requestId === id)
              .map((call) => (
                <ExposedCallView key={call.id} call={call} />
              ))}
          </li>
        ))}
      </ol>
      {requests.length > shownCount && (
        <button
          type="button"
          class="show-more"
          onClick={() => setShownCount(shownCount + REQUESTS_PER_STEP)}
        >
          Show more requests
        </button>
      )}
      <p>
        <a href={href.session(sessionId)}>Open the conversation</a>
      </p>
    </Collapsible>
  );
}

function ExposedCallView({ call }: { call: ExposedCall }) {
  return (
    <pre>
      <strong>{labelInvisible(call.tool)}</strong> {labelInvisible(call.arguments)}{" "}
      {call.isError && <Badge tone="red">failed or refused</Badge>}
      {call.isError === null && <Badge>no result</Badge>}
    </pre>
  );
}
