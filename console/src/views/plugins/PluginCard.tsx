import { useState } from "preact/hooks";
import type { BudgetBlock, Plugin } from "../../protocol/plugins";
import { href } from "../../state/route";
import { onSingleClick } from "../../ui/clicks";
import { Badge, Collapsible } from "../../ui/components";
import { formatBytes } from "../../ui/format";
import { useClient, useQuery } from "../../ui/hooks";
import { labelInvisible, PlainText } from "../../ui/PlainText";
import { QueryResult } from "../../ui/placeholders";
import { Diagnostics } from "./Diagnostics";
import { usePropose } from "./plan/proposal";
import type { RunChange } from "./Report";
import { canUpdate, describeSource, shortCommit } from "./source";

const REPORT_TITLES = { enable: "Enabled", disable: "Disabled", remove: "Removed" };

interface PluginCardProps {
  plugin: Plugin;
  generation: number;
  budgetBlock?: BudgetBlock;
  busy: boolean;
  /** Undefined if the client is not allowed to change plugins. */
  runChange?: RunChange;
}

export function PluginCard({ plugin, generation, budgetBlock, busy, runChange }: PluginCardProps) {
  const contributions = Object.entries({
    Source: plugin.source ? [describeSource(plugin.source)] : [],
    "Listed as": plugin.listedAs ? [plugin.listedAs] : [],
    Commit: plugin.commit ? [shortCommit(plugin.commit)] : [],
    Instructions: describeInstructions(plugin, budgetBlock),
    Skills: plugin.skills,
    Agents: plugin.agents,
    Commands: plugin.commands.map((name) => `/${name}`),
    "MCP servers": plugin.mcpServers,
    Hooks: plugin.hookEvents,
    Settings: plugin.settings.map(({ name }) => name),
  }).filter(([, names]) => names.length > 0);
  return (
    <article class="card plugin" aria-label={plugin.id}>
      <div class="row wrap">
        <h2>{plugin.id}</h2>
        <small>{[plugin.version, `${plugin.format} format`].filter(Boolean).join(" · ")}</small>
        <Badge tone={plugin.enabled ? "green" : ""}>
          {plugin.enabled ? "enabled" : "disabled"}
        </Badge>
        {budgetBlock?.skipped && <Badge tone="amber">instructions skipped</Badge>}
      </div>
      <dl class="contributions">
        {contributions.map(([kind, names]) => (
          <div key={kind}>
            <dt>{kind}</dt>
            <dd>{labelInvisible(names.join(", "))}</dd>
          </div>
        ))}
      </dl>
      <Diagnostics diagnostics={plugin.diagnostics} />
      {runChange && (
        <Collapsible summary="What the model is told">
          <PluginText id={plugin.id} generation={generation} />
        </Collapsible>
      )}
      {runChange && <PluginActions plugin={plugin} busy={busy} runChange={runChange} />}
    </article>
  );
}

function describeInstructions(plugin: Plugin, budgetBlock?: BudgetBlock): string[] {
  if (budgetBlock) return [formatBytes(budgetBlock.bytes)];
  return plugin.hasInstructions ? ["yes"] : [];
}

function PluginText({ id, generation }: { id: string; generation: number }) {
  const query = useQuery((client) => client.call("_onbook/plugin/show", { id }), [id, generation]);
  return (
    <QueryResult query={query} subject="the plugin's text">
      {({ text }) => (text ? <PlainText text={text} /> : <p class="muted">Nothing.</p>)}
    </QueryResult>
  );
}

function PluginActions({
  plugin,
  busy,
  runChange,
}: {
  plugin: Plugin;
  busy: boolean;
  runChange: RunChange;
}) {
  const { id, enabled } = plugin;
  const propose = usePropose();
  const client = useClient();
  const [confirmingRemoval, setConfirmingRemoval] = useState(false);
  const runAction = (action: keyof typeof REPORT_TITLES) =>
    runChange(`${REPORT_TITLES[action]} ${id}`, () =>
      client.call(`_onbook/plugin/${action}`, { id }),
    );
  const toggleLabel = enabled ? "Disable" : "Enable";
  const toggleOrKeep = () => {
    if (confirmingRemoval) setConfirmingRemoval(false);
    else runAction(enabled ? "disable" : "enable");
  };
  const removeOrConfirm = () => {
    if (confirmingRemoval) runAction("remove");
    else setConfirmingRemoval(true);
  };
  const update = () =>
    propose({ title: `Update ${id}`, reportTitle: `Updated ${id}`, change: { op: "update", id } });
  return (
    <div class="row wrap actions">
      {plugin.format === "memory" && (
        <a class="button" href={href.editPlugin(id)}>
          Edit
        </a>
      )}
      {canUpdate(plugin) && (
        <button type="button" disabled={busy} onClick={onSingleClick(update)}>
          Update
        </button>
      )}
      {plugin.settings.length > 0 && (
        <a class="button" href={href.pluginSettings(id)}>
          Settings
        </a>
      )}
      <button type="button" disabled={busy} onClick={onSingleClick(toggleOrKeep)}>
        {confirmingRemoval ? "Keep" : toggleLabel}
      </button>
      <button
        type="button"
        class={confirmingRemoval ? "danger" : undefined}
        disabled={busy}
        onClick={onSingleClick(removeOrConfirm)}
      >
        {confirmingRemoval ? "Yes, remove" : "Remove"}
      </button>
    </div>
  );
}
