import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

const READ = { tool: "read", input: { path: "notes.txt" } };

test("a retry keeps the previous step", async ({ app, server, model }) => {
  server.writeFile("notes.txt", "tea\n");
  model.reply("Looking.", READ).reply({ errorCode: 503 }).reply("Tea.");
  await app.newSession();
  await app.runTurn("What is in it?");
  await expect(app.rows).toHaveText(["What is in it?", "Looking.", /Read .* done$/, "Tea."]);
});

test("the text of a failed request is removed, since the model will never read it", async ({
  app,
  page,
  model,
}) => {
  model
    .reply("Discarded", { errorCode: 503 })
    .reply("Kept.")
    .reply("Discarded too", { errorCode: 400 });
  await app.newSession();
  await app.runTurn("One");
  await expect(app.rows).toHaveText(["One", "Kept."]);
  await app.runTurn("Two");
  await expect(page.getByRole("alert")).toContainText("scripted model error");
  await expect(app.rows).toHaveText(["One", "Kept.", "Two"]);
});

test("a compaction with nothing to summarise shows a notice", async ({ app, page }) => {
  await app.newSession();
  await app.button("Compact").click();
  await expect(page.getByRole("alert")).toHaveText("There is nothing to compact yet.");
});

test("a session that another process has open can be read and inspected", async ({
  app,
  page,
  server,
  model,
}) => {
  server.writeFile("notes.txt", "tea\n");
  model.reply(READ).reply("It says **tea**.").reply("Mine now.");
  const secondServer = await server.startSecondServer();
  const other = await connectClient(secondServer);
  const id = await other.createSession("Theirs");
  await page.goto(`${server.url}/#/sessions/${id}`);
  await expect(page.getByRole("alert")).toContainText("Another process has this session open");
  await expect(app.rows).toHaveText(["Theirs", "Tool result", "It says tea."]);
  await app.prompt.fill("Over to me");
  await expect(app.button("Send")).toBeDisabled();
  await app.button("Inspect request").click();
  await expect(app.region("Messages").getByRole("group")).toHaveCount(3);

  await secondServer.kill();
  await app.clickLink("Conversation");
  await app.button("Try again").click();
  await app.button("Send").click();
  const rows = ["Theirs", /Read .* done$/, "It says tea.", "Over to me", "Mine now."];
  await expect(app.rows).toHaveText(rows);
});
