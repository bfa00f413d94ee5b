import assert from "node:assert/strict";
import { test } from "node:test";
import { type RecordedFrame, validateFrames } from "./support/frames.ts";

const recordedFrame = (from: RecordedFrame["from"], frame: object): RecordedFrame => ({
  from,
  text: JSON.stringify({ jsonrpc: "2.0", ...frame }),
});
const fromOnbook = (frame: object) => [recordedFrame("onbook", frame)];
const requestAndResponse = (method: string, frame: object) => [
  recordedFrame("client", { id: 1, method }),
  recordedFrame("onbook", { id: 1, ...frame }),
];
const update = (update: object) =>
  fromOnbook({ method: "session/update", params: { sessionId: "s", update } });
const result = (method: string, result: unknown) => requestAndResponse(method, { result });
const error = (error: object) => requestAndResponse("session/new", { error });
const warning = (code: string) =>
  fromOnbook({ method: "_onbook/warning", params: { sessionId: "s", code, message: "m" } });
const readRequest = { method: "fs/read_text_file", params: { sessionId: "s", path: "/a" } };
const promptResult = result("session/prompt", { stopReason: "end_turn" });

type Case = [defect: string, good: RecordedFrame[], bad: RecordedFrame[], expectedError: RegExp];

// Each case pairs a valid exchange with one that differs only in the named defect.
const cases: Case[] = [
  [
    "an unknown value",
    promptResult,
    result("session/prompt", { stopReason: "done" }),
    /PromptResponse/,
  ],
  [
    "another method's result",
    promptResult,
    result("session/new", { stopReason: "end_turn" }),
    /NewSessionResponse.*sessionId/,
  ],
  [
    "a null result",
    result("session/close", {}),
    result("session/close", null),
    /CloseSessionResponse/,
  ],
  [
    "an update without a field",
    update({ sessionUpdate: "tool_call", toolCallId: "c", title: "t" }),
    update({ sessionUpdate: "tool_call", toolCallId: "c" }),
    /SessionNotification/,
  ],
  [
    "an optional field of the wrong type",
    update({ sessionUpdate: "tool_call_update", toolCallId: "c", content: [] }),
    update({ sessionUpdate: "tool_call_update", toolCallId: "c", content: "text" }),
    /SessionNotification/,
  ],
  [
    "a request without an id",
    fromOnbook({ id: 1, ...readRequest }),
    fromOnbook(readRequest),
    /no schema defines/,
  ],
  [
    "another version of JSON-RPC",
    fromOnbook({ id: 1, ...readRequest }),
    fromOnbook({ id: 1, ...readRequest, jsonrpc: "1.0" }),
    /jsonrpc/,
  ],
  ["an unknown warning", warning("lagged"), warning("late"), /Warned/],
  [
    "a wrong result for an Onbook method",
    result("_onbook/session/subscribe", { lastSeq: 1 }),
    result("_onbook/session/subscribe", { lastSeq: "1" }),
    /Subscribed/,
  ],
  [
    "an error without Onbook's code",
    error({ code: -32603, message: "m", data: { code: "busy" } }),
    error({ code: -32603, message: "m" }),
    /ErrorCode/,
  ],
  [
    "a second response",
    promptResult,
    [...promptResult, ...promptResult.slice(1)],
    /matches no open request/,
  ],
];

for (const [defect, good, bad, expectedError] of cases) {
  test(`frame validation rejects ${defect}`, () => {
    assert.equal(validateFrames(good).length, 1);
    assert.throws(() => validateFrames(bad), expectedError);
  });
}
