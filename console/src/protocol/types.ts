// The parts of ACP and of docs/onbook.schema.json that the console reads.

export interface Identity {
  tenant: string;
  role: "admin" | "operator" | "user";
  user: string | null;
  /** A working directory that this client may use for a new session. */
  cwd: string | null;
}

export interface SessionInfo {
  sessionId: string;
  cwd: string;
  title?: string;
  updatedAt: string;
  _meta: {
    onbook: {
      mode: string;
      user: string | null;
      state: "running" | "idle" | "elsewhere" | "dormant";
      generation: number | null;
    };
  };
}

export interface SessionDescription {
  title: string | null;
  cwd: string;
  additionalDirectories: string[];
  mode: string;
  modes: { id: string; name: string }[];
  stagedRevert: string | null;
}

export interface ContentBlock {
  type: string;
  text?: string;
}

export type ToolCallContent =
  | { type: "content"; content: ContentBlock }
  | { type: "diff"; path: string; oldText?: string | null; newText: string };

export interface ToolCall {
  toolCallId: string;
  title?: string;
  name?: string;
  kind?: string;
  status?: "pending" | "in_progress" | "completed" | "failed";
  content?: ToolCallContent[];
  rawInput?: unknown;
}

export interface ContentChunk {
  sessionUpdate: "user_message_chunk" | "agent_message_chunk" | "agent_thought_chunk";
  content: ContentBlock;
  messageId?: string;
}

export type SessionUpdate =
  | ContentChunk
  | ({ sessionUpdate: "tool_call" | "tool_call_update" } & ToolCall)
  | { sessionUpdate: "usage_update"; used: number; size: number }
  | { sessionUpdate: "session_info_update"; title: string }
  | { sessionUpdate: "current_mode_update"; currentModeId: string };

export type SessionEvent =
  | { event: "started" | "compacted" | "reload" | "input" | "input_closed" | "void" }
  | { event: "ended"; stopReason: string }
  | { event: "failed"; message: string };

export type ServerNotification =
  | {
      method: "session/update";
      params: { sessionId: string; update: SessionUpdate; _meta: { onbook: { seq: number } } };
    }
  | { method: "_onbook/session/event"; params: { sessionId: string; seq: number } & SessionEvent }
  | { method: "_onbook/warning"; params: { sessionId: string; code: string; message: string } };

export interface PermissionRequest {
  sessionId: string;
  toolCall: ToolCall;
  options: { optionId: string; name: string; kind: string }[];
}

export interface Message {
  id: string;
  origin: "user" | "model" | "tool" | "reminder" | "synthetic" | "checkpoint";
  text: string;
  reminder?: { topic: string; reason: string };
}

export interface TokenUsage {
  input: number;
  cached: number;
  cacheWrite: number;
  output: number;
  reasoning: number;
  estimated: boolean;
}

export interface RequestSummary {
  id: number;
  at: string;
  agent: string;
  purpose: string;
  model: string;
  generation: number;
  usage: TokenUsage | null;
  answer: string | null;
}

export interface PromptSource {
  source: string;
  name: string | null;
}

export interface RequestMessage extends Message {
  calls?: { id: string; name: string; arguments: string }[];
  added: boolean;
}

export interface ModelRequest extends RequestSummary {
  system: (PromptSource & { text: string })[];
  tools: { name: string; description: string; schema: unknown }[];
  messages: RequestMessage[];
  change: {
    previous: number | null;
    system: (PromptSource & { change: "added" | "removed" | "changed"; before?: string })[];
    toolsAdded: string[];
    toolsRemoved: string[];
    toolsChanged: string[];
    messagesKept: number;
    messagesRemoved: number;
    messagesAdded: number;
  };
  cache: {
    sharedBytes: number;
    totalBytes: number;
    endsAt: { section: "tools" | "system" | "messages"; index: number } | null;
    brokenBy: string | null;
  };
  body: string | null;
}

export interface Stats {
  liveSessions: number;
  runningTurns: number;
  turnTimes: { upToSeconds: number | null; turns: number }[];
  turnSeconds: number;
  tokens: TokenUsage;
}
