// Plugins and marketplaces that several tests install.

import { join } from "node:path";
import { crc32 } from "node:zlib";
import type { TestServer } from "./server";

/** Writes a plugin that has settings, a hook and an MCP server. Returns its directory. */
export function writeShopPlugin(server: TestServer): string {
  const manifest = {
    name: "shop",
    version: "1.0.0",
    userConfig: {
      region: { type: "string", description: "Where orders ship from", default: "eu" },
      limit: { type: "number", description: "The largest refund" },
      strict: { type: "boolean", description: "Whether to refuse late returns", default: false },
      key: { type: "string", description: "The key of the shop's API", sensitive: true },
    },
    hooks: { Stop: [{ hooks: [{ type: "command", command: "echo checked" }] }] },
    mcpServers: { orders: { command: "true" } },
  };
  server.writeFile("plugins/shop/.claude-plugin/plugin.json", JSON.stringify(manifest));
  return join(server.projectDir, "plugins/shop");
}

/** Writes a marketplace that lists `tea`, and `gone`, which has no source. Returns its directory. */
export function writeMarketplace(server: TestServer): string {
  const plugins = [
    { name: "tea", version: "1.0.0", description: "Knows <b>tea</b>.", source: "./tea" },
    { name: "gone", description: "Has no source." },
  ];
  server.writeFile(
    "market/.claude-plugin/marketplace.json",
    JSON.stringify({ name: "market", plugins }),
  );
  server.writeFile("market/tea/.claude-plugin/plugin.json", '{"name": "tea", "version": "1.0.0"}');
  server.writeFile(
    "market/tea/skills/brew/SKILL.md",
    "---\nname: brew\ndescription: Brews tea\n---\nBoil water.\n",
  );
  return join(server.projectDir, "market");
}

/** Returns a zip file that holds only a manifest, uncompressed. */
export function zipManifest(manifest: object): Buffer {
  const name = Buffer.from("kimi.plugin.json");
  const data = Buffer.from(JSON.stringify(manifest));
  const zeros = (length: number) => Buffer.alloc(length);
  const number = (length: number, value: number) => {
    const bytes = zeros(length);
    bytes.writeUIntLE(value, 0, length);
    return bytes;
  };
  const signature = (kind: number) => Buffer.from([0x50, 0x4b, kind, kind + 1]);
  const size = number(4, data.length);
  const header = [
    number(2, 20),
    zeros(8),
    number(4, crc32(data)),
    size,
    size,
    number(4, name.length),
  ];
  const file = Buffer.concat([signature(3), ...header, name, data]);
  const directory = Buffer.concat([signature(1), number(2, 20), ...header, zeros(14), name]);
  const counts = [number(2, 1), number(2, 1)];
  const end = [
    signature(5),
    zeros(4),
    ...counts,
    number(4, directory.length),
    number(4, file.length),
    zeros(2),
  ];
  return Buffer.concat([file, directory, ...end]);
}
