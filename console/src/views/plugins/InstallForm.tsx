import { useState } from "preact/hooks";
import { href } from "../../state/route";
import { Icon } from "../../ui/Icon";
import { usePropose } from "./plan/proposal";
import { UploadButton } from "./UploadButton";

export function InstallForm({ busy }: { busy: boolean }) {
  const propose = usePropose();
  const [source, setSource] = useState("");
  const submit = (event: Event) => {
    event.preventDefault();
    propose({
      title: "Install from a source",
      reportTitle: "Installed",
      change: { op: "install", source: source.trim() },
      onApplied: () => setSource(""),
    });
  };
  return (
    <div class="row wrap install">
      <form class="row" onSubmit={submit}>
        <input
          class="grow"
          required
          aria-label="Plugin source"
          placeholder="Server folder, zip or git URL"
          value={source}
          onInput={(event) => setSource(event.currentTarget.value)}
        />
        <button type="submit" class="primary" disabled={busy}>
          Install
        </button>
      </form>
      <UploadButton busy={busy} />
      <a class="button" href={href.newPlugin}>
        <Icon name="plus" />
        New plugin
      </a>
    </div>
  );
}
