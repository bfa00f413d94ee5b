import type { PlotPoint } from "../../state/samples";

const MIN_SPAN_MS = 10_000;
const TONES = ["accent", "violet"];

interface PlotProps {
  title: string;
  headline: string;
  points: PlotPoint[];
  /** The fields to plot, with their legend labels. */
  series: Partial<Record<keyof PlotPoint, string>>;
  format(value: number): string;
}

/** A line chart of recent samples, in a 100 by 100 SVG view box. */
export function Plot({ title, headline, points, series, format }: PlotProps) {
  const fields = Object.keys(series) as (keyof PlotPoint)[];
  const values = fields.flatMap((field) => points.map((point) => point[field] ?? 0));
  const axisMax = roundUpAxisMax(Math.max(...values));
  const now = points.at(-1)?.at ?? 0;
  const span = Math.max(MIN_SPAN_MS, now - (points[0]?.at ?? now));
  const lines = fields.map((field, index) => {
    const vertices = points.flatMap((point) => {
      const value = point[field];
      if (value === null) return [];
      const x = 100 - (100 * (now - point.at)) / span;
      const y = 100 - (100 * value) / axisMax;
      return { value, x, y };
    });
    const first = vertices[0];
    const last = vertices.at(-1);
    const path = vertices.map(({ x, y }) => `${x},${y}`).join(" ");
    return {
      name: series[field],
      tone: TONES[index],
      path,
      area: `${first?.x},100 ${path} ${last?.x},100`,
      endPoint: `${last?.x},${last?.y}`,
      latestValue: last?.value,
    };
  });
  return (
    <section class="card plot" aria-label={title}>
      <h2>{title}</h2>
      <p class="headline">{headline}</p>
      <small>{lines.some(({ path }) => path) ? format(axisMax) : "No turns in this period"}</small>
      <svg viewBox="0 0 100 100" preserveAspectRatio="none" aria-hidden="true">
        <path class="grid" d="M0 0h100M0 50h100M0 100h100" />
        {lines.map(
          ({ name, tone, path, area, endPoint }) =>
            path && (
              <g key={name} class={tone}>
                <polygon points={area} />
                <polyline points={path} />
                <path class="dot" d={`M${endPoint}h0`} />
              </g>
            ),
        )}
      </svg>
      <p class="axis">
        <small>{Math.round(span / 1000)} s ago</small> <small>now</small>
      </p>
      <ul class="legend">
        {lines.map(({ name, tone, latestValue }) => (
          <li key={name}>
            <span class={`swatch ${tone}`} />
            <strong>{latestValue === undefined ? "–" : format(latestValue)}</strong> {name}
          </li>
        ))}
      </ul>
    </section>
  );
}

/** Rounds `value` up to the nearest of 1, 2, 5, 10, 20, 50 and so on. */
function roundUpAxisMax(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  const multiplier = [1, 2, 5].find((step) => step * power >= value) ?? 10;
  return power * multiplier;
}
