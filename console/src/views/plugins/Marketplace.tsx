import { useState } from "preact/hooks";
import type { MarketplacePlugin, Plugin } from "../../protocol/plugins";
import { cachedSignal } from "../../state/cache";
import { Badge } from "../../ui/components";
import { useAction, useClient } from "../../ui/hooks";
import { labelInvisible } from "../../ui/PlainText";
import { Alert, EmptyState, Loading } from "../../ui/placeholders";
import { usePropose } from "./plan/proposal";

interface Listing {
  source: string;
  plugins: MarketplacePlugin[];
}

export function Marketplace({ installed }: { installed: Plugin[] }) {
  const client = useClient();
  // The listing is cached, so installing several plugins does not fetch the repository for each visit.
  const listing = cachedSignal<Listing | null>(client, "marketplace", null);
  const [input, setInput] = useState(listing.value?.source ?? "");
  const { run, running, busy, error } = useAction();
  const submit = (event: Event) => {
    event.preventDefault();
    const source = input.trim();
    void run(async () => {
      listing.value = null;
      const { plugins } = await client.call("_onbook/plugin/marketplace", { source });
      listing.value = { source, plugins };
    });
  };
  return (
    <>
      <form class="row" onSubmit={submit}>
        <input
          class="grow"
          required
          aria-label="Marketplace source"
          placeholder="Server folder, zip or git URL"
          value={input}
          onInput={(event) => setInput(event.currentTarget.value)}
        />
        <button type="submit" class="primary" disabled={busy}>
          List
        </button>
      </form>
      {running && <Loading>Reading the marketplace…</Loading>}
      {error && <Alert>{error}</Alert>}
      {listing.value && <ListedPlugins {...listing.value} installed={installed} />}
      {!listing.value && !running && !error && (
        <EmptyState icon="plugins" title="List a marketplace">
          A marketplace is a repository that lists plugins, in Claude Code's layout or Codex's.
        </EmptyState>
      )}
    </>
  );
}

function ListedPlugins({ source, plugins, installed }: Listing & { installed: Plugin[] }) {
  const propose = usePropose();
  const install = (name: string) =>
    propose({
      title: `Install ${name}`,
      reportTitle: "Installed",
      change: { op: "install", source, name },
    });
  if (plugins.length === 0) return <p class="muted">This marketplace lists no plugins.</p>;
  return (
    <>
      {plugins.map(({ name, version, description, problem }) => (
        <article key={name} class="card plugin" aria-label={name}>
          <div class="row wrap">
            <h2>{labelInvisible(name)}</h2>
            <small>{version}</small>
            {installed.some(({ listedAs }) => listedAs === name) && (
              <Badge tone="green">installed</Badge>
            )}
          </div>
          {description && <p class="muted">{labelInvisible(description)}</p>}
          {problem ? (
            <p class="alert warning">Cannot be installed: {problem}</p>
          ) : (
            <div class="row actions">
              <button type="button" onClick={() => install(name)}>
                Install
              </button>
            </div>
          )}
        </article>
      ))}
    </>
  );
}
