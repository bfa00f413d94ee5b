import { useState } from "preact/hooks";
import type { ChangeReport } from "../../protocol/types";
import { useAction, useClient, useIsAdmin, useQuery, useTitle } from "../../ui/hooks";
import { AdminOnly, Alert, EmptyState, Loading, QueryResult } from "../../ui/placeholders";
import { BudgetBar } from "./BudgetBar";
import { ChangeHistory } from "./ChangeHistory";
import { InstallForm } from "./InstallForm";
import { PluginCard } from "./PluginCard";
import { LastReport } from "./Report";

const POLL_MS = 5000;

export function PluginsPage() {
  useTitle("Plugins");
  const client = useClient();
  const isAdmin = useIsAdmin();
  const query = useQuery((client) => client.call("_onbook/plugin/list", {}), [], POLL_MS);
  const { run, running, busy, error } = useAction();
  const [lastReport, setLastReport] = useState<{ title: string; report: ChangeReport }>();
  const runChange = (title: string, mutate: () => Promise<ChangeReport>) =>
    run(async () => {
      setLastReport(undefined);
      const report = await mutate();
      setLastReport({ title, report });
      query.refresh();
    });
  const reload = () => runChange("Reloaded", () => client.call("_onbook/plugin/reload", {}));
  return (
    <div class="page">
      <div class="page-header">
        <h1 class="grow">
          Plugins {query.data && <small>generation {query.data.generation}</small>}
        </h1>
        {isAdmin && (
          <button type="button" disabled={busy} onClick={reload}>
            Reload all
          </button>
        )}
      </div>
      {isAdmin && <InstallForm busy={busy} runChange={runChange} />}
      {running && <Loading>Applying the change and waiting for live sessions…</Loading>}
      {error && <Alert>{error}</Alert>}
      {lastReport && <LastReport {...lastReport} />}
      <QueryResult query={query} subject="plugins">
        {({ plugins, budget, generation }) => (
          <>
            {plugins.length === 0 ? (
              <EmptyState icon="plugins" title="No plugins yet">
                A plugin adds instructions, skills, agents and tools to every live session at once.
              </EmptyState>
            ) : (
              <BudgetBar budget={budget} />
            )}
            {plugins.map((plugin) => (
              <PluginCard
                key={plugin.id}
                plugin={plugin}
                budgetBlock={budget.blocks.find((block) => block.plugin === plugin.id)}
                busy={busy}
                runChange={isAdmin ? runChange : undefined}
              />
            ))}
            <AdminOnly reason="Only an admin can change plugins or see their history.">
              <ChangeHistory deps={[generation, lastReport]} />
            </AdminOnly>
          </>
        )}
      </QueryResult>
    </div>
  );
}
