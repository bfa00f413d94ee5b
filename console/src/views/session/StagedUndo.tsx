import type { Session } from "../../state/session";
import { pluralize } from "../../ui/format";

export function StagedUndo({ session }: { session: Session }) {
  const staged = session.stagedRevert.value;
  if (!staged) return null;
  const { restored = [], conflicts = [] } = staged;
  const busy = session.busy.value;
  return (
    <section class="alert warning" aria-label="Staged undo">
      <span role="status">
        <strong>Undo staged.</strong> The marked messages are removed when you commit the undo or
        send a prompt.
        {restored.length > 0 && ` Restored ${pluralize(restored.length, "file")}.`}
        {conflicts.length > 0 &&
          ` Not restored, because they have changed since: ${conflicts.join(", ")}.`}
      </span>
      <button type="button" disabled={busy} onClick={() => session.finishRevert("clear")}>
        Keep messages
      </button>
      <button type="button" disabled={busy} onClick={() => session.finishRevert("commit")}>
        Commit undo
      </button>
    </section>
  );
}
