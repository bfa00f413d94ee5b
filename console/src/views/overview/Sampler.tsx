import type { Client } from "../../protocol/client";
import { cachedSignal } from "../../state/cache";
import { appendSample, SAMPLE_INTERVAL_MS, type Sample, toPlotPoints } from "../../state/samples";
import { useQuery } from "../../ui/hooks";

export const useSamples = () => useQuery(takeSample, [], SAMPLE_INTERVAL_MS);

/** Polls the statistics while another page is shown, so the overview opens with data to plot. */
export function Sampler() {
  useSamples();
  return null;
}

async function takeSample(client: Client) {
  const stats = await client.call("_onbook/stats", {});
  const samples = cachedSignal<Sample[]>(client, "samples", []);
  samples.value = appendSample(samples.value, { at: performance.now(), stats });
  return { stats, points: toPlotPoints(samples.value) };
}
