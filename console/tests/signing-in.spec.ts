import { connectClient } from "./support/client";
import { expect, test } from "./support/fixtures";

test("a sign-in link's token is removed from the URL and stored until sign-out", async ({
  app,
  page,
  server,
  model,
}) => {
  expect(page.url()).toBe(`${server.url}/`);
  model.reply("Hello.");
  const other = await connectClient(server);
  await other.createSession("Plan the migration");
  await page.reload();
  await expect(page.getByRole("link", { name: "Plan the migration" })).toBeVisible();

  await app.button("Sign out").click();
  await page.reload();
  await expect(app.button("Sign in")).toBeVisible();
});

test("a malformed, wrong or revoked token shows an error", async ({ app, page, server }) => {
  const signIn = async (token: string) => {
    await page.getByLabel("Token").fill(token);
    await app.button("Sign in").click();
  };
  await app.button("Sign out").click();
  await signIn("two words");
  await expect(page.getByRole("alert")).toContainText("That is not a token");
  await signIn("wrong");
  await expect(page.getByRole("alert")).toContainText("The server rejected this token");

  const token = server.runCommand("token", "create", "--role", "user", "--user", "ada");
  await signIn(` ${token} `);
  await expect(page.getByText("ada · user")).toBeVisible();
  const tokenLines = server.runCommand("token", "list").split("\n");
  const tokenLine = tokenLines.find((line) => line.includes("ada"));
  const tokenId = tokenLine?.split(/\s/)[0] ?? "";
  server.runCommand("token", "revoke", tokenId);
  await expect(page.getByRole("alert")).toContainText("revoked");
});

test("a user sees only their own sessions, and admin views explain why they are locked", async ({
  app,
  page,
  server,
  model,
}) => {
  model.reply("Secret.").reply("Hello, Ada.");
  const admin = await connectClient(server);
  const adminSessionId = await admin.createSession("The admin's");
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
