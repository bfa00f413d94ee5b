import type { ToolChanges } from "../../protocol/plugins";
import { Badge } from "../../ui/components";

const KINDS = [
  ["gained", "green"],
  ["lost", "red"],
  ["changed", "amber"],
] as const;

export function ToolChangeList({ tools }: { tools: ToolChanges }) {
  const kinds = KINDS.filter(([kind]) => tools[kind].length > 0);
  if (kinds.length === 0) return null;
  return (
    <section class="stack" aria-label="Tools">
      <h3>Tools</h3>
      <ul class="badge-list">
        {kinds.map(([kind, tone]) => (
          <li key={kind}>
            <Badge tone={tone}>{kind}</Badge> <code>{tools[kind].join(", ")}</code>
          </li>
        ))}
      </ul>
    </section>
  );
}
