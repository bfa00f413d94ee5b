import type { Plugin } from "../../protocol/plugins";

const INLINE_PREFIX = "memory:";
const UPLOAD_PREFIX = "upload:";

export function describeSource(source: string): string {
  if (source.startsWith(INLINE_PREFIX)) return "inline text";
  if (source.startsWith(UPLOAD_PREFIX)) return `uploaded ${source.slice(UPLOAD_PREFIX.length)}`;
  return source;
}

/** Whether the server can read the plugin from its source again. */
export function canUpdate({ source }: Plugin): boolean {
  return source !== null && !source.startsWith(INLINE_PREFIX) && !source.startsWith(UPLOAD_PREFIX);
}

export const shortCommit = (commit: string) => commit.slice(0, 12);
