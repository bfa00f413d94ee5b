import { expect, test } from "./support/fixtures";

test("an installed plugin appears in the next request, whose exact body is shown", async ({
  app,
  page,
  server,
  model,
}) => {
  model.reply("Hello.").reply("Ahoy.");
  await app.newSession();
  await app.runTurn("Hi");
  const sessionUrl = page.url();
  await app.installPlugin(server.writePlugin("pirate", { systemPrompt: "Talk like a pirate." }));
  await expect(app.region("Report")).toContainText("Converged1Exempt0Late0Failed0");
  await page.goto(sessionUrl);
  await app.runTurn("Again");

  await app.clickLink("Requests");
  const pluginPart = app
    .region("System prompt")
    .getByRole("group")
    .filter({ hasText: "Plugin pirate" });
  await expect(pluginPart).toContainText("Talk like a pirate.");
  await expect(app.region("Changes")).toContainText("added Plugin pirate");
  await expect(app.region("Cached prefix")).toContainText("the system prompt changed");
  expect(await app.requestBody()).toBe(model.requestBodies[1]);

  await app.region("Changes").getByRole("link").click();
  await expect(app.region("Cached prefix")).toContainText("first request");
  await expect(pluginPart).toHaveCount(0);
});

test("the budget lists skipped plugins, and the history lists each change and its author", async ({
  app,
  page,
  server,
}) => {
  const writeLargePlugin = (name: string) =>
    server.writePlugin(name, { systemPrompt: name.repeat(30_000) });
  server.runCommand("plugin", "install", writeLargePlugin("a"));
  await app.installPlugin(writeLargePlugin("b"));
  await expect(page.getByRole("article")).toHaveCount(2);
  await app.installPlugin(writeLargePlugin("c"));
  const budget = app.region("Instruction budget");
  await expect(budget).toContainText("Skipped because the budget is full: c (");

  const first = page.getByRole("article", { name: "a", exact: true });
  await first.getByRole("button", { name: "Disable" }).click();
  await expect(budget.getByRole("listitem")).toHaveText([/b \(/, /c \(/]);
  await first.getByRole("button", { name: "Enable" }).click();
  await expect(budget.getByRole("listitem")).toHaveText([/a \(/, /b \(/]);
  await first.getByRole("button", { name: "Remove" }).click();
  await app.button("Yes, remove").click();
  await expect(first).toBeHidden();
  await expect(app.region("History").getByRole("group")).toHaveText([
    /^remove a by token/,
    /^enable a by token/,
    /^disable a by token/,
    /^install c by token/,
    /^install b by token/,
    /^install a by the command line/,
  ]);
});
