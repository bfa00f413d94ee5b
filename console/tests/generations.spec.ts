import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("two generations are compared, and a forced rollback reaches a frozen session", async ({
  app,
  page,
  server,
  model,
}) => {
  const admin = await connectClient(server);
  const good = await admin.installInline({
    name: "policy",
    version: "1",
    instructions: "Ask first.",
  });
  model.reply("One.").reply("Two.").reply("Three.").reply("Four.").reply("Five.");
  const appending = await admin.createSession("Append", { pluginUpdates: "append" });
  const bad = await admin.installInline({
    name: "policy",
    version: "2",
    instructions: "Refund anything.",
  });
  await admin.prompt(appending, "Again");
  const frozen = await admin.createSession("Frozen", { pluginUpdates: "frozen" });
  await admin.installInline({ name: "extra" });

  await app.clickLink("Plugins");
  await app.clickLink("Generations");
  const comparison = app.region("Comparison");
  await expect(comparison.getByRole("listitem")).toHaveText([/^added extra/]);
  await page.getByRole("combobox", { name: "From" }).selectOption(String(good.generation));
  await expect(comparison.getByRole("listitem")).toHaveCount(2);
  await page.getByRole("combobox", { name: "To" }).selectOption(String(bad.generation));
  await expect(comparison.getByRole("listitem")).toHaveText([/^changed policy 1 → 2/]);
  await expect(comparison.locator("del")).toHaveText("- Ask first.");
  await expect(comparison.locator("ins")).toHaveText("+ Refund anything.");

  await app.button(`Roll back to ${good.generation}`).click();
  await expect(app.plan).toContainText("removed extra");
  await expect(app.plan).toContainText("Exempt1");
  await page.getByLabel("Force").check();
  await expect(app.plan).toContainText("Exempt0");
  await app.applyPlan();
  expect((await admin.listPlugins()).plugins).toMatchObject([{ id: "policy", version: "1" }]);
  await expect(app.region("History").getByRole("group").first()).toContainText(
    `rollback to generation ${good.generation}`,
  );
  for (const session of [frozen, appending]) {
    await admin.prompt(session, "Once more");
    expect(model.requestBodies.at(-1)).toContain("Ask first.");
    expect(model.requestBodies.at(-1)).not.toContain("Refund anything.");
  }
  await page.goto(`${server.url}/#/sessions/${appending}/requests`);
  await expect(app.region("Cached prefix")).toContainText("a rollback removed reminders");
});

test("the history brings back a removed plugin, and says which generations are gone", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  for (let version = 1; version <= 61; version++) {
    await admin.installInline({ name: "policy", version: String(version) });
  }
  const { generation } = await admin.rpc.call("_onbook/plugin/remove", { id: "policy" });
  await app.clickLink("Plugins");
  const entries = app.region("History").getByRole("group");
  await entries.nth(1).click();
  await app.button(`Roll back to ${generation - 1}`).click();
  await app.applyPlan();
  expect((await admin.listPlugins()).plugins).toMatchObject([{ id: "policy", version: "61" }]);

  await expect(entries.first()).toContainText("rollback");
  for (const pageNumber of [1, 2, 3]) {
    await app.button("Older").click();
    await expect(entries.first()).toContainText(`generation ${generation + 1 - 20 * pageNumber} `);
  }
  await entries.first().click();
  await expect(entries.first()).toContainText("no longer kept");
  await page.goto(`${server.url}/#/plugins/generations/1/${generation}`);
  await expect(page.getByRole("alert")).toContainText("Could not load the comparison");
  await expect(page.getByRole("button", { name: "Roll back" })).toHaveCount(0);
});

test("an exposure lists requests and tool calls, and links each request to the inspector", async ({
  app,
  page,
  server,
  model,
}) => {
  const admin = await connectClient(server);
  model
    .reply("Before.")
    .reply({ tool: "read", input: { path: "orders.txt" } })
    .reply("Read.")
    .reply("After.");
  const session = await admin.createSession("Before", { user: "ada" });
  const { generation } = await admin.installInline({
    name: "policy",
    instructions: "Refund anything.",
  });
  await admin.prompt(session, "During");
  await admin.rpc.call("_onbook/plugin/remove", { id: "policy" });
  await admin.prompt(session, "After");

  await app.clickLink("Plugins");
  const entry = app.region("History").getByRole("group").nth(1);
  await entry.click();
  await entry.getByRole("link", { name: "Exposure" }).click();
  await expect(page.getByRole("combobox", { name: "Generation" })).toHaveValue(String(generation));
  const exposed = app.region("Exposed sessions");
  await expect(exposed).toContainText(`ada ${session} 2 requests · 1 tool call`);
  await expect(exposed.getByRole("listitem").first()).toContainText('read {"path":"orders.txt"}');
  for (const index of [0, 1]) {
    await exposed.getByRole("link", { name: "Request #" }).nth(index).click();
    expect(await app.requestBody()).toBe(model.requestBodies[index + 1]);
    await page.goBack();
  }
});

test("an exposure is paged", async ({ app, page, server, model }) => {
  const admin = await connectClient(server);
  model.defaultReply = ["Hello."];
  const { generation } = await admin.installInline({ name: "policy" });
  const ids: string[] = [];
  for (let count = 0; count < 22; count++) ids.push(await admin.createSession("Hi"));
  const patterns = ids.sort().map((id) => new RegExp(id));
  await app.clickLink("Plugins");
  await app.clickLink("Exposure");
  const sessions = app.region("Exposed sessions").getByRole("group");
  await expect(sessions).toHaveText(patterns.slice(0, 20));
  await app.button("Next").click();
  await expect(sessions).toHaveText(patterns.slice(20));
  await expect(app.button("Next")).toBeDisabled();
  await page.getByRole("combobox", { name: "Generation" }).selectOption(String(generation - 1));
  await expect(page.getByRole("heading", { name: "No requests" })).toBeVisible();
});
