import type { Stats } from "../protocol/types";

export const SAMPLE_INTERVAL_MS = 2000;
const SAMPLE_WINDOW_MS = 120_000;

export interface Sample {
  at: number;
  stats: Stats;
}

/** What happened between two samples. A ratio is null if there was nothing to divide. */
export interface PlotPoint {
  at: number;
  sessions: number;
  running: number;
  turnsPerSecond: number;
  meanTurnMs: number | null;
  inputPerSecond: number;
  outputPerSecond: number;
  cacheShare: number | null;
}

export const totalTurns = (stats: Stats) => stats.turnTimes.reduce((sum, it) => sum + it.turns, 0);

export const ratio = (part: number, whole: number) => (whole > 0 ? part / whole : null);

export function appendSample(samples: Sample[], sample: Sample): Sample[] {
  const last = samples.at(-1);
  // The counters start again with the server.
  if (last && totalTurns(sample.stats) < totalTurns(last.stats)) return [sample];
  // A rate over a moment would be a spike.
  if (last && sample.at - last.at < SAMPLE_INTERVAL_MS / 2) return samples;
  return [...samples.filter(({ at }) => sample.at - at <= SAMPLE_WINDOW_MS), sample];
}

export function toPlotPoints(samples: Sample[]): PlotPoint[] {
  return samples.map((sample, index) => {
    const previous = samples[index - 1] ?? sample;
    const increase = (count: (stats: Stats) => number) =>
      count(sample.stats) - count(previous.stats);
    const seconds = (sample.at - previous.at) / 1000;
    const [turns, input] = [increase(totalTurns), increase((it) => it.tokens.input)];
    const [output, cached] = [
      increase((it) => it.tokens.output),
      increase((it) => it.tokens.cached),
    ];
    const turnMs = increase((it) => it.turnSeconds) * 1000;
    return {
      at: sample.at,
      sessions: sample.stats.liveSessions,
      running: sample.stats.runningTurns,
      turnsPerSecond: ratio(turns, seconds) ?? 0,
      meanTurnMs: ratio(turnMs, turns),
      inputPerSecond: ratio(input, seconds) ?? 0,
      outputPerSecond: ratio(output, seconds) ?? 0,
      cacheShare: ratio(cached, input),
    };
  });
}
