import type * as P from "./plugins";
import type * as T from "./types";

type SessionRef = { sessionId: string };
type WorkingDirectory = { cwd: string };
type PageParams = { before?: number; limit: number };
type EmptyObject = Record<string, never>;

/** The params and the result of each method that the console calls. */
export interface Methods {
  initialize: [{ protocolVersion: 1 }, { _meta: { onbook: T.Identity } }];
  "session/new": [WorkingDirectory & { mcpServers: []; _meta?: { onbook: object } }, SessionRef];
  "session/list": [
    { cursor?: string; _meta: { onbook: { search?: string } } },
    { sessions: T.SessionInfo[]; nextCursor?: string },
  ];
  "session/fork": [SessionRef & WorkingDirectory & { additionalDirectories: string[] }, SessionRef];
  "session/prompt": [SessionRef & { prompt: T.ContentBlock[] }, { stopReason: string }];
  "session/set_mode": [SessionRef & { modeId: string }, EmptyObject];
  "_onbook/session/subscribe": [
    SessionRef & { afterSeq: number },
    { lastSeq: number; running?: boolean; reload?: boolean },
  ];
  "_onbook/session/describe": [SessionRef, T.SessionDescription];
  "_onbook/session/transcript": [SessionRef, { messages: T.Message[] }];
  "_onbook/session/compact": [SessionRef, EmptyObject];
  "_onbook/session/revert": [
    SessionRef & { messageId: string },
    { restored: string[]; conflicts: string[] },
  ];
  "_onbook/session/revert_clear": [SessionRef, EmptyObject];
  "_onbook/session/revert_commit": [SessionRef, EmptyObject];
  "_onbook/session/requests": [SessionRef & PageParams, { requests: T.RequestSummary[] }];
  "_onbook/session/request": [SessionRef & { id: number }, T.ModelRequest];
  "_onbook/plugin/list": [EmptyObject, P.PluginList];
  "_onbook/plugin/show": [{ id: string }, { text: string; plugin: P.InlinePlugin | null }];
  "_onbook/plugin/marketplace": [{ source: string }, { plugins: P.MarketplacePlugin[] }];
  "_onbook/plugin/plan": [{ changes: P.RequestedChange[] }, P.Plan];
  "_onbook/plugin/apply": [
    { changes: P.RequestedChange[]; ifGeneration?: number; ifDigest?: string },
    P.ChangeReport,
  ];
  "_onbook/plugin/compare": [{ from: number; to: number }, P.Comparison];
  "_onbook/plugin/exposure": [
    { generation: number; cursor?: string; limit: number },
    { items: P.ExposedSession[]; next: string | null },
  ];
  "_onbook/plugin/enable": [{ id: string }, P.ChangeReport];
  "_onbook/plugin/disable": [{ id: string }, P.ChangeReport];
  "_onbook/plugin/remove": [{ id: string }, P.ChangeReport];
  "_onbook/plugin/reload": [EmptyObject, P.ChangeReport];
  "_onbook/plugin/history": [PageParams, { changes: P.PluginChange[] }];
  "_onbook/stats": [EmptyObject, T.Stats];
}
