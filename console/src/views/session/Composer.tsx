import { useEffect, useRef } from "preact/hooks";
import type { Session } from "../../state/session";
import { formatCompact } from "../../ui/format";
import { useClient } from "../../ui/hooks";

export function Composer({ session }: { session: Session }) {
  const client = useClient();
  const online = client.online.value;
  const { draft, contextUsage } = session;
  const textarea = useRef<HTMLTextAreaElement>(null);
  // It takes the focus when nothing else has it: at first, and when a pressed button has gone.
  useEffect(() => {
    const nothingHasFocus = document.activeElement?.matches("body, main, :disabled");
    if (nothingHasFocus && !matchMedia("(pointer: coarse)").matches) textarea.current?.focus();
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
          {contextUsage.value
            ? `Context: ${formatCompact(contextUsage.value.used)} of ${formatCompact(contextUsage.value.size)} tokens`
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
