import { useEffect, useRef, useState } from "preact/hooks";
import type { Session } from "../../state/session";
import { formatCount } from "../../ui/format";
import { useClient } from "../../ui/hooks";
import { EmptyState, Loading } from "../../ui/placeholders";
import { Approval } from "./Approval";
import { Composer } from "./Composer";
import { ConversationRow } from "./ConversationRow";
import { StagedUndo } from "./StagedUndo";

/** How many rows are rendered at first, and how many each "Show earlier" adds. */
const ROWS_PER_BATCH = 60;

export function Conversation({ session }: { session: Session }) {
  const scroller = useRef<HTMLElement>(null);
  const { pendingPrompt } = session.history;
  useEffect(() => {
    return pendingPrompt.subscribe((prompt) => {
      // Scroll to the end when a prompt is sent. The layout is column-reverse, so 0 is the end.
      if (prompt) scroller.current?.scrollTo({ top: 0 });
    });
  }, [pendingPrompt]);
  if (!session.description.value) {
    return session.loadProblem.value ? null : <Loading>Loading the conversation…</Loading>;
  }
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section class="conversation" aria-label="Conversation" tabIndex={0} ref={scroller}>
        <div class="column">
          <Rows session={session} />
          <TurnStatus session={session} />
        </div>
      </section>
      <div class="column conversation-footer">
        <StagedUndo session={session} />
        <Composer session={session} />
      </div>
    </>
  );
}

function Rows({ session }: { session: Session }) {
  const [shownCount, setShownCount] = useState(ROWS_PER_BATCH);
  const rows = session.history.rows.value;
  if (rows.length === 0) {
    return (
      <EmptyState icon="sessions" title="No messages yet">
        Write a prompt below. Reminders to the model appear here too, each with its reason.
      </EmptyState>
    );
  }
  const firstShown = Math.max(0, rows.length - shownCount);
  const revertMessageId = session.stagedRevert.value?.messageId;
  const firstUndone = revertMessageId
    ? rows.findIndex((row) => row.key === revertMessageId)
    : rows.length;
  return (
    <>
      {firstShown > 0 && (
        <button
          type="button"
          class="show-more"
          onClick={() => setShownCount(shownCount + ROWS_PER_BATCH)}
        >
          Show earlier ({formatCount(firstShown)} more)
        </button>
      )}
      <ol class="conversation-rows">
        {rows.slice(firstShown).map((row, index) => (
          <li key={row.key} class={firstShown + index >= firstUndone ? "undone" : undefined}>
            <ConversationRow row={row} session={session} />
          </li>
        ))}
      </ol>
    </>
  );
}

function TurnStatus({ session }: { session: Session }) {
  const client = useClient();
  const permission = client.pendingPermissions.value.find(
    ({ sessionId }) => sessionId === session.id,
  );
  if (permission) return <Approval key={permission.id} permission={permission} />;
  return session.running.value && client.online.value ? <Loading>Working…</Loading> : null;
}
