import type { Locator } from "@playwright/test";
import { expect, test } from "./support/fixtures";

const MARKUP = `<img src="/x" onerror="alert(1)"><b>bold</b>`;
const INJECTED_ELEMENTS = "body :is(img, b, script)";

test("markup in a title, an answer and a tool result is shown as text", async ({
  app,
  page,
  server,
  model,
}) => {
  server.writeFile("page.html", MARKUP);
  model.reply({ tool: "read", input: { path: "page.html" } });
  model.reply(`Inline ${MARKUP}\n\n<script>alert(2)</script>`);
  await app.newSession();
  await app.runTurn(MARKUP);
  await app.rows.nth(1).getByText("done").click();
  await expect(app.rows).toContainText([MARKUP, MARKUP, `${MARKUP}<script>alert(2)</script>`]);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(MARKUP);
  await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
  for (const view of ["Requests", "Sessions"]) {
    await app.clickLink(view);
    const container = view === "Requests" ? app.region("Messages") : page.getByRole("table");
    await expect(container).toContainText(MARKUP);
    await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
  }
});

test("an answer loads no image, and links only to the web and to mail", async ({
  app,
  page,
  server,
  model,
}) => {
  const image = `${server.url}/cat.png`;
  model.reply(
    `![cat](${image}) [run](javascript:alert(1)) [data](data:text/html,x) [here](#token=x) <me@example.com>`,
  );
  await app.newSession();
  await app.runTurn("Links");
  await expect(app.rows.last()).toHaveText("[image: cat] run data here me@example.com");
  const links = app.rows.locator("a");
  const attributes = await links.evaluateAll((anchors: HTMLAnchorElement[]) =>
    anchors.map((a) => [a.href, a.rel]),
  );
  expect(attributes).toEqual([
    [image, "noopener noreferrer"],
    ["mailto:me@example.com", "noopener noreferrer"],
  ]);
  await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
});

test("markup in a plugin's name is rejected, and never rendered as HTML in any field", async ({
  app,
  page,
  server,
}) => {
  await app.planInstall(server.writePlugin("named", { name: "<b>bold</b>" }));
  await expect(page.getByRole("alert")).toContainText("<b>bold</b>");
  await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
  await app.button("Cancel").click();

  await app.installPlugin(
    server.writePlugin("marked", { version: MARKUP, systemPromptPath: "./<b>.md" }),
  );
  await expect(page.getByRole("article")).toContainText(MARKUP);
  await expect(page.getByRole("article").getByLabel("Diagnostics")).toContainText("<b>.md");
  await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
});

test("markup stays text in a plan, a comparison and an exposure", async ({
  app,
  page,
  server,
  model,
}) => {
  const expectText = async (container: Locator) => {
    await expect(container).toContainText(MARKUP);
    await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
  };
  await app.planInstall(
    server.writePlugin("marked", { version: MARKUP, systemPrompt: `${MARKUP}\u202e` }),
  );
  await expectText(app.plan.getByLabel("Changed items"));
  await expectText(app.plan.getByRole("figure"));
  await expect(app.plan.locator(".invisible-character")).toHaveAttribute("data-code", "U+202E");
  await app.applyPlan();
  await page.getByText("What the model is told").click();
  await expectText(app.pluginCard("marked").locator("pre"));
  await app.clickLink("Generations");
  await expectText(app.region("Comparison").getByRole("figure"));

  model.reply({ tool: "read", input: { path: "<b>bold</b>" } }).reply("Done.");
  await app.newSession();
  await app.runTurn("Read");
  await app.clickLink("Plugins");
  await app.clickLink("Exposure");
  await expect(app.region("Exposed sessions")).toContainText("<b>bold</b>");
  await expect(page.locator(INJECTED_ELEMENTS)).toHaveCount(0);
});

test("Markdown that would freeze the page is shown as plain text", async ({ app, model }) => {
  const sparseTable = `${"|a".repeat(3000)}\n${"|-".repeat(3000)}\n${"a\n".repeat(2000)}`;
  await app.newSession();
  for (const text of [sparseTable, `${">".repeat(1000)} deep`]) {
    model.reply(text);
    await app.runTurn("More");
    await expect.poll(() => app.rows.last().locator("pre").allTextContents()).toEqual([text]);
  }
  model.reply(`${"long ".repeat(30_000)}end`);
  await app.runTurn("More");
  await app.button("Show all 146.5 KiB").click();
  await expect(app.rows.last()).toContainText("long end");
});

test("characters that hide or reorder text are labelled", async ({ app, model }) => {
  model.reply({ tool: "write", input: { path: "a.txt", content: "safe \u202eevil\u{e0041}" } });
  await app.newSession();
  await app.sendPrompt("Write");
  const labels = app.region("Approval").locator("ins .invisible-character");
  await expect(labels.first()).toHaveAttribute("data-code", "U+202E");
  await expect(labels.last()).toHaveAttribute("data-code", "U+E0041");
});
