import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("the link signs in, leaves the address, and holds until signing out", async ({
  app,
  page,
  server,
  model,
}) => {
  expect(page.url()).toBe(`${server.url}/`);
  model.reply("Hello.");
  await (await connectClient(server)).session("Plan the migration");
  await page.reload();
  await expect(page.getByRole("link", { name: "Plan the migration" })).toBeVisible();

  await app.button("Sign out").click();
  await page.reload();
  await expect(app.button("Sign in")).toBeVisible();
});

test("a token that is malformed, wrong or revoked says so", async ({ app, page, server }) => {
  const signIn = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await app.button("Sign in").click();
  };
  await app.button("Sign out").click();
  await signIn("two words");
  await expect(page.getByRole("alert")).toContainText("That is not a token");
  await signIn("wrong");
  await expect(page.getByRole("alert")).toContainText("The server refused this token");

  await signIn(` ${server.runCommand("token", "create", "--role", "user", "--user", "ada")} `);
  await expect(page.getByText("ada · user")).toBeVisible();
  const tokenLines = server.runCommand("token", "list").split("\n");
  server.runCommand(
    "token",
    "revoke",
    tokenLines.find((line) => line.includes("ada"))?.split(/\s/)[0] ?? "",
  );
  await expect(page.getByRole("alert")).toContainText("revoked");
});

test("a user sees its own sessions, and why the rest is closed", async ({
  app,
  page,
  server,
  model,
}) => {
  model.reply("Secret.").reply("Hello, Ada.");
  const adminSessionId = await (await connectClient(server)).session("The admin's");
  const token = server.runCommand("token", "create", "--role", "user", "--user", "ada");
  await page.goto(`${server.url}/#token=${token}`);
  await expect(page.getByText("ada · user")).toBeVisible();
  await app.newSession();
  await app.runTurn("Mine");
  for (const view of ["Requests", "Plugins", "Overview"]) {
    await app.clickLink(view);
    await expect(page.getByRole("heading", { name: "This needs an admin token" })).toBeVisible();
    await expect(app.button("Install")).toHaveCount(0);
  }
  await app.clickLink("Sessions");
  await expect(page.getByRole("table").getByRole("link")).toHaveText(["Mine"]);
  await page.goto(`${server.url}/#/sessions/${adminSessionId}`);
  await expect(page.getByRole("alert")).toContainText(adminSessionId);
  await expect(app.rows).toHaveCount(0);
});
