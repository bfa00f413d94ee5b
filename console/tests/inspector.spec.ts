import { expect, test } from "./support/fixtures";

test("an answer links to its request, both when streamed and after a reload", async ({
  app,
  page,
  model,
}) => {
  model.reply("One.").reply("Two.").reply("Three.");
  await app.newSession();
  for (const prompt of ["a", "b", "c"]) await app.runTurn(prompt);
  for (const _ of ["streamed", "stored"]) {
    await app.button("Inspect request").nth(1).click();
    expect(await app.requestBody()).toBe(model.requestBodies[1]);
    await app.clickLink("Conversation");
    await page.reload();
  }
});

test("the request list updates during a turn, and usage appears when a request ends", async ({
  app,
  page,
  server,
  model,
}) => {
  server.writeFile("notes.txt", "tea\n");
  const first = Promise.withResolvers<void>();
  const second = Promise.withResolvers<void>();
  const read = { tool: "read", input: { path: "notes.txt" } };
  model.reply("Looking.", first.promise, read).reply(second.promise, "Tea.");
  await app.newSession();
  await app.sendPrompt("Look");
  await app.button("Inspect request").click();
  const summary = page.getByRole("article").locator("dl");
  await expect(summary).toContainText("Tokens out–");
  first.resolve();
  await expect(summary).toContainText(/Tokens out\d/);
  second.resolve();
  await expect(page.getByRole("navigation", { name: "Requests" }).getByRole("link")).toHaveCount(2);
});

test("a conversation and its requests work with the keyboard alone", async ({
  app,
  page,
  server,
  model,
}) => {
  const press = async (...keys: string[]) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  const edit = { tool: "write", input: { path: "notes.txt", content: "tea\n" } };
  model.reply(edit).reply("Written.");
  await expect(page.getByRole("main")).toBeFocused();
  await press("Tab", "Tab", "Enter", "Enter");
  await expect(app.prompt).toBeFocused();
  await press("g", "o", "Enter");
  await expect(app.region("Approval")).toBeVisible();
  await press("Shift+Tab", "Shift+Tab", "Shift+Tab", "Enter");
  await expect(app.rows.last()).toHaveText("Written.");
  await expect(app.prompt).toBeFocused();
  expect(server.readFile("notes.txt")).toBe("tea\n");

  await page.getByRole("link", { name: "Requests" }).press("Enter");
  await expect(app.region("Changes")).toContainText("added 2 messages");
  await press("Tab", "ArrowDown");
  await expect(app.region("Cached prefix")).toContainText("first request");
  await press("Tab", "Enter");
  await expect(app.region("System prompt").locator("pre")).toBeVisible();
});
