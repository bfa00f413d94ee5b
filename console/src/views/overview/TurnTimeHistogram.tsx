import type { Stats } from "../../protocol/types";
import { StackedBar } from "../../ui/components";
import { formatCount, formatDuration } from "../../ui/format";

export function TurnTimeHistogram({ buckets }: { buckets: Stats["turnTimes"] }) {
  const maxTurns = Math.max(...buckets.map((bucket) => bucket.turns));
  const first = buckets.findIndex((bucket) => bucket.turns > 0);
  const last = buckets.findLastIndex((bucket) => bucket.turns > 0);
  return (
    <section class="card plot" aria-label="Turns by duration">
      <h2>Turns by duration</h2>
      {first < 0 && <p class="muted">No turn has ended yet.</p>}
      <ul class="histogram">
        {buckets.slice(first, last + 1).map(({ upToSeconds, turns }) => {
          const title = upToSeconds === null ? "longer" : `≤ ${formatDuration(upToSeconds * 1000)}`;
          return (
            <li key={title}>
              <small>{title}</small>
              <StackedBar
                label={title}
                total={maxTurns}
                segments={[{ size: turns, tone: "accent", title }]}
              />
              <small>{formatCount(turns)}</small>
            </li>
          );
        })}
      </ul>
    </section>
  );
}
