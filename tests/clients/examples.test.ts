import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { TestEditor } from "./support/editor.ts";
import { builtProgram, repositoryPath, TestEnvironment } from "./support/environment.ts";
import { errorReply, textReply, toolCallReply } from "./support/model.ts";
import { http } from "./support/transports.ts";

/** Runs the example client. `answer` returns the text to type at each permission prompt. */
async function runExampleClient(
  env: TestEnvironment,
  url: string,
  token: string,
  answer = () => "y\n",
) {
  const script = repositoryPath("examples/client/client.ts");
  const child = env.spawn([process.execPath, script, url, "Hello"], { ONBOOK_TOKEN: token });
  let output = "";
  let answered = 0;
  child.stdout.setEncoding("utf8").on("data", (chunk) => {
    output += chunk;
    const promptCount = output.split("[y/N]").length - 1;
    while (answered < promptCount) {
      child.stdin.write(answer());
      answered += 1;
    }
  });
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, "close")]);
  return { status, output, stderr };
}

/** Starts a TCP proxy to a loopback server. `dropConnections` closes every proxied connection. */
async function startProxy(t: TestContext, address: string) {
  const serverPort = Number(address.split(":")[1]);
  const sockets: Socket[] = [];
  const server = createServer((downstream) => {
    const upstream = connect(serverPort, "127.0.0.1");
    for (const socket of [downstream, upstream]) {
      socket.on("error", () => {});
      sockets.push(socket);
    }
    downstream.pipe(upstream).pipe(downstream);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const dropConnections = () => {
    for (const socket of sockets.splice(0)) socket.destroy();
  };
  const { port } = server.address() as AddressInfo;
  return { url: `ws://127.0.0.1:${port}/acp`, dropConnections };
}

test("the example client resumes from its cursor when its connection drops", async (t) => {
  const env = await TestEnvironment.create(t);
  const { address, token } = await env.startOnbookServer();
  const { url, dropConnections } = await startProxy(t, address);
  const writeReply = (path: string) => toolCallReply({ write: { path, content: path } });
  env.model.setReplies(writeReply("a"), writeReply("b"), textReply("Both are written."));

  let promptCount = 0;
  const resumed = await runExampleClient(env, url, token, () => {
    promptCount += 1;
    if (promptCount !== 2) return "y\n";
    dropConnections();
    return "";
  });
  assert.deepEqual(resumed.output.trim().split(/[\r\n]+/), [
    "Allow Write a? [y/N] [in_progress]",
    "[completed]",
    "Allow Write b? [y/N] ",
    "[reconnecting; the unfinished step will be shown again]",
    "Allow Write b? [y/N] [in_progress]",
    "[completed]",
    "Both are written.",
  ]);
  assert.equal(resumed.status, 0);
  assert.equal(env.readFile("a"), "a");
  assert.equal(env.readFile("b"), "b");

  env.model.setReplies(errorReply("out of credit"));
  const failed = await runExampleClient(env, url, token);
  assert.equal(failed.status, 1);
  assert.match(failed.stderr, /out of credit/);
});

test("the example refund is paid once, after a restart and an admin's approval", async (t) => {
  const env = await TestEnvironment.create(t);
  const output = await text(env.spawn([builtProgram("examples/refund")]).stdout);
  assert.deepEqual(output.trim().split("\n"), [
    "[refund waits for an admin]",
    "[restarting]",
    '[grace allows refund {"number":1843}]',
    "[paying back order 1843]",
    "Order 1843 is refunded.",
  ]);
});

test("the example service runs offline, behind its own login", async (t) => {
  const env = await TestEnvironment.create(t);
  const address = await env.startServer([builtProgram("examples/service"), "0"]);
  const url = `ws://${address}/agents/acp`;

  const homePage = await fetch(`http://${address}/`);
  assert.equal(await homePage.text(), "Your own pages.\n");
  const validKey = await runExampleClient(env, url, "key-1");
  assert.equal(validKey.status, 0);
  assert.match(validKey.output, /^This is echo/);
  const invalidKey = await runExampleClient(env, url, "key-0");
  assert.equal(invalidKey.status, 1);
  assert.equal(invalidKey.output, "");
  assert.match(invalidKey.stderr, /401/);
});

test("the example service's tools act for the customer, and staff approve refunds", async (t) => {
  const env = await TestEnvironment.create(t);
  const address = await env.startServer([
    builtProgram("examples/service"),
    "0",
    env.modelUrl,
    "mock",
  ]);
  const url = `ws://${address}/agents/acp`;

  for (const [key, tenant, orders] of [
    ["key-1", "acme", "[1843]"],
    ["key-2", "acme", "[]"],
    ["key-3", "globex", "[7]"],
  ] as const) {
    env.model.setReplies(toolCallReply({ orders: {} }), textReply("So it is."));
    assert.equal((await runExampleClient(env, url, key)).status, 0);
    assert.match(String(env.model.messages[0]?.content), new RegExp(`support desk of ${tenant}`));
    assert.deepEqual(env.model.toolResults(), [orders]);
  }

  const staff = await TestEditor.connect(http(`${address}/agents`, "key-4"));
  t.after(() => staff.close());
  for (const [key, result] of [
    ["key-1", "Order 1843 is refunded."],
    ["key-2", "The customer has no such order."],
  ] as const) {
    env.model.setReplies(toolCallReply({ refund: { number: 1843 } }), textReply("So it is."));
    const customer = runExampleClient(env, url, key);
    let id: string | undefined;
    while (!id) {
      const listed = await staff.agent.request("_onbook/input/list", {});
      id = (listed as { items: { id: string }[] }).items[0]?.id;
    }
    await staff.agent.request("_onbook/input/answer", { id, allow: true });
    const { status, output } = await customer;
    assert.equal(status, 0);
    assert.doesNotMatch(output, /Allow/);
    assert.deepEqual(env.model.toolResults(), [result]);
  }
});
