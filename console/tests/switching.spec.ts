import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("a turn continues in the background, and a banner announces its permission request", async ({
  app,
  page,
  server,
  model,
}) => {
  server.writeFile("notes.txt", "tea\n");
  const resume = Promise.withResolvers<void>();
  const edit = { tool: "edit", input: { path: "notes.txt", old: "tea", new: "coffee" } };
  model.reply("I will ", resume.promise, "change it.", edit).reply("Aside.").reply("Changed.");
  await app.newSession();
  await app.sendPrompt("First");
  await expect(app.rows).toHaveText(["First", "I will"]);
  await app.prompt.fill("Not sent yet");

  await app.newSession();
  await expect(app.prompt).toHaveValue("");
  await app.runTurn("Second");
  resume.resolve();
  await expect(page.getByRole("status")).toContainText("asks for permission");
  await expect(app.rows).toHaveText(["Second", "Aside."]);

  await app.clickLink("Go to its conversation");
  await app.button("Allow").click();
  await expect(app.rows).toHaveText(["First", "I will change it.", /Edit .* done/, "Changed."]);
  await expect(app.prompt).toHaveValue("Not sent yet");
});

test("reopening a session during a slow replay does not duplicate rows", async ({
  app,
  page,
  server,
  model,
}) => {
  model.reply("Hello.").reply("Again.");
  const other = await connectClient(server);
  const id = await other.createSession("Hi");
  const socket = await app.interceptWebSocket();
  socket.hold();
  for (const visit of [1, 2]) {
    await page.goto(`${server.url}/#/sessions/${id}`);
    await expect(page.getByText("Loading the conversation")).toBeVisible();
    // The title is set in the same effect pass as the subscription, so this waits for both.
    await expect(page).toHaveTitle(/^Session ·/);
    if (visit === 2) break;
    await app.clickLink("Plugins");
    await expect(page).toHaveTitle(/^Plugins/);
  }
  socket.release();
  await app.runTurn("More");
  await expect(app.rows).toHaveText(["Hi", "Hello.", "More", "Again."]);
});
