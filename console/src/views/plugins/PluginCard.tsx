import { useState } from "preact/hooks";
import type { BudgetBlock, Plugin } from "../../protocol/types";
import { Badge } from "../../ui/components";
import { formatBytes } from "../../ui/format";
import { useClient } from "../../ui/hooks";
import { Diagnostics, type RunChange } from "./Report";

const REPORT_TITLES = { enable: "Enabled", disable: "Disabled", remove: "Removed" };

interface PluginCardProps {
  plugin: Plugin;
  budgetBlock?: BudgetBlock;
  busy: boolean;
  /** Undefined if the client is not allowed to change plugins. */
  runChange?: RunChange;
}

export function PluginCard({ plugin, budgetBlock, busy, runChange }: PluginCardProps) {
  const contributions = Object.entries({
    Instructions: describeInstructions(plugin, budgetBlock),
    Skills: plugin.skills,
    Agents: plugin.agents,
    Commands: plugin.commands.map((name) => `/${name}`),
    "MCP servers": plugin.mcpServers,
    Hooks: plugin.hookEvents,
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
            <dd>{names.join(", ")}</dd>
          </div>
        ))}
      </dl>
      <Diagnostics diagnostics={plugin.diagnostics} />
      {runChange && <PluginActions plugin={plugin} busy={busy} runChange={runChange} />}
    </article>
  );
}

function describeInstructions(plugin: Plugin, budgetBlock?: BudgetBlock): string[] {
  if (budgetBlock) return [formatBytes(budgetBlock.bytes)];
  return plugin.hasInstructions ? ["yes"] : [];
}

function PluginActions({
  plugin: { id, enabled },
  busy,
  runChange,
}: PluginCardProps & { runChange: RunChange }) {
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
  return (
    <div class="row actions">
      <button type="button" disabled={busy} onClick={toggleOrKeep}>
        {confirmingRemoval ? "Keep" : toggleLabel}
      </button>
      <button
        type="button"
        class={confirmingRemoval ? "danger" : undefined}
        disabled={busy}
        onClick={removeOrConfirm}
      >
        {confirmingRemoval ? "Yes, remove" : "Remove"}
      </button>
    </div>
  );
}
