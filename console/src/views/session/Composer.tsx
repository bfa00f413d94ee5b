import { useEffect, useRef } from "preact/hooks";
import type { Session } from "../../state/session";
import { formatCompact } from "../../ui/format";
import { useClient } from "../../ui/hooks";

export function Composer({ session }: { session: Session }) {
  const client = useClient();
  const online = client.online.value;
  const { draft } = session;
  const usage = session.contextUsage.value;
  const textarea = useRef<HTMLTextAreaElement>(null);
  // Focus the prompt when nothing else has focus: on mount, and after a pressed button has been
  // removed or disabled. Touch devices are skipped.
  useEffect(() => {
    const nothingHasFocus = document.activeElement?.matches("body, main, :disabled");
    const isTouchDevice = matchMedia("(pointer: coarse)").matches;
    if (nothingHasFocus && !isTouchDevice) textarea.current?.focus();
  }, [session.running.value, session.stagedRevert.value, client.pendingPermissions.value]);
  const send = (event: Event) => {
    event.preventDefault();
    void session.sendPrompt();
  };
  return (
    <form class="composer" onSubmit={send}>
      <textarea
        ref={textarea}
        aria-label="Prompt"
        placeholder="Write a prompt"
        rows={2}
        value={draft.value}
        onInput={(event) => {
          draft.value = event.currentTarget.value;
        }}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
        }}
      />
      <div class="row">
        <small class="grow">
          {usage
            ? `Context: ${formatCompact(usage.used)} of ${formatCompact(usage.size)} tokens`
            : "Enter sends, Shift+Enter starts a new line"}
        </small>
        {session.running.value && (
          <button type="button" disabled={!online} onClick={() => session.cancel()}>
            Stop
          </button>
        )}
        <button type="submit" class="primary" disabled={session.busy.value || !draft.value.trim()}>
          Send
        </button>
      </div>
    </form>
  );
}
