// Drives the page in examples/chat with Chromium.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, before, type TestContext, test } from "node:test";
import { promisify } from "node:util";
import { type Browser, chromium, type Page } from "playwright-core";
import {
  CHAT_ID,
  ChatServer,
  TIME_ZONE,
  timeZoneReply,
  writeNoteReply,
} from "./support/chat-server.ts";
import { repositoryPath } from "./support/environment.ts";
import { PausedReply, textReply } from "./support/model.ts";

const buildDir = fs.mkdtempSync(join(tmpdir(), "onbook-chat-page-"));
const pageServer = createServer((request, response) => {
  const [file, type] =
    request.url === "/main.js" ? ["main.js", "text/javascript"] : ["index.html", "text/html"];
  response.writeHead(200, { "content-type": type }).end(fs.readFileSync(join(buildDir, file)));
});
let pageOrigin: string;
let browser: Browser | undefined;

before(async () => {
  const build = ["--run", "build", "--", `--outdir=${buildDir}`];
  await promisify(execFile)(process.execPath, build, { cwd: repositoryPath("examples/chat") });
  await once(pageServer.listen(0, "127.0.0.1"), "listening");
  pageOrigin = `http://127.0.0.1:${(pageServer.address() as AddressInfo).port}`;
  const args = ["--disable-gpu", "--disable-quic"];
  browser = await chromium.launch({ executablePath: findChromium(), args });
});

after(async () => {
  await browser?.close();
  pageServer.close().closeAllConnections();
  fs.rmSync(buildDir, { recursive: true });
});

function findChromium(): string {
  const candidates = (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, "chromium"));
  const path = process.env.ONBOOK_TEST_CHROMIUM ?? candidates.find(fs.existsSync);
  return path ?? assert.fail("Install chromium, or set ONBOOK_TEST_CHROMIUM to its path.");
}

async function openChat(t: TestContext): Promise<{ server: ChatServer; page: Page }> {
  assert.ok(browser);
  const server = await ChatServer.start(t, [pageOrigin]);
  await server.createSessionWithFolder();
  const page = await browser.newPage({ timezoneId: TIME_ZONE });
  t.after(() => page.close());
  page.setDefaultTimeout(60_000);
  const fragment = new URLSearchParams({ token: server.token, server: server.url, chat: CHAT_ID });
  await page.goto(`${pageOrigin}/#${fragment}`);
  return { server, page };
}

async function click(page: Page, name: string): Promise<void> {
  await page.getByRole("button", { name }).click();
}

async function send(page: Page, text: string): Promise<void> {
  await page.getByLabel("Message").fill(text);
  await click(page, "Send");
}

/** Waits for `lastText` and for the answer to end. Returns each text, tool name and result. */
async function finalTexts(page: Page, lastText: string): Promise<string[]> {
  await page.getByText(lastText).waitFor();
  await page.getByRole("button", { name: "Send", disabled: false }).waitFor();
  assert.deepEqual(await page.getByRole("alert").allTextContents(), []);
  return page.getByRole("article").locator("p, legend, output").allTextContents();
}

test("the page sends a message, shows reasoning and regenerates the answer", async (t) => {
  const { server, page } = await openChat(t);
  server.model.setReplies(textReply("Red.", "Any will do."), textReply("Blue."));

  await send(page, "Pick");
  assert.deepEqual(await finalTexts(page, "Red."), ["Pick", "Red."]);
  await page.getByText("Reasoning").click();
  assert.ok(await page.getByText("Any will do.").isVisible());
  assert.equal(page.url(), `${pageOrigin}/`);

  await click(page, "Regenerate");
  assert.deepEqual(await finalTexts(page, "Blue."), ["Pick", "Blue."]);
  assert.deepEqual(server.modelTranscript(), ["user: Pick"]);
});

test("the page approves a call, runs its own tool and shows both after a reload", async (t) => {
  const { server, page } = await openChat(t);
  server.model.setReplies(writeNoteReply, timeZoneReply, textReply("Both are done."));

  await send(page, "Go");
  await click(page, "Approve");

  const texts = await finalTexts(page, "Both are done.");
  const [writeResult, timeZone] = server.model.toolResults();
  assert.deepEqual(texts, [
    "Go",
    "write",
    writeResult,
    "get_time_zone",
    TIME_ZONE,
    "Both are done.",
  ]);
  assert.equal(timeZone, TIME_ZONE);
  assert.equal(fs.readFileSync(server.notePath, "utf8"), "Milk");

  await page.reload();
  assert.deepEqual(await finalTexts(page, "Both are done."), texts);
  assert.equal(server.model.requestCount, 3);
});

test("the page denies a call after a reload", async (t) => {
  const { server, page } = await openChat(t);
  server.model.setReplies(writeNoteReply, textReply("I will not."));
  await send(page, "Go");
  await page.getByRole("button", { name: "Deny" }).waitFor();

  await page.reload();
  await click(page, "Deny");

  assert.deepEqual(await finalTexts(page, "I will not."), ["Go", "write", "Denied", "I will not."]);
  assert.equal(fs.existsSync(server.notePath), false);
});

test("the page resumes an answer after a reload", async (t) => {
  const { server, page } = await openChat(t);
  const answer = new PausedReply("One, ");
  server.model.setReplies(answer.reply);
  await send(page, "Count");
  await page.getByText("One,").waitFor();

  await page.reload();
  await page.getByText("One,").waitFor();
  answer.finish("two.");

  assert.deepEqual(await finalTexts(page, "two."), ["Count", "One, two."]);
  assert.equal(server.model.requestCount, 1);
});

test("the page shows an answer that ends between loading the history and resuming", async (t) => {
  const { server, page } = await openChat(t);
  const answer = new PausedReply("One, ");
  server.model.setReplies(answer.reply);
  await send(page, "Count");
  await page.getByText("One,").waitFor();

  await page.route(`${server.url}/**/stream`, async (route) => {
    const stream = await server.fetch(`/v1/ui/ai-sdk/${CHAT_ID}/stream`);
    answer.finish("two.");
    await stream.text();
    await route.continue();
  });
  await page.reload();

  assert.deepEqual(await finalTexts(page, "two."), ["Count", "One, two."]);
});

test("the page's Stop button cancels the turn", async (t) => {
  const { server, page } = await openChat(t);
  const answer = new PausedReply("One, ");
  server.model.setReplies(answer.reply);
  await send(page, "Count");
  await page.getByText("One,").waitFor();

  const [response] = await Promise.all([page.waitForResponse("**/cancel"), click(page, "Stop")]);

  assert.equal(response.status(), 200);
  await answer.closed;
  assert.deepEqual(await server.turnStates(), ["cancelled"]);
  assert.deepEqual(await finalTexts(page, "One,"), ["Count", "One, "]);
});

test("a link to another server does not get the stored token", async (t) => {
  const { page } = await openChat(t);
  await page.getByRole("button", { name: "Send", disabled: false }).waitFor();

  await page.goto(`${pageOrigin}/#server=${pageOrigin}`);

  await page.getByText("Add #token=TOKEN").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.getItem("token")), null);
});
