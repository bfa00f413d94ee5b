import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const candidates = (process.env.PATH ?? "")
  .split(delimiter)
  .map((folder) => join(folder, "chromium"));
const executablePath = process.env.ONBOOK_TEST_CHROMIUM ?? candidates.find(existsSync);
if (!executablePath) throw new Error("Install chromium, or set ONBOOK_TEST_CHROMIUM to its path.");

export default defineConfig({
  forbidOnly: true,
  workers: 1,
  reporter: "list",
  // The timeouts are long because their only purpose is to end a test that hangs.
  timeout: 300_000,
  expect: { timeout: 30_000 },
  projects: [
    { name: "tests", testDir: "tests" },
    { name: "measure", testDir: "measure" },
  ],
  use: {
    actionTimeout: 30_000,
    viewport: { width: 1280, height: 800 },
    launchOptions: { executablePath, args: ["--disable-gpu", "--disable-quic"] },
  },
});
