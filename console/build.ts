// Writes the bundle that the `onbook` crate embeds. With --check, only verifies that the committed
// bundle matches the source.

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const root = import.meta.dirname;
const bundleDir = join(root, "../src/server/console");
const read = (...path: string[]) => readFileSync(join(root, ...path));

const { outputFiles, metafile } = await build({
  absWorkingDir: root,
  entryPoints: [
    { in: "src/main.tsx", out: "app" },
    { in: "src/styles/index.css", out: "app" },
  ],
  outdir: bundleDir,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2023",
  loader: { ".woff2": "file" },
  assetNames: "inter",
  legalComments: "none",
  banner: { js: "/* Built from console/. Third-party licences: licences.txt */" },
  metafile: true,
  write: false,
});

/** Returns the licence texts of all bundled packages. */
function licences(): string {
  const packageDirs = new Set<string>();
  for (const path of Object.keys(metafile.inputs)) {
    const packageDir = path.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0];
    if (packageDir) packageDirs.add(packageDir);
  }
  return [...packageDirs].sort().map(licenceNotice).join("\n");
}

function licenceNotice(packageDir: string): string {
  const { name, version } = JSON.parse(read(packageDir, "package.json").toString());
  const file = readdirSync(join(root, packageDir)).find((file) => /^licen[cs]e/i.test(file));
  if (!file) throw new Error(`${name} has no licence file`);
  return `== ${name} ${version} ==\n\n${read(packageDir, file).toString().trim()}\n`;
}

const files = new Map<string, Uint8Array>([
  ...outputFiles.map((file) => [basename(file.path), file.contents] as const),
  ["index.html", read("src/index.html")],
  ["icon.svg", read("src/icon.svg")],
  ["licences.txt", Buffer.from(licences())],
]);

if (process.argv.includes("--check")) {
  const filesOnDisk = new Map(
    readdirSync(bundleDir).map((name) => [name, readFileSync(join(bundleDir, name))]),
  );
  const names = [...new Set([...files.keys(), ...filesOnDisk.keys()])];
  const stale = names.filter(
    (name) => !filesOnDisk.get(name)?.equals(files.get(name) ?? Buffer.of()),
  );
  if (stale.length > 0) {
    console.error(`The bundle is out of date: ${stale.join(", ")}. Run npm run build.`);
    process.exitCode = 1;
  }
} else {
  rmSync(bundleDir, { recursive: true, force: true });
  mkdirSync(bundleDir);
  for (const [name, contents] of files) writeFileSync(join(bundleDir, name), contents);
}
