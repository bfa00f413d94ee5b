import { join } from "node:path";
import { expect, test } from "./support/fixtures";
import { checkView } from "./support/views";

const ANSWER = `Totals drift because each line is rounded **before** the sum.

| Order | Charged | Due |
| --- | --: | --: |
| 3 × 0.335 | 1.02 | 1.01 |

1. Round once, in \`total\`.
2. Add a test for the order above.`;

test("every view is accessible in both themes and on a narrow screen", async ({
  app,
  page,
  server,
  model,
}) => {
  server.writeFile("AGENTS.md", "Money is counted in cents. Run `npm test` before you finish.\n");
  server.writeFile("total.js", "export const total = (lines) =>\n  sum(lines.map(round));\n");
  await checkView(page, "empty");
  await app.button("New session").click();
  await checkView(page, "new-session");
  await app.button("Start").click();

  model
    .reply({ reasoning: "Read it first." }, { tool: "read", input: { path: "total.js" } })
    .reply(ANSWER);
  await page.getByLabel("Mode").selectOption("plan");
  await app.runTurn("Why are some checkout totals a cent too high?");
  await checkView(page, "conversation");
  const sessionUrl = page.url();

  await app.installPlugin(join(import.meta.dirname, "../../examples/plugins/house-style"));
  await expect(page.getByRole("article")).toHaveCount(1);
  const systemPrompt = "Check every change for rounding faults.\n".repeat(400);
  await app.installPlugin(
    server.writePlugin("review", { version: "2.1.0", systemPrompt, skills: "./gone" }),
  );
  await expect(app.region("History").getByRole("group")).toHaveCount(2);
  await checkView(page, "plugins");
  await page.getByRole("article", { name: "review" }).getByText("Disable").click();
  await expect(app.button("Enable")).toBeVisible();

  await page.goto(sessionUrl);
  await page.getByLabel("Mode").selectOption("default");
  const input = { path: "total.js", old: "sum(lines.map(round))", new: "round(sum(lines))" };
  model.reply({ tool: "edit", input }).reply("It now rounds once.");
  await app.sendPrompt("Go ahead.");
  await expect(app.region("Approval")).toBeVisible();
  await checkView(page, "approval");
  await app.button("Allow").click();
  await app.waitForIdle();
  await app.button("Undo from here").last().click();
  await expect(app.region("Staged undo")).toBeVisible();
  await checkView(page, "undo");

  await app.clickLink("Requests");
  await page.getByRole("navigation", { name: "Requests" }).getByRole("link").nth(1).click();
  await expect(app.region("Changes")).toContainText("house-style");
  await checkView(page, "inspector");
  await checkView(page, "inspector-messages", app.region("Body"));
  await app.clickLink("Overview");
  await expect(app.region("Turns")).toBeVisible();
  await checkView(page, "overview");
  await app.clickLink("Sessions");
  await expect(page.getByRole("table")).toBeVisible();
  await checkView(page, "sessions");

  const token = server.runCommand("token", "create", "--role", "user", "--user", "ada");
  await page.goto(`${server.url}/#token=${token}`);
  await expect(page.getByText("ada · user")).toBeVisible();
  await app.clickLink("Overview");
  await server.kill();
  await expect(page.getByText("The server cannot be reached.")).toBeVisible();
  await checkView(page, "admin-only-and-reconnecting");
  await app.button("Sign out").click();
  await checkView(page, "sign-in");
});

test("loading and error states are accessible in both themes and on a narrow screen", async ({
  app,
  page,
  server,
  model,
}) => {
  const socket = await app.interceptWebSocket();
  socket.hold();
  await app.clickLink("Plugins");
  await expect(page.getByText("Loading plugins")).toBeVisible();
  await checkView(page, "loading");
  socket.release();
  await checkView(page, "plugins-empty");
  await app.planInstall("/no/such/folder");
  await expect(app.plan.getByRole("alert")).toBeVisible();
  await checkView(page, "plan-error");
  await page.goto(`${server.url}/#/sessions/absent`);
  await expect(app.button("Try again")).toBeVisible();
  await checkView(page, "session-error");

  await app.newSession();
  await checkView(page, "conversation-empty");
  model.reply("Long. ".repeat(500)).reply("Short.").reply("The summary.");
  await page.getByLabel("Mode").selectOption("plan");
  for (const prompt of ["One", "Two"]) await app.runTurn(prompt);
  await app.button("Compact").click();
  await page.getByText("Checkpoint").click();
  await app.runTurn("Three");
  await expect(page.getByRole("alert")).toBeVisible();
  await checkView(page, "checkpoint-and-failure");

  await page.getByLabel("Mode").selectOption("default");
  model.reply({ tool: "write", input: { path: "notes.txt", content: "tea\n" } });
  await app.sendPrompt("Four");
  await app.clickLink("Requests");
  await expect(page.getByText("asks for permission")).toBeVisible();
  await checkView(page, "approval-banner", app.region("Changes"));
});

test("a chosen theme overrides the system theme, and survives a reload", async ({ app, page }) => {
  await app.button("Theme: system").click();
  await app.button("Theme: light").press("Enter");
  await page.reload();
  await expect(app.button("Theme: dark")).toBeVisible();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
});
