import type { WebSocketRoute } from "@playwright/test";
import { expect, test } from "./support/fixtures";

test("a conversation continues after the server restarts", async ({ app, page, server, model }) => {
  model
    .reply("Before.")
    .reply("Cut sh", new Promise(() => {}))
    .reply("Resumed.")
    .reply("After.");
  await app.newSession();
  await app.runTurn("One");
  await app.sendPrompt("Two");
  await expect(app.rows.last()).toHaveText("Cut sh");
  await app.prompt.fill("Three");
  await server.kill();
  await expect(page.getByText("Reconnecting…")).toBeVisible();
  await server.start();
  await app.button("Send").click();
  await expect(app.rows).toHaveText(["One", "Before.", "Two", "Resumed.", "Three", "After."]);
});

test("a disconnect in the middle of an answer neither loses nor duplicates text", async ({
  app,
  page,
  server,
  model,
}) => {
  let socket: WebSocketRoute | undefined;
  await page.routeWebSocket(/acp$/, (route) => {
    route.connectToServer();
    socket = route;
  });
  await page.reload();
  server.writeFile("notes.txt", "tea\n");
  const second = Promise.withResolvers<void>();
  const third = Promise.withResolvers<void>();
  model.reply("Looking.", { tool: "read", input: { path: "notes.txt" } });
  model.reply("One ", second.promise, "two ", third.promise, "three");
  await app.newSession();
  await app.sendPrompt("Count");
  await expect(app.rows.last()).toHaveText("One");

  await socket?.close();
  second.resolve();
  await expect(app.rows).toHaveText(["Count", "Looking.", /Read .* done$/, "One two"]);
  await socket?.close();
  third.resolve();
  await app.waitForIdle();
  await expect(app.rows).toHaveText(["Count", "Looking.", /Read .* done$/, "One two three"]);
});
