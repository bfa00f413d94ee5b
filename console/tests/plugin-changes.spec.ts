import { execFileSync } from "node:child_process";
import type { ConsoleApp } from "./support/app";
import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";
import { writeMarketplace, writeShopPlugin, zipManifest } from "./support/plugins";

async function upload(app: ConsoleApp, name: string, buffer: Buffer) {
  const chooser = app.page.waitForEvent("filechooser");
  await app.button("Upload zip").press("Enter");
  await (await chooser).setFiles({ name, mimeType: "application/zip", buffer });
}

test("a new plugin is written by keyboard, planned, and then reaches a live session", async ({
  app,
  page,
  server,
  model,
}) => {
  const admin = await connectClient(server);
  model.reply("One.").reply("Two.").reply("Three.").reply("Four.");
  const live = await admin.createSession("Live");
  await admin.createSession("Append", { pluginUpdates: "append" });
  const frozen = await admin.createSession("Frozen", { pluginUpdates: "frozen" });
  const before = await admin.listPlugins();
  const typeFields = async (...texts: string[]) => {
    for (const text of texts) {
      await page.keyboard.type(text);
      await page.keyboard.press("Tab");
    }
  };
  await app.clickLink("Plugins");
  await page.getByRole("link", { name: "New plugin" }).press("Enter");
  await page.getByLabel("Name").focus();
  await typeFields("refunds", "1.0", "Refund within 30 days.");
  await page.keyboard.press("Enter");
  await typeFields("lookup", "Finds an order", "Ask for its number.", "", "");
  await page.keyboard.press("Enter");
  await typeFields("refund", "Refunds an order", "Refund it.", "", "", "");
  await page.keyboard.press("Enter");

  await expect(app.plan).toContainText("added refunds 1.0 from inline text");
  await expect(app.plan).toContainText(
    /Live sessions3Reminded1Exempt1Failing0Cached tokens lostabout \d/,
  );
  const diff = app.plan.getByRole("figure").filter({ hasText: "System prompt of 1 live session" });
  await expect(diff.locator("ins", { hasText: "Refund within 30 days." })).toBeVisible();
  await expect(app.plan.getByLabel("Instruction budget")).toContainText("refunds");
  await app.plan.getByText("1 exempt session").click();
  await expect(app.plan).toContainText(`${frozen} is frozen`);

  await page.keyboard.press("Escape");
  await expect(app.button("Show plan")).toBeFocused();
  await page.keyboard.press("Enter");
  await expect(app.button("Apply")).toBeEnabled();
  await expect(app.region("Plan")).toBeFocused();
  await page.keyboard.press("Enter");
  expect(await admin.listPlugins()).toEqual(before);
  await app.button("Apply").press("Enter");
  await expect(app.region("Report")).toBeFocused();
  expect((await admin.showPlugin("refunds")).plugin).toEqual({
    name: "refunds",
    version: "1.0",
    instructions: "Refund within 30 days.",
    skills: [{ name: "lookup", description: "Finds an order", text: "Ask for its number." }],
    commands: [{ name: "refund", description: "Refunds an order", text: "Refund it." }],
    agents: [],
  });
  await admin.prompt(live, "Again");
  expect(model.requestBodies.at(-1)).toContain("Refund within 30 days.");

  await app.clickLink("New plugin");
  await expect(page.getByLabel("Name")).toHaveValue("");
  await page.getByLabel("Name").fill("refunds");
  await app.button("Show plan").click();
  await expect(app.plan.getByRole("alert")).toContainText("already installed");
});

test("an edit keeps the plugin's agents, and its draft survives navigation", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  const agent = {
    name: "clerk",
    description: "Files things",
    text: "You are a clerk.",
    tools: ["read"],
    disallowedTools: ["bash"],
    settings: { temperature: 0.25 },
  };
  const skills = ["first", "second"].map((name) => ({ name, description: name, text: name }));
  await admin.installInline({ name: "desk", instructions: "Be brief.", skills, agents: [agent] });
  const { plugin: original } = await admin.showPlugin("desk");
  expect(original?.agents).toMatchObject([agent]);

  await app.clickLink("Plugins");
  await expect(app.pluginCard("desk").getByRole("button")).toHaveText(["Disable", "Remove"]);
  await app.clickLink("Edit");
  await page.getByLabel("Instructions").fill("Be thorough.");
  await page.getByRole("group", { name: "Skill 1" }).getByRole("button").click();
  await app.clickLink("Sessions");
  await page.goBack();
  await app.button("Show plan").click();
  await expect(app.plan.locator("del", { hasText: "Be brief." })).toBeVisible();
  await expect(app.plan.getByRole("alert")).toHaveCount(0);
  await app.applyPlan();
  expect((await admin.showPlugin("desk")).plugin).toEqual({
    ...original,
    instructions: "Be thorough.",
    skills: skills.slice(1),
  });
});

test("an upload says which source it replaces, and a bad upload says what is wrong", async ({
  app,
  server,
}) => {
  const admin = await connectClient(server);
  const folder = server.writePlugin("tone", { version: "1.0.0", systemPrompt: "Be warm." });
  await app.installPlugin(folder);
  await upload(app, "broken.zip", Buffer.from("not a zip file"));
  await expect(app.plan.getByRole("alert")).toContainText("No plan could be made.");
  await app.button("Cancel").click();

  await upload(
    app,
    "tone.zip",
    zipManifest({ name: "tone", version: "2.0.0", systemPrompt: "Be dry." }),
  );
  await expect(app.plan).toContainText("changed tone 1.0.0 → 2.0.0 from uploaded tone.zip");
  await expect(app.plan).toContainText(`This replaces the plugin from ${folder}.`);
  await app.applyPlan();
  await expect(app.pluginCard("tone")).toContainText("Sourceuploaded tone.zip");
  await expect(app.button("Update")).toHaveCount(0);
  expect((await admin.showPlugin("tone")).text).toContain("Be dry.");

  await upload(app, "large.zip", Buffer.alloc(25 * 1024 ** 2));
  await expect(app.plan.getByRole("alert")).toContainText("message_bytes");
});

test("a plugin is picked from a marketplace, and updated to a new commit", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  const folder = writeMarketplace(server);
  const git = (...args: string[]) =>
    execFileSync("git", ["-c", "user.name=Test", "-c", "user.email=test@example.com", ...args], {
      cwd: folder,
      encoding: "utf8",
      stdio: "pipe",
    }).trim();
  const commit = () => {
    git("add", ".");
    git("commit", "--message", "Change tea");
    return git("rev-parse", "HEAD");
  };
  git("init", "--initial-branch", "main");
  const first = commit();
  await app.clickLink("Plugins");
  await app.clickLink("Marketplace");
  await page.getByLabel("Marketplace source").fill(`file://${folder}#main`);
  await app.button("List").click();
  await expect(app.pluginCard("tea")).toContainText("Knows <b>tea</b>.");
  await expect(app.pluginCard("gone")).toContainText("Cannot be installed");
  await app.button("Install").click();
  await app.applyPlan();
  await expect(app.pluginCard("tea")).toContainText(`Listed asteaCommit${first.slice(0, 12)}`);

  await app.button("Update").click();
  await expect(app.plan).toContainText("No plugin, file or live session's prompt would change");
  await expect(app.button("Apply")).toBeDisabled();
  await app.button("Cancel").click();
  server.writeFile("market/tea/.claude-plugin/plugin.json", '{"name": "tea", "version": "1.1.0"}');
  const second = commit();
  await app.button("Update").click();
  await expect(app.plan).toContainText("1.0.0 → 1.1.0");
  await app.applyPlan();
  expect((await admin.listPlugins()).plugins).toMatchObject([{ version: "1.1.0", commit: second }]);
  const entries = app.region("History").getByRole("group");
  await expect(entries).toHaveCount(2);
  await entries.first().click();
  await expect(entries.first()).toContainText(
    `changed tea 1.0.0 → 1.1.0 from ${folder}#main at ${second.slice(0, 12)}`,
  );
});

test("a plan names what would run, and settings are changed and reset", async ({
  app,
  page,
  server,
}) => {
  const admin = await connectClient(server);
  const values = async () => {
    const { plugins } = await admin.listPlugins();
    return Object.fromEntries(plugins[0]?.settings.map(({ name, value }) => [name, value]) ?? []);
  };
  await app.planInstall(writeShopPlugin(server));
  await expect(app.region("Would newly run")).toContainText("echo checked");
  await expect(app.region("Tools")).toContainText(/gained mcp__.*orders/);
  await app.applyPlan();

  await app.clickLink("Settings");
  await expect(page.getByText("Only the host can set a secret")).toBeVisible();
  await expect(page.getByRole("textbox")).toHaveCount(2);
  await page.getByLabel("region").fill("us");
  await page.getByLabel("strict").selectOption("true");
  await page.getByLabel("limit").fill("many");
  await app.button("Show plan").click();
  await expect(app.plan.getByRole("alert")).toContainText("must be a number");
  await app.button("Cancel").click();
  await page.getByLabel("limit").fill("50");
  await app.button("Show plan").click();
  await expect(app.plan.getByLabel("Changed items")).toContainText('→ "us"');
  await app.applyPlan();
  expect(await values()).toEqual({ region: "us", limit: "50", strict: "true", key: null });

  await app.clickLink("Settings");
  await expect(page.getByLabel("region")).toHaveValue("us");
  await page.getByLabel("region").clear();
  await app.button("Show plan").click();
  await app.applyPlan();
  expect(await values()).toEqual({ region: null, limit: "50", strict: "true", key: null });
});
