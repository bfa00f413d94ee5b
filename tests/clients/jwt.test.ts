// JWTs that Node.js signs with each kind of key, as a sign-in service would.

import assert from "node:assert/strict";
import { generateKeyPairSync, type KeyObject, sign } from "node:crypto";
import { test } from "node:test";
import { TestEnvironment } from "./support/environment.ts";

const keys = {
  RS256: generateKeyPairSync("rsa", { modulusLength: 2048 }),
  ES256: generateKeyPairSync("ec", { namedCurve: "P-256" }),
  EdDSA: generateKeyPairSync("ed25519"),
};

function signToken(alg: string, key: KeyObject): string {
  const claims = { iss: "login", aud: "onbook", sub: alg, exp: Date.now() / 1000 + 600 };
  const encode = (part: object) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const signed = `${encode({ alg, kid: alg })}.${encode(claims)}`;
  const hash = alg === "EdDSA" ? null : "sha256";
  const signature = sign(hash, Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" });
  return `${signed}.${signature.toString("base64url")}`;
}

for (const allowed of [undefined, ["ES256"]]) {
  test(`a server accepts ${allowed ?? "every algorithm with a public key"}`, async (context) => {
    const environment = await TestEnvironment.create(context);
    const set = Object.entries(keys).map(([alg, { publicKey }]) => ({
      ...publicKey.export({ format: "jwk" }),
      alg,
      kid: alg,
      use: "sig",
    }));
    environment.writeFile("../home/keys.json", JSON.stringify({ keys: set }));
    const rules = "[server.jwt]\njwks_file = 'keys.json'\nissuer = 'login'\naudience = 'onbook'\n";
    const algorithms = allowed ? `algorithms = ${JSON.stringify(allowed)}` : "";
    environment.writeFile("../home/onbook.toml", rules + algorithms);
    const { address } = await environment.startOnbookServer();

    for (const [alg, { privateKey }] of Object.entries(keys)) {
      const headers = { authorization: `Bearer ${signToken(alg, privateKey)}` };
      const response = await fetch(`http://${address}/v1/sessions`, { method: "POST", headers });
      const { user } = await response.json();
      const isAllowed = allowed?.includes(alg) ?? true;
      assert.deepEqual([response.status, user], isAllowed ? [200, alg] : [401, undefined]);
    }
  });
}
