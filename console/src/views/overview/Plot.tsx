import type { PlotPoint } from "../../state/samples";

const MIN_SPAN_MS = 10_000;
const TONES = ["accent", "violet"];

interface PlotProps {
  title: string;
  headline: string;
  points: PlotPoint[];
  /** The fields to draw, with their names. */
  series: Partial<Record<keyof PlotPoint, string>>;
  format(value: number): string;
}

export function Plot({ title, headline, points, series, format }: PlotProps) {
  const fields = Object.keys(series) as (keyof PlotPoint)[];
  const axisMax = roundUpAxisMax(
    Math.max(...fields.flatMap((field) => points.map((it) => it[field] ?? 0))),
  );
  const now = points.at(-1)?.at ?? 0;
  const span = Math.max(MIN_SPAN_MS, now - (points[0]?.at ?? now));
  const lines = fields.map((field, index) => {
    const known = points.flatMap(({ at, [field]: value }) =>
      value === null ? [] : { value, x: 100 - (100 * (now - at)) / span },
    );
    const path = known.map(({ x, value }) => `${x},${100 - (100 * value) / axisMax}`).join(" ");
    const area = `${known[0]?.x},100 ${path} ${known.at(-1)?.x},100`;
    const end = path.slice(path.lastIndexOf(" ") + 1);
    return { name: series[field], tone: TONES[index], path, area, end, last: known.at(-1)?.value };
  });
  return (
    <section class="card plot" aria-label={title}>
      <h2>{title}</h2>
      <p class="figure">{headline}</p>
      <small>{lines.some(({ path }) => path) ? format(axisMax) : "No turn in this time"}</small>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
        <path class="grid" d="M0 0h100M0 50h100M0 100h100" />
        {lines.map(
          ({ name, tone, path, area, end }) =>
            path && (
              <g key={name} class={tone}>
                <polygon points={area} />
                <polyline points={path} />
                <path class="dot" d={`M${end}h0`} />
              </g>
            ),
        )}
      </svg>
      <p class="axis">
        <small>{Math.round(span / 1000)} s ago</small> <small>now</small>
      </p>
      <ul class="legend">
        {lines.map(({ name, tone, last }) => (
          <li key={name}>
            <span class={`swatch ${tone}`} />
            <strong>{last === undefined ? "–" : format(last)}</strong> {name}
          </li>
        ))}
      </ul>
    </section>
  );
}

/** The least of 1, 2, 5, 10, 20 and so on that holds `value`. */
function roundUpAxisMax(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}
