import { useState } from "preact/hooks";
import { useClient } from "../../ui/hooks";
import type { RunChange } from "./Report";

export function InstallForm({ busy, runChange }: { busy: boolean; runChange: RunChange }) {
  const client = useClient();
  const [source, setSource] = useState("");
  const submit = (event: Event) => {
    event.preventDefault();
    runChange("Installed", async () => {
      const report = await client.call("_onbook/plugin/install", { source: source.trim() });
      setSource("");
      return report;
    });
  };
  return (
    <form class="row" onSubmit={submit}>
      <input
        class="grow"
        required
        aria-label="Plugin source"
        placeholder="Server folder, zip file or git URL"
        value={source}
        onInput={(event) => setSource(event.currentTarget.value)}
      />
      <button type="submit" class="primary" disabled={busy}>
        Install
      </button>
    </form>
  );
}
