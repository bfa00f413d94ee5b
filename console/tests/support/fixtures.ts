import { basename, join } from "node:path";
import { test as base, expect } from "@playwright/test";
import { ConsoleApp } from "./app";
import { MockModel } from "./model";
import { TestServer } from "./server";

export { expect };

const BUNDLE_DIR = join(import.meta.dirname, "../../../src/server/console");

export const test = base.extend<{ model: MockModel; server: TestServer; app: ConsoleApp }>({
  // biome-ignore lint/correctness/noEmptyPattern: Playwright finds dependencies in the pattern
  model: async ({}, use) => {
    const model = new MockModel();
    await use(model);
    model.stop();
  },

  server: async ({ model }, use) => {
    const server = new TestServer(await model.start());
    await server.start();
    await use(server);
    await server.cleanUp();
  },

  /** A signed-in console. The test fails on a page error, CSP violation or cross-origin request. */
  app: async ({ page, server }, use) => {
    const problems: string[] = [];
    const checkHost = (url: string) => {
      if (new URL(url).host !== new URL(server.url).host) problems.push(url);
    };
    page.on("request", (request) => checkHost(request.url()));
    page.on("websocket", (socket) => checkHost(socket.url()));
    page.on("pageerror", (error) => problems.push(String(error)));
    await page.exposeFunction("onViolation", (directive: string) => problems.push(directive));
    await page.addInitScript(
      `addEventListener("securitypolicyviolation", (event) => onViolation(event.violatedDirective))`,
    );
    if (process.env.ONBOOK_TEST_FRESH_BUNDLE) {
      await page.route(/\/console\/app\.(js|css)$/, (route) =>
        route.fulfill({ path: join(BUNDLE_DIR, basename(route.request().url())) }),
      );
    }
    await page.goto(server.signInLink);
    await expect(page.getByRole("heading", { name: "No sessions yet" })).toBeVisible();
    await use(new ConsoleApp(page));
    expect(problems).toEqual([]);
  },
});
