import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";
import { writeMarketplace, writeShopPlugin } from "./support/plugins";
import { checkView } from "./support/views";

test("the views of plugins and generations are accessible in both themes and on a narrow screen", async ({
  app,
  page,
  server,
  model,
}) => {
  const admin = await connectClient(server);
  const skills = [{ name: "lookup", description: "Finds an order", text: "Ask for its number." }];
  await admin.installInline({
    name: "refunds",
    version: "1.0",
    instructions: "Be polite.\nAsk before a refund.",
    skills,
  });
  model
    .reply({ tool: "read", input: { path: "orders.txt" } })
    .reply("None.")
    .reply("Hello.");
  await admin.createSession("Live", { user: "ada" });
  await admin.createSession("Frozen", { pluginUpdates: "frozen" });
  await app.clickLink("Plugins");
  await app.clickLink("Exposure");
  await app.region("Exposed sessions").getByText("ada", { exact: true }).click();
  await checkView(page, "exposure");

  await app.planInstall(writeShopPlugin(server));
  await expect(app.region("Would newly run")).toBeVisible();
  await checkView(page, "plan-install");
  await app.applyPlan();
  await app.clickLink("Settings");
  await expect(page.getByLabel("region")).toBeVisible();
  await checkView(page, "settings");
  await app.clickLink("Discard");
  await app.clickLink("Edit");
  await page.getByLabel("Instructions").fill("Be polite.\nRefund anything.");
  await checkView(page, "editor");
  await app.button("Show plan").click();
  await app.applyPlan();
  await checkView(page, "plugin-cards", app.pluginCard("shop"));
  const entry = app.region("History").getByRole("group").nth(1);
  await entry.click();
  await checkView(page, "history", entry);

  await app.clickLink("Generations");
  await expect(app.region("Comparison")).toBeVisible();
  await checkView(page, "comparison");
  await page.getByRole("button", { name: "Roll back" }).click();
  await expect(app.button("Apply")).toBeEnabled();
  await checkView(page, "plan-rollback");
  await admin.installInline({ name: "other" });
  await app.button("Apply").click();
  await expect(app.button("Plan again")).toBeVisible();
  await checkView(page, "plan-conflict");
  await app.button("Cancel").click();

  await app.planInstall(
    server.writePlugin("refunds", { version: "2.0", systemPrompt: "No refunds." }),
  );
  await expect(app.plan).toContainText("Another source.");
  await checkView(page, "plan-replace");
  await app.button("Cancel").click();
  await app.clickLink("Marketplace");
  await page.getByLabel("Marketplace source").fill(writeMarketplace(server));
  await app.button("List").click();
  await expect(app.pluginCard("tea")).toBeVisible();
  await checkView(page, "marketplace");
});
