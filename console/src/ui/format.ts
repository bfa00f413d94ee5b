const countFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumFractionDigits: 1,
});
const relativeTimeFormat = new Intl.RelativeTimeFormat("en");
const encoder = new TextEncoder();

const round = (value: number, decimals: number) => Number(value.toFixed(decimals));

export const formatCount = (number: number) => countFormat.format(number);
export const formatCompact = (number: number) => compactFormat.format(number);
export const formatPercent = (share: number) => `${Math.round(share * 100)}%`;
export const byteLength = (text: string) => encoder.encode(text).length;
export const formatJson = (value: unknown) => JSON.stringify(value, null, 2);

export const pluralize = (number: number, noun: string) =>
  `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

export function formatBytes(size: number): string {
  if (size < 1024) return `${size} B`;
  if (size < 1024 ** 2) return `${round(size / 1024, 1)} KiB`;
  return `${round(size / 1024 ** 2, 1)} MiB`;
}

export function formatDuration(ms: number): string {
  if (ms < 10) return `${round(ms, 1)} ms`;
  if (ms < 1000) return `${round(ms, 0)} ms`;
  return `${round(ms / 1000, 1)} s`;
}

export function formatTimeAgo(date: Date): string {
  const minutes = Math.floor((Date.now() - date.getTime()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relativeTimeFormat.format(-minutes, "minute");
  if (minutes < 24 * 60) return relativeTimeFormat.format(-Math.floor(minutes / 60), "hour");
  return date.toLocaleDateString(undefined, { dateStyle: "medium" });
}
