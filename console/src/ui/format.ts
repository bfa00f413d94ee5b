const countFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
});
const relativeTimeFormat = new Intl.RelativeTimeFormat("en");
const encoder = new TextEncoder();

export const formatCount = (number: number) => countFormat.format(number);
export const formatCompact = (number: number) => compactFormat.format(number);
export const formatPercent = (share: number) => `${Math.round(share * 100)}%`;
export const byteLength = (text: string) => encoder.encode(text).length;
export const formatJson = (value: unknown) => JSON.stringify(value, null, 2);

export const pluralize = (number: number, noun: string) =>
  `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

export function formatBytes(size: number): string {
  if (size < 1024) return `${size} B`;
  const [unit, name] = size < 1024 ** 2 ? [1024, "KiB"] : [1024 ** 2, "MiB"];
  return `${Number((size / unit).toFixed(1))} ${name}`;
}

export const formatDuration = (ms: number) =>
  ms < 1000 ? `${Number(ms.toFixed(ms < 10 ? 1 : 0))} ms` : `${Number((ms / 1000).toFixed(1))} s`;

export function formatTimeAgo(date: Date): string {
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relativeTimeFormat.format(-minutes, "minute");
  if (minutes < 24 * 60) return relativeTimeFormat.format(-Math.floor(minutes / 60), "hour");
  return date.toLocaleDateString(undefined, { dateStyle: "medium" });
}
