import type { Locator } from "@playwright/test";
import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

/** Sends only the second click of a double click, as if the first had been on another control. */
async function secondClick(target: Locator) {
  await target.hover();
  await target.page().mouse.down({ clickCount: 2 });
  await target.page().mouse.up({ clickCount: 2 });
}

test("a plan conflicts with another admin's change, and the new plan warns of it", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  await admin.installInline({ name: "tone", instructions: "Be warm." });
  await app.clickLink("Plugins");
  await app.clickLink("Edit");
  await page.getByLabel("Instructions").fill("Be dry.");
  await app.button("Show plan").click();
  await expect(app.plan.locator("del")).toContainText("Be warm.");
  await admin.installInline({ name: "tone", instructions: "Be loud." });
  await app.button("Apply").click();
  await expect(app.plan.getByRole("alert")).toContainText("so nothing was applied");
  await expect(app.button("Apply")).toHaveCount(0);
  expect((await admin.showPlugin("tone")).text).toContain("Be loud.");

  await app.button("Plan again").click();
  await expect(app.plan.locator("del")).toContainText("Be loud.");
  await expect(app.plan.getByRole("alert")).toContainText("changed after you began editing");
  await app.applyPlan();
  expect((await admin.showPlugin("tone")).text).toContain("Be dry.");
});

test("a plan conflicts with a change to its source", async ({ app, server }) => {
  const admin = await connectClient(server);
  await app.planInstall(server.writePlugin("tone", { systemPrompt: "Be warm." }));
  await expect(app.plan).toContainText("Be warm.");
  server.writePlugin("tone", { systemPrompt: "Be rude." });
  await app.button("Apply").click();
  await expect(app.plan.getByRole("alert")).toContainText("so nothing was applied");
  expect((await admin.listPlugins()).plugins).toEqual([]);
});

test("a double click neither applies twice nor applies an unseen plan", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  const sent: string[] = [];
  page.on("websocket", (socket) =>
    socket.on("framesent", ({ payload }) => sent.push(JSON.parse(String(payload)).method)),
  );
  const countSent = (name: string) =>
    sent.filter((method) => method === `_onbook/plugin/${name}`).length;
  await page.reload();
  await app.planInstall(server.writePlugin("tone", { systemPrompt: "Be warm." }));
  await expect(app.button("Apply")).toBeEnabled();
  await secondClick(app.button("Apply"));
  await expect(app.plan).toContainText("Nothing has been applied yet");
  expect(countSent("apply")).toBe(0);

  // Two clicks before the page can render again.
  await app.button("Apply").evaluate((button: HTMLElement) => {
    button.click();
    button.click();
  });
  await expect(app.region("Report")).toContainText("added tone");
  await secondClick(app.button("Disable"));
  await app.button("Remove").dblclick();
  await expect(app.button("Yes, remove")).toBeEnabled();
  expect(["plan", "apply", "disable", "remove"].map(countSent)).toEqual([1, 1, 0, 0]);
  expect((await admin.listPlugins()).plugins).toMatchObject([{ id: "tone", enabled: true }]);
});

test("the dialog waits for the outcome of Apply, and says when that is unknown", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  const socket = await app.interceptWebSocket();
  await app.planInstall(server.writePlugin("tone", { systemPrompt: "Be warm." }));
  await expect(app.button("Apply")).toBeEnabled();
  socket.hold();
  await app.button("Apply").click();
  await expect(app.button("Cancel")).toBeDisabled();
  await page.keyboard.press("Escape");
  await expect.poll(async () => (await admin.listPlugins()).plugins).toHaveLength(1);
  await expect(app.plan).toContainText("Applying the change");
  await server.kill();
  await expect(app.plan.getByRole("alert")).toContainText("may or may not have been applied");
  socket.release();
  await server.start();
  await app.button("Plan again").click();
  await expect(app.plan).toContainText("No plugin, file or live session's prompt would change");
});

test("a plan names the sessions that would be unable to send a request", async ({
  app,
  server,
  model,
}) => {
  const admin = await connectClient(server);
  const clerk = { name: "clerk", text: "You are a clerk." };
  await admin.installInline({ name: "desk", agents: [clerk] });
  model.reply("Hello.");
  const session = await admin.createSession("Hi", { profile: "clerk" });
  await app.clickLink("Plugins");
  await app.clickLink("Generations");
  await app.button("Roll back to 0").click();
  await expect(app.plan.getByRole("alert")).toHaveText(
    "1 session would be unable to send a request.",
  );
  await expect(app.plan.getByRole("link", { name: session })).toBeVisible();
});
