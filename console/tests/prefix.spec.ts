import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { ConsoleApp } from "./support/app";
import { expect, test } from "./support/fixtures";

test("the console works behind a proxy that takes off a prefix", async ({
  page,
  server,
  model,
}) => {
  const requestedPaths: string[] = [];
  const proxy = createServer((downstream) => {
    const upstream = connect(Number(new URL(server.url).port), "127.0.0.1");
    downstream.on("data", (data) => {
      const text = data.toString("latin1");
      requestedPaths.push(...(text.match(/(?<=^GET )\S+/) ?? []));
      upstream.write(text.replace(/^GET \/agents\//, "GET /"), "latin1");
    });
    upstream.pipe(downstream);
    for (const socket of [downstream, upstream]) socket.on("error", () => downstream.destroy());
  });
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  const address = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/agents/`;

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
