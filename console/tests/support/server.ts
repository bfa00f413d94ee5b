import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";

const PROGRAM =
  process.env.ONBOOK_TEST_PROGRAM ?? join(import.meta.dirname, "../../../target/debug/onbook");

/** An `onbook serve` process with a temporary home and project directory. */
export class TestServer {
  url = "";
  /** A link that signs in as an admin. */
  signInLink = "";
  readonly root = realpathSync(mkdtempSync(join(tmpdir(), "onbook-")));
  readonly projectDir = join(this.root, "shop");
  #child?: ChildProcess;
  #secondChild?: ChildProcess;
  #env: Record<string, string>;

  constructor(modelUrl: string) {
    mkdirSync(this.projectDir);
    this.#env = {
      HOME: this.root,
      ONBOOK_HOME: join(this.root, "home"),
      ONBOOK_MODEL: "openai/mock",
      ONBOOK_BASE_URL: modelUrl,
    };
  }

  /** Starts the server. A restart reuses the same port. */
  async start() {
    const address = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const child = spawn(PROGRAM, ["serve", "--listen", address], {
      cwd: this.projectDir,
      env: this.#env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.#child = child;
    for await (const line of createInterface(child.stdout)) {
      this.url ||= line.replace("listening on ", "");
      this.signInLink ||= `${this.url}/#token=${this.runCommand("token", "create", "--role", "admin")}`;
      return;
    }
    throw new Error(`${PROGRAM} did not start`);
  }

  kill() {
    return kill(this.#child);
  }

  async cleanUp() {
    await Promise.all([this.kill(), kill(this.#secondChild)]);
    rmSync(this.root, { recursive: true });
  }

  /** Starts a second server that shares this server's home, and therefore its store. */
  async startSecondServer() {
    const child = spawn(PROGRAM, ["serve", "--listen", "127.0.0.1:0"], {
      env: this.#env,
      stdio: ["ignore", "pipe", "ignore"],
    });
    this.#secondChild = child;
    const [line] = await once(createInterface(child.stdout), "line");
    const url = String(line).replace("listening on ", "");
    return {
      url,
      signInLink: this.signInLink,
      projectDir: this.projectDir,
      kill: () => kill(child),
    };
  }

  /** Runs an `onbook` command with the same home. Returns its standard output. */
  runCommand(...args: string[]): string {
    return execFileSync(PROGRAM, args, { env: this.#env, encoding: "utf8", stdio: "pipe" }).trim();
  }

  writeFile(path: string, text: string) {
    const file = join(this.projectDir, path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
  }

  readFile(path: string): string {
    return readFileSync(join(this.projectDir, path), "utf8");
  }

  /** Writes a plugin's manifest, and returns the plugin's directory. */
  writePlugin(folder: string, manifest: object): string {
    this.writeFile(
      `plugins/${folder}/kimi.plugin.json`,
      JSON.stringify({ name: folder, ...manifest }),
    );
    return join(this.projectDir, "plugins", folder);
  }
}

async function kill(child?: ChildProcess) {
  if (child?.kill("SIGKILL")) await once(child, "exit");
}
