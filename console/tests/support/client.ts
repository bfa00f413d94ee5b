import { RpcConnection } from "../../src/protocol/rpc";
import type { TestServer } from "./server";

/** Connects a second ACP client, which is independent of the browser. */
export async function connectClient(server: Pick<TestServer, "url" | "signInLink" | "projectDir">) {
  const token = new URL(server.signInLink).hash.replace("#token=", "");
  const rpc = new RpcConnection(new URL("/acp", server.url), token, () => {});
  await rpc.opened;
  await rpc.call("initialize", { protocolVersion: 1 });
  const prompt = (sessionId: string, text: string) =>
    rpc.call("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
  /** Creates a session and runs one turn. The prompt becomes the session's title. */
  const createSession = async (title: string) => {
    const { sessionId } = await rpc.call("session/new", { cwd: server.projectDir, mcpServers: [] });
    await prompt(sessionId, title);
    return sessionId;
  };
  return { rpc, prompt, createSession };
}
