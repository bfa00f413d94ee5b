import type { InlinePlugin } from "../../src/protocol/plugins";
import { RpcConnection } from "../../src/protocol/rpc";
import type { TestServer } from "./server";

type SessionOptions = { user?: string; profile?: string; pluginUpdates?: "append" | "frozen" };

/** Connects a second ACP client, which is independent of the browser. */
export async function connectClient(server: Pick<TestServer, "url" | "signInLink" | "projectDir">) {
  const token = new URL(server.signInLink).hash.replace("#token=", "");
  const rpc = new RpcConnection(new URL("/acp", server.url), token, () => {});
  await rpc.opened;
  await rpc.call("initialize", { protocolVersion: 1 });
  const prompt = (sessionId: string, text: string) =>
    rpc.call("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  /** Creates a session and runs one turn. The prompt becomes the session's title. */
  const createSession = async (title: string, options: SessionOptions = {}) => {
    // A session that is made for a user may not use the project's folder.
    const cwd = options.user ? "" : server.projectDir;
    const { sessionId } = await rpc.call("session/new", {
      cwd,
      mcpServers: [],
      _meta: { onbook: options },
    });
    await prompt(sessionId, title);
    return sessionId;
  };
  const installInline = (fields: Partial<InlinePlugin> & { name: string }) => {
    const plugin = {
      version: null,
      instructions: null,
      skills: [],
      commands: [],
      agents: [],
      ...fields,
    };
    return rpc.call("_onbook/plugin/apply", { changes: [{ op: "install", plugin }] });
  };
  const listPlugins = () => rpc.call("_onbook/plugin/list", {});
  const showPlugin = (id: string) => rpc.call("_onbook/plugin/show", { id });
  return { rpc, prompt, createSession, installInline, listPlugins, showPlugin };
}
