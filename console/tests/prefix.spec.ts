import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { ConsoleApp } from "./support/app";
import { expect, test } from "./support/fixtures";

test("the console works behind a proxy that strips a path prefix", async ({
  page,
  server,
  model,
}) => {
  const requestedPaths: string[] = [];
  const proxy = createServer((downstream) => {
    const upstream = connect(Number(new URL(server.url).port), "127.0.0.1");
    downstream.on("data", (data) => {
      const text = data.toString("latin1");
      const path = text.match(/(?<=^GET )\S+/)?.[0];
      if (path) requestedPaths.push(path);
      upstream.write(text.replace(/^GET \/agents\//, "GET /"), "latin1");
    });
    upstream.pipe(downstream);
    for (const socket of [downstream, upstream]) socket.on("error", () => downstream.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = proxy.address() as AddressInfo;
  const address = `http://127.0.0.1:${port}/agents/`;

  model.reply("Hello.");
  await page.goto(address + new URL(server.signInLink).hash);
  const app = new ConsoleApp(page);
  await app.newSession();
  await app.runTurn("Hi");
  await page.reload();
  await expect(app.rows).toHaveText(["Hi", "Hello."]);
  expect(requestedPaths).toEqual(
    expect.arrayContaining(["/agents/acp", "/agents/console/inter.woff2"]),
  );
  expect(requestedPaths.filter((path) => !path.startsWith("/agents/"))).toEqual([]);
  proxy.close();
});
