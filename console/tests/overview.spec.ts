import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("the overview follows turns as they end", async ({ app, server, model }) => {
  const headline = (name: string) => app.region(name).locator(".figure");
  await app.clickLink("Overview");
  await expect(headline("Turns")).toHaveText("0");
  await expect(app.region("Mean turn time").locator("polyline")).toHaveCount(0);
  model.reply("One.").reply("Two.");
  const other = await connectClient(server);
  await other.prompt(await other.session("Hi"), "Again");
  await expect(headline("Turns")).toHaveText("2");
  await expect(headline("Live sessions")).toHaveText("1");
  await expect(headline("Cache share")).toHaveText(/^(49|50)%$/);
  await expect(app.region("Mean turn time").locator("polyline")).toHaveCount(1);
});

test("it opens with what happened behind the other views", async ({ app, page, model }) => {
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
