import { useEffect, useMemo } from "preact/hooks";
import { href, route } from "../../state/route";
import { Session } from "../../state/session";
import { useClient, useTitle } from "../../ui/hooks";
import { Icon } from "../../ui/Icon";
import { AdminOnly, Alert } from "../../ui/placeholders";
import { Inspector } from "../inspector/Inspector";
import { Conversation } from "./Conversation";

export function SessionPage({ id }: { id: string }) {
  const client = useClient();
  const session = useMemo(() => new Session(client, id), [client, id]);
  useEffect(() => session.subscribe(), [session]);
  const description = session.description.value;
  const title = session.title.value ?? (description ? "Untitled session" : "Session");
  useTitle(title);
  const [, , tab, request] = route.value;
  const inspecting = tab === "requests";
  return (
    <div class="session">
      <div class="session-header">
        <div class="session-title">
          <h1 title={title}>{title}</h1>
          <small>{[id, description?.cwd].filter(Boolean).join(" · ")}</small>
        </div>
        {description && <SessionActions session={session} />}
        <nav class="tabs" aria-label="Session">
          <a href={href.session(id)} aria-current={inspecting ? undefined : "page"}>
            Conversation
          </a>
          <a href={href.requests(id)} aria-current={inspecting ? "page" : undefined}>
            Requests
          </a>
        </nav>
      </div>
      <Notices session={session} />
      {inspecting ? (
        <AdminOnly reason="A request contains the system prompt and every plugin's instructions.">
          <Inspector session={session} selectedId={request ? Number(request) : undefined} />
        </AdminOnly>
      ) : (
        <Conversation session={session} />
      )}
    </div>
  );
}

function SessionActions({ session }: { session: Session }) {
  const offline = !useClient().online.value;
  const fork = async () => {
    const id = await session.fork();
    if (id) location.hash = href.session(id);
  };
  return (
    <div class="row wrap">
      <label class="row muted">
        Mode
        <select
          value={session.mode.value}
          disabled={!session.connected.value}
          onChange={(event) => session.setMode(event.currentTarget.value)}
        >
          {session.description.value?.modes.map(({ id, name }) => (
            <option key={id} value={id}>
              {name}
            </option>
          ))}
        </select>
      </label>
      <button
        type="button"
        title="Replace older history with a summary"
        disabled={session.busy.value || session.stagedRevert.value !== null}
        onClick={() => session.compact()}
      >
        <Icon name="compact" />
        Compact
      </button>
      <button
        type="button"
        title="Continue in a copy of this session"
        disabled={offline}
        onClick={fork}
      >
        <Icon name="fork" />
        Fork
      </button>
    </div>
  );
}

function Notices({ session }: { session: Session }) {
  const loadProblem = session.loadProblem.value;
  return (
    <div class="notices">
      {loadProblem && (
        <Alert tone={loadProblem.tone}>
          <span>{loadProblem.text}</span>
          <button type="button" onClick={() => session.reload()}>
            Try again
          </button>
        </Alert>
      )}
      {session.notices.value.map((notice) => (
        <Alert key={notice.text} tone={notice.tone}>
          <span>{notice.text}</span>
          <button
            type="button"
            class="ghost"
            aria-label="Dismiss"
            onClick={() => session.dismissNotice(notice)}
          >
            <Icon name="close" />
          </button>
        </Alert>
      ))}
    </div>
  );
}
