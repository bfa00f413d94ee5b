import type { BudgetBlock, InstructionBudget } from "../../protocol/plugins";
import { StackedBar } from "../../ui/components";
import { formatBytes } from "../../ui/format";

const TONES = ["violet", "blue", "accent", "slate"];

export function BudgetBar({ budget: { limit, used, blocks } }: { budget: InstructionBudget }) {
  const label = `${formatBytes(used)} of ${formatBytes(limit)}`;
  const blockLabel = (block: BudgetBlock) => `${block.plugin} (${formatBytes(block.bytes)})`;
  const skipped = blocks.filter((block) => block.skipped);
  const segments = blocks
    .filter((block) => !block.skipped)
    .map((block, index) => ({
      size: block.bytes,
      tone: TONES[index % TONES.length] ?? "",
      title: blockLabel(block),
    }));
  return (
    <section class="card stack" aria-label="Instruction budget">
      <h2>
        Instruction budget <small>{label}</small>
      </h2>
      <StackedBar label={`${label} used`} total={limit} segments={segments} />
      <ul class="legend">
        {segments.map(({ tone, title }) => (
          <li key={title}>
            <span class={`swatch ${tone}`} /> {title}
          </li>
        ))}
      </ul>
      {skipped.length > 0 && (
        <p class="alert warning">
          Skipped because the budget is full: {skipped.map(blockLabel).join(", ")}. Disable another
          plugin to make room.
        </p>
      )}
    </section>
  );
}
