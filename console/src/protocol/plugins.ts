// The parts of docs/onbook.schema.json that describe plugins and their generations.

import type { RequestSummary } from "./types";

export interface Diagnostic {
  severity: "info" | "warning" | "error";
  code: string;
  file: string;
  message: string;
}

export interface Plugin {
  id: string;
  format: string;
  version: string | null;
  /** Null for the `user` role. */
  source: string | null;
  /** The plugin's name in its source, if that is a marketplace. */
  listedAs: string | null;
  commit: string | null;
  enabled: boolean;
  hasInstructions: boolean;
  skills: string[];
  agents: string[];
  commands: string[];
  mcpServers: string[];
  hookEvents: string[];
  settings: PluginSetting[];
  diagnostics: Diagnostic[];
}

/** One plugin's instructions, as the instruction budget counts them. */
export interface BudgetBlock {
  plugin: string;
  bytes: number;
  skipped: boolean;
}

export interface InstructionBudget {
  limit: number;
  used: number;
  blocks: BudgetBlock[];
}

export interface ChangeReport {
  generation: number;
  kind: "catalog" | "mcp" | "none";
  changes: ItemChange[];
  /** In the change history, the generation that a rollback brought back. */
  restored?: number | null;
  converged: number;
  /** The change history keeps only the count. */
  exempt: number | SessionReasons;
  late: string[];
  failed: string[];
  elapsedMs: number;
  /** Absent in the change history, which also truncates `late` and `failed`. */
  diagnostics?: Diagnostic[];
  lateCount?: number;
  failedCount?: number;
}

export interface PluginChange {
  key: number;
  at: string;
  by: { via: string; user: string | null; token: string | null };
  action: string;
  plugin: string | null;
  report: ChangeReport;
}

export interface PluginList {
  generation: number;
  /** Every generation from this one on is kept. */
  oldestGeneration: number;
  plugins: Plugin[];
  budget: InstructionBudget;
}

export interface PluginSetting {
  name: string;
  description: string;
  kind: "string" | "number" | "boolean";
  required: boolean;
  secret: boolean;
  default: string | null;
  value: string | null;
}

/** A skill or a command of a plugin that has no files. */
export interface InlineText {
  name: string;
  description: string;
  text: string;
}

/** A plugin that has no files. */
export interface InlinePlugin {
  name: string;
  version: string | null;
  instructions: string | null;
  skills: InlineText[];
  commands: InlineText[];
  /** The console reads only an agent's name, and sends its other fields back unchanged. */
  agents: { name: string }[];
}

export interface MarketplacePlugin {
  name: string;
  description: string | null;
  version: string | null;
  /** Why the plugin cannot be installed. */
  problem: string | null;
}

/** One entry in the list of changes that is planned and applied. */
export type RequestedChange =
  | { op: "install"; source: string; name?: string }
  | { op: "install"; plugin: InlinePlugin }
  | { op: "install"; zip: string; name: string }
  | { op: "update"; id: string }
  | { op: "configure"; id: string; settings: Record<string, string | null> }
  | { op: "rollback"; generation: number; force: boolean };

/** What happened to one plugin, or to one of the tenant's files. */
export interface ItemChange {
  kind: "plugin" | "file";
  name: string;
  change: "added" | "removed" | "changed" | "enabled" | "disabled";
  fromVersion: string | null;
  toVersion: string | null;
  source: string | null;
  /** Set if the plugin replaces one from another source. */
  previousSource: string | null;
  commit: string | null;
  settings: { name: string; from: string | null; to: string | null }[];
}

export interface ToolChanges {
  gained: string[];
  lost: string[];
  changed: string[];
}

/** A number of sessions, and the first 100 of them with a reason each. */
export interface SessionReasons {
  count: number;
  sessions: { sessionId: string; reason: string }[];
}

export interface Plan {
  generation: number;
  digest: string;
  changes: ItemChange[];
  sessions: number;
  prompts: { sessions: number; sessionIds: string[]; diff: string }[];
  reminded: number;
  startSkills: string | null;
  tools: ToolChanges;
  budget: InstructionBudget;
  exempt: SessionReasons;
  failing: SessionReasons;
  cachedTokensLost: number;
  diagnostics: Diagnostic[];
}

export interface Comparison {
  changes: ItemChange[];
  prompt: string | null;
  startSkills: string | null;
  tools: ToolChanges;
}

export interface ExposedCall {
  id: string;
  requestId: number;
  tool: string;
  arguments: string;
  /** Null while the call has no result. */
  isError: boolean | null;
}

export interface ExposedSession {
  sessionId: string;
  user: string | null;
  requests: RequestSummary[];
  calls: ExposedCall[];
  /** Why the session's log could not be read. */
  error: string | null;
}
