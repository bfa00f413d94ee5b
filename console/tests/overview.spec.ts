import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("the overview updates as turns end", async ({ app, server, model }) => {
  const headline = (name: string) => app.region(name).locator(".headline");
  await app.clickLink("Overview");
  await expect(headline("Turns")).toHaveText("0");
  await expect(app.region("Mean turn time").locator("polyline")).toHaveCount(0);
  model.reply("One.").reply("Two.");
  const other = await connectClient(server);
  const sessionId = await other.createSession("Hi");
  await other.prompt(sessionId, "Again");
  await expect(headline("Turns")).toHaveText("2");
  await expect(headline("Live sessions")).toHaveText("1");
  await expect(headline("Cache share")).toHaveText(/^(49|50)%$/);
  await expect(app.region("Mean turn time").locator("polyline")).toHaveCount(1);
});

test("the overview plots samples taken while other pages were shown", async ({
  app,
  page,
  model,
}) => {
  let sampleCount = 0;
  page.on("websocket", (socket) =>
    socket.on("framereceived", ({ payload }) => {
      if (payload.includes("liveSessions")) sampleCount++;
    }),
  );
  await page.reload();
  await expect.poll(() => sampleCount).toBeGreaterThan(1);
  model.reply("One.");
  await app.newSession();
  await app.runTurn("Hi");
  await app.clickLink("Overview");
  await expect(app.region("Mean turn time").locator("polyline")).toHaveCount(1);
});
