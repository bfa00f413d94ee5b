import type { Client } from "../../../protocol/client";
import type { InlinePlugin } from "../../../protocol/plugins";
import { cachedSignal } from "../../../state/cache";
import { href } from "../../../state/route";
import { TextAreaField, TextField } from "../../../ui/fields";
import { useClient, useQuery } from "../../../ui/hooks";
import { Alert, QueryResult } from "../../../ui/placeholders";
import { usePropose } from "../plan/proposal";
import { InlineTextList } from "./InlineTextList";

const EMPTY_PLUGIN: InlinePlugin = {
  name: "",
  version: null,
  instructions: null,
  skills: [],
  commands: [],
  agents: [],
};

interface Draft {
  /** The installed plugin when editing began. Undefined for a new plugin. */
  original?: InlinePlugin;
  plugin: InlinePlugin;
}

/** Loads an installed plugin that has no files into the editor. */
export function InstalledPluginEditor({ id }: { id: string }) {
  const query = useQuery((client) => client.call("_onbook/plugin/show", { id }), [id]);
  return (
    <QueryResult query={query} subject="the plugin">
      {({ plugin }) =>
        plugin ? (
          <PluginEditor installed={plugin} />
        ) : (
          <Alert>
            The plugin {id} has files. Change them at its source, then update or upload it.
          </Alert>
        )
      }
    </QueryResult>
  );
}

export function PluginEditor({ installed }: { installed?: InlinePlugin }) {
  const client = useClient();
  const propose = usePropose();
  // The draft is cached, so it survives a visit to another view, such as a session in the plan.
  const draft = cachedSignal<Draft | null>(client, `pluginDraft:${installed?.name ?? ""}`, null);
  const { original, plugin } = draft.value ?? {
    original: installed,
    plugin: installed ?? EMPTY_PLUGIN,
  };
  const edit = (fields: Partial<InlinePlugin>) => {
    draft.value = { original, plugin: { ...(draft.value?.plugin ?? plugin), ...fields } };
  };
  const dropDraft = () => {
    draft.value = null;
  };
  const submit = (event: Event) => {
    event.preventDefault();
    const name = plugin.name.trim();
    propose({
      title: `${original ? "Edit" : "Create"} ${name}`,
      reportTitle: `Saved ${name}`,
      change: { op: "install", plugin: { ...plugin, name } },
      findWarning: () => findOverwrite(client, name, original),
      onApplied: dropDraft,
    });
  };
  const discard = () => {
    dropDraft();
    location.hash = href.plugins;
  };
  return (
    <form class="card stack" aria-labelledby="editor-title" onSubmit={submit}>
      <h2 id="editor-title">{original ? `Edit ${original.name}` : "New plugin"}</h2>
      <div class="two-columns">
        <TextField
          label="Name"
          required
          readOnly={original !== undefined}
          placeholder="Lower-case letters, digits, - and _"
          value={plugin.name}
          onInput={(name) => edit({ name })}
        />
        <TextField
          label="Version"
          placeholder="Optional"
          value={plugin.version ?? ""}
          onInput={(version) => edit({ version: version || null })}
        />
      </div>
      <TextAreaField
        label="Instructions"
        rows={10}
        placeholder="Added to every system prompt"
        value={plugin.instructions ?? ""}
        onInput={(instructions) => edit({ instructions })}
      />
      <InlineTextList kind="Skill" items={plugin.skills} onChange={(skills) => edit({ skills })} />
      <InlineTextList
        kind="Command"
        items={plugin.commands}
        onChange={(commands) => edit({ commands })}
      />
      {plugin.agents.length > 0 && (
        <p class="muted">
          These agents are kept unchanged: {plugin.agents.map(({ name }) => name).join(", ")}.
        </p>
      )}
      <div class="row end">
        <button type="button" onClick={discard}>
          Discard
        </button>
        <button type="submit" class="primary">
          Show plan
        </button>
      </div>
    </form>
  );
}

/**
 * Returns a warning if saving would overwrite something that the editor never showed. A plan does
 * not reveal that, because it has no diff of a skill's or a command's text.
 */
async function findOverwrite(client: Client, id: string, original?: InlinePlugin) {
  const { plugins } = await client.call("_onbook/plugin/list", {});
  const exists = plugins.some((plugin) => plugin.id === id);
  if (!original)
    return exists
      ? `A plugin named ${id} is already installed. This replaces all of it.`
      : undefined;
  if (!exists)
    return `The plugin ${id} was removed after you began editing. This installs it again.`;
  const { plugin } = await client.call("_onbook/plugin/show", { id });
  if (JSON.stringify(plugin) === JSON.stringify(original)) return undefined;
  return `The plugin ${id} was changed after you began editing. This overwrites that change.`;
}
