// The fixture for one test: temporary directories, a mock model server and child processes.

import assert from "node:assert/strict";
import {
  type ChildProcess,
  type ChildProcessWithoutNullStreams,
  execFile,
  spawn,
} from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { promisify } from "node:util";
import type { RecordedFrame } from "./frames.ts";
import { MockModel } from "./model.ts";

/** A program and its arguments. */
export type Command = [string, ...string[]];

export const repositoryPath = (...path: string[]) =>
  resolve(import.meta.dirname, "../../..", ...path);
export const builtProgram = (name: string) =>
  repositoryPath(process.env.CARGO_TARGET_DIR ?? "target", "debug", name);

export class TestEnvironment {
  readonly root = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), "onbook-")));
  readonly projectDir = join(this.root, "project");
  readonly homeDir = join(this.root, "home");
  readonly model = new MockModel();
  modelUrl = "";
  readonly #children: ChildProcess[] = [];
  readonly #options = {
    cwd: this.projectDir,
    env: { PATH: process.env.PATH, HOME: this.root, ONBOOK_HOME: this.homeDir },
  };
  #logCount = 0;

  static async create(test: TestContext): Promise<TestEnvironment> {
    const environment = new TestEnvironment();
    test.after(() => environment.#cleanUp());
    fs.mkdirSync(environment.projectDir);
    environment.modelUrl = await environment.model.listen();
    return environment;
  }

  /** Writes a file at a path relative to the project directory. Returns its absolute path. */
  writeFile(path: string, text: string): string {
    const file = join(this.projectDir, path);
    fs.mkdirSync(dirname(file), { recursive: true });
    fs.writeFileSync(file, text);
    return file;
  }

  readFile(path: string): string {
    return fs.readFileSync(join(this.projectDir, path), "utf8");
  }

  /** Returns an `onbook` command line that uses the mock model. */
  onbookCommand(...args: string[]): Command {
    return [builtProgram("onbook"), ...args, "--model", "openai/mock", "--base-url", this.modelUrl];
  }

  /** Returns a command that runs `onbook acp` under record.ts, and a reader for its frames. */
  recordedAgent(): { command: Command; frames: () => RecordedFrame[] } {
    const log = this.writeFile(`../frames-${this.#logCount++}.jsonl`, "");
    const recorder = join(import.meta.dirname, "record.ts");
    return {
      command: [process.execPath, recorder, log, ...this.onbookCommand("acp")],
      frames: () => parseJsonLines(fs.readFileSync(log, "utf8")),
    };
  }

  /** Runs a command that must succeed, and returns its output. */
  async run([program, ...args]: Command): Promise<string> {
    const running = promisify(execFile)(program, args, this.#options);
    this.#children.push(running.child);
    running.child.stdin?.end();
    const { stdout } = await running;
    return stdout;
  }

  spawn([program, ...args]: Command, variables = {}) {
    const env = { ...this.#options.env, ...variables };
    const child = spawn(program, args, { ...this.#options, env });
    this.#children.push(child);
    child.stderr.pipe(process.stderr, { end: false });
    return child;
  }

  /** Starts a server, and returns its host and port. */
  async startServer(command: Command): Promise<string> {
    return listeningAddress(this.spawn(command));
  }

  /** Starts `onbook serve`, and creates an admin token for it. */
  async startOnbookServer(): Promise<{ address: string; token: string }> {
    const output = await this.run(this.onbookCommand("token", "create", "--role", "admin"));
    const address = await this.startServer(this.onbookCommand("serve", "--listen", "0"));
    return { address, token: output.trim() };
  }

  async #cleanUp() {
    const exits: Promise<unknown>[] = [];
    for (const child of this.#children) {
      const wasRunning = child.kill("SIGKILL");
      if (wasRunning) exits.push(once(child, "exit"));
    }
    await Promise.all(exits);
    this.model.close();
    fs.rmSync(this.root, { recursive: true, maxRetries: 5 });
  }
}

/** Waits for a server's first line of output, and returns the host and port that it names. */
export async function listeningAddress(server: ChildProcessWithoutNullStreams): Promise<string> {
  for await (const line of createInterface(server.stdout)) {
    return line.replace("listening on http://", "");
  }
  assert.fail(`${server.spawnfile} did not start`);
}

export function parseJsonLines<T>(text: string): T[] {
  return text
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}
