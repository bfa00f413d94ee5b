// Prints how long the console takes on a large tenant. It asserts nothing about time.

import type { Page } from "@playwright/test";
import { connectClient } from "../tests/support/client";
import { expect, test } from "../tests/support/fixtures";

const SESSIONS = 10_000;
const TURNS = 1000;
const CHUNKS = 500;
const ANSWER = "Here is **one** way, with `code`:\n\n- first, do this\n- then, do that\n\nDone.";

/** Prints the time from `action` until `text` is rendered, and the page's CPU time within it. */
async function measure(page: Page, label: string, action: () => Promise<unknown>, text: string) {
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const start = performance.now();
  await action();
  await page.waitForFunction((text) => document.body.textContent?.includes(text), text);
  const elapsed = performance.now() - start;
  const { metrics } = await devtools.send("Performance.getMetrics");
  const busy = 1000 * (metrics.find(({ name }) => name === "TaskDuration")?.value ?? 0);
  console.log(`${label}: ${elapsed.toFixed(0)} ms, of which the page worked ${busy.toFixed(0)} ms`);
  await devtools.detach();
}

test("many sessions and a long conversation", async ({ app, page, server, model }) => {
  test.setTimeout(0);
  await app.clickLink("Plugins");
  model.defaultReply = [ANSWER];
  const other = await connectClient(server);
  let createdCount = 0;
  const createSessions = async () => {
    while (createdCount < SESSIONS - 1) {
      const title = `Session ${createdCount}.`;
      createdCount += 1;
      await other.createSession(title);
    }
  };
  await Promise.all(Array.from({ length: 32 }, createSessions));
  const longSession = await other.createSession("The long one");
  for (let turn = 2; turn <= TURNS; turn++) await other.prompt(longSession, `Turn ${turn}.`);
  const navigateTo = (hash: string) => () =>
    page.evaluate((hash) => location.assign(hash), `#/sessions${hash}`);

  await measure(page, "First page of sessions", navigateTo(""), "The long one");
  const search = () => page.getByRole("searchbox").fill("Session 7.");
  await measure(page, "Search", search, "Session 7.");
  await measure(page, "Opening the conversation", navigateTo(`/${longSession}`), `Turn ${TURNS}.`);
  const hiddenRows = (2 * TURNS - 60).toLocaleString("en");
  await expect(app.button(`Show earlier (${hiddenRows} more)`)).toBeVisible();

  const delay = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));
  await app.prompt.fill("Once more");
  const chunks = Array.from({ length: CHUNKS }, (_, index) => [delay(index * 5), `word${index} `]);
  model.reply(...chunks.flat());
  const send = () => app.prompt.press("Enter");
  await measure(page, `${CHUNKS} chunks, 5 ms apart`, send, `word${CHUNKS - 1}`);
  await app.waitForIdle();
  await measure(
    page,
    "Its last request",
    navigateTo(`/${longSession}/requests`),
    "sent to the provider",
  );
});
