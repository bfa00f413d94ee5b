import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

const EDIT = { tool: "edit", input: { path: "notes.txt", old: "tea", new: "coffee" } };

test("an answer streams as Markdown, after its reasoning", async ({ app, page, model }) => {
  const resume = Promise.withResolvers<void>();
  model.reply(
    { reasoning: "Be brief." },
    "Use **two",
    resume.promise,
    "** steps:\n\n1. `copy`\n2. switch",
  );
  await app.newSession();
  await app.prompt.fill("How?");
  await app.prompt.press("Enter");
  await expect(app.rows).toHaveText(["How?", "Reasoning", "Use **two"]);
  resume.resolve();
  await expect(app.rows.last().locator("strong, li")).toHaveText(["two", "copy", "switch"]);
  await page.getByText("Reasoning").click();
  await expect(app.rows.nth(1)).toContainText("Be brief.");
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("How?");
});

test("stopping a turn keeps the partial answer, and a failed turn shows its error", async ({
  app,
  page,
  model,
}) => {
  model.reply("Once upon", new Promise(() => {}));
  await app.newSession();
  await app.sendPrompt("A story");
  await expect(app.rows).toHaveText(["A story", "Once upon"]);
  await app.button("Stop").click();
  await expect(page.getByRole("alert")).toHaveText("The turn was stopped.");
  await app.runTurn("Another");
  await expect(page.getByRole("alert")).toContainText("no reply was scripted");
  await expect(app.rows).toHaveText(["A story", "Once upon", "Another"]);
});

test("the plan reminder is restored after a compaction", async ({ app, page, model }) => {
  model.reply("Long. ".repeat(500)).reply("Short.").reply("The summary.").reply("Still planning.");
  await app.newSession();
  await page.getByLabel("Mode").selectOption("plan");
  await expect(app.rows).toHaveText(["Reminder mode · the mode was switched"]);
  await app.runTurn("One");
  await app.runTurn("Two");
  await app.button("Compact").click();
  await expect(app.rows).toHaveText([/^Checkpoint/, "Two", "Short."]);
  await app.runTurn("Three");
  const restored = "mode · restored after compaction";
  const rows = [/^Checkpoint/, "Two", "Short.", `Reminder ${restored}`, "Three", "Still planning."];
  await expect(app.rows).toHaveText(rows);
  await page.reload();
  await expect(app.rows).toHaveText(rows);
  await page.getByText("Checkpoint").click();
  await expect(app.rows.first()).toContainText("The summary.");

  await app.clickLink("Requests");
  await expect(app.region("Messages")).toContainText(restored);
  await expect(app.region("Cached prefix")).toContainText("a checkpoint replaced older history");
});

test("an approved edit shows its diff, and can be undone", async ({ app, page, server, model }) => {
  server.writeFile("notes.txt", "tea\n");
  model.reply("Hello.").reply(EDIT).reply("Changed.");
  await app.newSession();
  await app.runTurn("Hi");
  await app.sendPrompt("Change it");
  await expect(app.region("Approval").locator("del, ins")).toHaveText(["- tea", "+ coffee"]);
  await page.reload();
  await app.button("Allow").click();
  await app.waitForIdle();
  await expect(app.rows).toHaveText(["Hi", "Hello.", "Change it", /Edit .* done/, "Changed."]);
  await expect(app.rows.locator("del, ins")).toHaveText(["- tea", "+ coffee"]);
  expect(server.readFile("notes.txt")).toBe("coffee\n");

  await app.button("Undo from here").last().click();
  await expect(app.region("Staged undo")).toContainText("Restored 1 file.");
  expect(server.readFile("notes.txt")).toBe("tea\n");
  await page.reload();
  await expect(page.locator(".undone")).toHaveCount(3);
  await app.button("Keep messages").click();
  await expect(app.region("Staged undo")).toBeHidden();
  expect(server.readFile("notes.txt")).toBe("coffee\n");

  await app.button("Undo from here").last().click();
  await app.button("Commit undo").click();
  await expect(app.rows).toHaveText(["Hi", "Hello."]);
  await expect(app.region("Staged undo")).toBeHidden();
  expect(server.readFile("notes.txt")).toBe("tea\n");
});

test("a rejected edit changes nothing, and a prompt commits a staged undo", async ({
  app,
  server,
  model,
}) => {
  server.writeFile("notes.txt", "tea\n");
  model.reply(EDIT).reply("As you wish.").reply("Afresh.");
  await app.newSession();
  await app.sendPrompt("Change it");
  await app.button("Reject").click();
  await expect(app.rows).toHaveText(["Change it", /failed/, "As you wish."]);
  expect(server.readFile("notes.txt")).toBe("tea\n");
  await app.button("Undo from here").click();
  await expect(app.region("Staged undo")).toBeVisible();
  await app.runTurn("Start again");
  await expect(app.rows).toHaveText(["Start again", "Afresh."]);
  await expect(app.region("Staged undo")).toBeHidden();
  await expect(app.prompt).toHaveValue("");
});

test("a fork continues independently of the original session", async ({ app, page, model }) => {
  model.reply("Hello.").reply("Elsewhere.");
  await app.newSession();
  await app.runTurn("Hi");
  const id = page.url().split("/").at(-1) ?? "";
  await app.button("Fork").click();
  await expect(page.getByText(id)).toBeHidden();
  await app.runTurn("And now?");
  await expect(app.rows).toHaveText(["Hi", "Hello.", "And now?", "Elsewhere."]);
  await page.goBack();
  await expect(app.rows).toHaveText(["Hi", "Hello."]);
});

test("sessions are paged and searched, and a long history shows its last rows first", async ({
  app,
  page,
  server,
  model,
}) => {
  model.defaultReply = ["Yes."];
  const other = await connectClient(server);
  await Promise.all(
    Array.from({ length: 104 }, (_, index) => other.createSession(`Session ${index}`)),
  );
  const longSession = await other.createSession("Turn 0");
  for (let turn = 1; turn < 40; turn++) await other.prompt(longSession, `Turn ${turn}`);
  await page.reload();
  const titles = page.getByRole("table").getByRole("link");
  await expect(titles).toHaveCount(100);
  await app.button("Older").click();
  await expect(titles).toHaveCount(5);
  await page.getByRole("searchbox").fill("turn");
  await expect(titles).toHaveText(["Turn 0"]);

  await titles.click();
  await expect(app.rows).toHaveCount(60);
  await expect(page.getByText("Turn 39")).toBeInViewport();
  await app.button("Show earlier (20 more)").click();
  await expect(app.rows).toHaveCount(80);
  await other.prompt(longSession, "From elsewhere");
  await expect(app.rows.nth(-2)).toHaveText("From elsewhere");
  await page.goBack();
  await expect(page.getByRole("searchbox")).toHaveValue("turn");
  await expect(titles).toHaveText(["Turn 0"]);
});

test("a streaming answer does not move the view after the user has scrolled up", async ({
  app,
  page,
  model,
}) => {
  const lines = (name: string) => Array.from({ length: 60 }, (_, index) => `${name} ${index}.\n\n`);
  const resume = Promise.withResolvers<void>();
  model.reply(...lines("Early"), resume.promise, ...lines("Late"));
  await app.newSession();
  await app.sendPrompt("Go on");
  await expect(page.getByText("Early 59.")).toBeInViewport();
  const line = page.getByText("Early 10.");
  await line.scrollIntoViewIfNeeded();
  await expect(line).toBeInViewport();
  resume.resolve();
  await expect(page.getByText("Late 59.")).toBeAttached();
  await expect(line).toBeInViewport();
});
