import type { PluginList } from "../../protocol/plugins";
import { useIsAdmin } from "../../ui/hooks";
import { EmptyState } from "../../ui/placeholders";
import { BudgetBar } from "./BudgetBar";
import { PluginCard } from "./PluginCard";
import type { RunChange } from "./Report";

export function InstalledPlugins(props: { list: PluginList; busy: boolean; runChange: RunChange }) {
  const isAdmin = useIsAdmin();
  const { plugins, budget, generation } = props.list;
  if (plugins.length === 0) {
    return (
      <EmptyState icon="plugins" title="No plugins yet">
        A plugin adds instructions, skills, agents and tools to every live session at once.
      </EmptyState>
    );
  }
  return (
    <>
      <BudgetBar budget={budget} />
      {plugins.map((plugin) => (
        <PluginCard
          key={plugin.id}
          plugin={plugin}
          generation={generation}
          budgetBlock={budget.blocks.find((block) => block.plugin === plugin.id)}
          busy={props.busy}
          runChange={isAdmin ? props.runChange : undefined}
        />
      ))}
    </>
  );
}
