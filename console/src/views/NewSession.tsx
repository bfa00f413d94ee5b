import { useRef, useState } from "preact/hooks";
import { href } from "../state/route";
import { useAction, useClient } from "../ui/hooks";
import { Icon } from "../ui/Icon";
import { Alert } from "../ui/placeholders";

export function NewSession() {
  const client = useClient();
  const dialog = useRef<HTMLDialogElement>(null);
  const [cwd, setCwd] = useState(client.identity.value?.cwd ?? "");
  const { run, busy, error } = useAction();
  const submit = (event: Event) => {
    event.preventDefault();
    void run(async () => {
      const { sessionId } = await client.call("session/new", { cwd: cwd.trim(), mcpServers: [] });
      location.hash = href.session(sessionId);
    });
  };
  return (
    <>
      <button type="button" class="primary" onClick={() => dialog.current?.showModal()}>
        <Icon name="plus" />
        New session
      </button>
      <dialog ref={dialog} class="card" aria-labelledby="new-session">
        <form class="stack" onSubmit={submit}>
          <h2 id="new-session">New session</h2>
          <label class="field">
            Working directory
            <input required value={cwd} onInput={(event) => setCwd(event.currentTarget.value)} />
          </label>
          <p class="muted">A folder on the server. The session's tools run in it.</p>
          {error && <Alert>{error}</Alert>}
          <div class="row end">
            <button type="button" onClick={() => dialog.current?.close()}>
              Cancel
            </button>
            <button type="submit" class="primary" disabled={busy}>
              Start
            </button>
          </div>
        </form>
      </dialog>
    </>
  );
}
