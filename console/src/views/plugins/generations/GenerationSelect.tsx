import type { PluginList } from "../../../protocol/plugins";

interface GenerationSelectProps {
  label: string;
  list: PluginList;
  value: number;
  onChange(generation: number): void;
}

/** Picks one of the kept generations. */
export function GenerationSelect({ label, list, value, onChange }: GenerationSelectProps) {
  const count = list.generation - list.oldestGeneration + 1;
  const kept = Array.from({ length: count }, (_, index) => list.generation - index);
  return (
    <label class="field">
      {label}
      <select value={value} onChange={(event) => onChange(Number(event.currentTarget.value))}>
        {!kept.includes(value) && <option value={value}>{value} (not kept)</option>}
        {kept.map((generation) => (
          <option key={generation} value={generation}>
            {generation === list.generation ? `${generation} (current)` : generation}
          </option>
        ))}
      </select>
    </label>
  );
}

/** Reads a generation from a segment of the URL. */
export function parseGeneration(segment?: string): number | undefined {
  return segment && /^\d+$/.test(segment) ? Number(segment) : undefined;
}
