import { onSingleClick } from "../../../ui/clicks";
import { Icon } from "../../../ui/Icon";
import { usePropose } from "../plan/proposal";

export function RollbackButton({ generation }: { generation: number }) {
  const propose = usePropose();
  const plan = () =>
    propose({
      title: `Roll back to generation ${generation}`,
      reportTitle: `Rolled back to generation ${generation}`,
      change: { op: "rollback", generation, force: false },
    });
  return (
    <button type="button" onClick={onSingleClick(plan)}>
      <Icon name="undo" />
      Roll back to {generation}
    </button>
  );
}
