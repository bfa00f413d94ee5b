// Checks what Onbook sends against the published schemas.
//
// ACP's top-level unions accept almost anything as an extension. Each frame is therefore checked
// against the definition of its own method, and a frame with no definition is an error.

import assert from "node:assert/strict";
import acp from "@agentclientprotocol/sdk/schema/schema.json" with { type: "json" };
import { Ajv2020 } from "ajv/dist/2020.js";
import onbook from "../../../docs/onbook.schema.json" with { type: "json" };

/** One message, as it was on the wire. */
export type RecordedFrame = { from: "client" | "onbook"; text: string };

const numberRange = (min: number, max: number) =>
  ({ type: "number", validate: (n: number) => min <= n && n <= max }) as const;

const ajv = new Ajv2020({
  strict: false,
  formats: {
    double: true,
    int32: numberRange(-(2 ** 31), 2 ** 31 - 1),
    int64: numberRange(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER),
    uint16: numberRange(0, 2 ** 16 - 1),
    uint32: numberRange(0, 2 ** 32 - 1),
    uint64: numberRange(0, Number.MAX_SAFE_INTEGER),
    uint: numberRange(0, Number.MAX_SAFE_INTEGER),
    uri: URL.canParse,
  },
});
ajv.addSchema(acp, "acp").addSchema(onbook, "onbook");
ajv.addSchema(
  {
    type: "object",
    required: ["outcome"],
    properties: { outcome: { enum: ["injected", "startedNewTurn"] } },
  },
  "steering",
);

/** The schema of each kind of frame that an agent may send, such as `Response session/new`. */
const schemasByKind = new Map([["Response _session/steering", "steering"]]);
for (const [name, definition] of Object.entries(acp.$defs)) {
  if (!("x-method" in definition)) continue;
  const kind = name.match(/(Request|Response|Notification)$/)?.[0];
  // `x-side` names the side that handles the method. An agent sends the responses of its own
  // methods, and the requests and notifications of the client's methods.
  const handledByAgent = definition["x-side"] === "agent";
  const sentByAgent = kind === "Response" ? handledByAgent : !handledByAgent;
  if (sentByAgent) {
    schemasByKind.set(`${kind} ${definition["x-method"]}`, `acp#/$defs/${name}`);
  }
}
for (const [method, { result }] of Object.entries(onbook["x-methods"])) {
  schemasByKind.set(`Response ${method}`, `onbook${result.$ref}`);
}
for (const [method, { params }] of Object.entries(onbook["x-notifications"])) {
  schemasByKind.set(`Notification ${method}`, `onbook${params.$ref}`);
}

/** The methods that Onbook's schema describes. */
export const onbookMethods = Object.keys(onbook["x-methods"]);

function assertMatchesSchema(schema: string, value: unknown, text: string) {
  assert.ok(ajv.validate(schema, value), `${schema}: ${ajv.errorsText()}\n${text}`);
}

/** Validates the frames that Onbook sent on one connection. Returns the kind of each, or throws. */
export function validateFrames(frames: RecordedFrame[]): string[] {
  const openRequests = new Map<unknown, string>();
  return frames.flatMap(({ from, text }) => {
    const frame = JSON.parse(text);
    if (from === "client") {
      if ("method" in frame && "id" in frame) openRequests.set(frame.id, frame.method);
      return [];
    }

    assertMatchesSchema("acp#/anyOf/0", frame, text);
    const members = ["method", "result", "error"].filter((member) => member in frame);
    assert.equal(members.length, 1, `expected exactly one of method, result and error\n${text}`);
    if ("method" in frame) {
      const kind = `${"id" in frame ? "Request" : "Notification"} ${frame.method}`;
      assertMatchesSchema(schemaForKind(kind), frame.params, text);
      return frame.params.update?.sessionUpdate ?? kind;
    }

    const method = openRequests.get(frame.id);
    const isParseError = "error" in frame && frame.id === null;
    const wasOpen = openRequests.delete(frame.id);
    assert.ok(wasOpen || isParseError, `the response matches no open request\n${text}`);
    if ("error" in frame) {
      assertMatchesSchema("acp#/$defs/Error", frame.error, text);
      assertMatchesSchema("onbook#/$defs/ErrorCode", frame.error.data?.code, text);
      return `Error ${frame.error.code}`;
    }
    assertMatchesSchema(schemaForKind(`Response ${method}`), frame.result, text);
    return `Response ${method}`;
  });
}

function schemaForKind(kind: string): string {
  return schemasByKind.get(kind) ?? assert.fail(`no schema defines ${kind}`);
}
