import type { Stats } from "../protocol/types";

export const SAMPLE_INTERVAL_MS = 2000;
const SAMPLE_WINDOW_MS = 120_000;

export interface Sample {
  at: number;
  stats: Stats;
}

/** The activity between two consecutive samples. A ratio is null if its denominator is zero. */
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

export const totalTurns = (stats: Stats) =>
  stats.turnTimes.reduce((sum, bucket) => sum + bucket.turns, 0);

export const ratio = (part: number, whole: number) => (whole > 0 ? part / whole : null);

/** Returns `samples` plus the new sample, without those that have left the time window. */
export function appendSample(samples: Sample[], sample: Sample): Sample[] {
  const last = samples.at(-1);
  // A counter that went down means that the server restarted, so the old samples are useless.
  if (last && totalTurns(sample.stats) < totalTurns(last.stats)) return [sample];
  // Skip a sample that comes too soon: a rate over a very short interval would show as a spike.
  if (last && sample.at - last.at < SAMPLE_INTERVAL_MS / 2) return samples;
  return [...samples.filter(({ at }) => sample.at - at <= SAMPLE_WINDOW_MS), sample];
}

export function toPlotPoints(samples: Sample[]): PlotPoint[] {
  return samples.map((sample, index) => {
    const previous = samples[index - 1] ?? sample;
    const increase = (counter: (stats: Stats) => number) =>
      counter(sample.stats) - counter(previous.stats);
    const seconds = (sample.at - previous.at) / 1000;
    const turns = increase(totalTurns);
    const turnMs = increase((stats) => stats.turnSeconds) * 1000;
    const input = increase((stats) => stats.tokens.input);
    const output = increase((stats) => stats.tokens.output);
    const cached = increase((stats) => stats.tokens.cached);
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
