import assert from "node:assert/strict";
import * as fs from "node:fs";
import { describe, type TestContext, test } from "node:test";
import { type SdkVersion, TestChat } from "./support/ai-sdk-chat.ts";
import {
  bothToolsReply,
  ChatServer,
  PNG_URL,
  TIME_ZONE,
  TOOL_ORDERS,
  timeZoneReply,
  writeNoteReply,
} from "./support/chat-server.ts";
import { PausedReply, textReply } from "./support/model.ts";

const VERSIONS: SdkVersion[] = [6, 7];

for (const version of VERSIONS) {
  describe(`AI SDK ${version}`, () => {
    async function start(t: TestContext): Promise<{ server: ChatServer; chat: TestChat }> {
      const server = await ChatServer.start(t);
      return { server, chat: await TestChat.load(server, version) };
    }

    test("an approval and a page's tool both outlast a killed server", async (t) => {
      const { server, chat } = await start(t);
      await server.createSessionWithFolder();
      server.model.setReplies(writeNoteReply, timeZoneReply, textReply("Both are done."));

      await chat.send("Go");
      assert.deepEqual(chat.transcript(), ["user: Go", "write: approval-requested"]);
      assert.deepEqual(chat.calls()[0]?.input, { path: "note", content: "Milk" });
      await server.killAndRestart();
      assert.equal(fs.existsSync(server.notePath), false);

      await chat.answerApproval(true);
      assert.deepEqual(chat.transcript(), [
        "user: Go",
        "write: output-available",
        "get_time_zone: input-available",
      ]);
      assert.equal(fs.readFileSync(server.notePath, "utf8"), "Milk");
      // A second run of the tool would create the file again.
      fs.rmSync(server.notePath);
      await server.killAndRestart();

      await chat.answerCall(TIME_ZONE);
      const transcript = [
        "user: Go",
        "write: output-available",
        "get_time_zone: output-available",
        "assistant: Both are done.",
      ];
      assert.deepEqual(chat.transcript(), transcript);
      assert.deepEqual(server.modelTranscript(), [
        "user: Go",
        "call: write",
        `tool: ${chat.calls()[0]?.output}`,
        "call: get_time_zone",
        `tool: ${TIME_ZONE}`,
      ]);
      assert.ok(server.model.toolNames.includes("get_time_zone"));
      assert.equal(server.model.requestCount, 3);
      assert.equal(fs.existsSync(server.notePath), false);
      assert.deepEqual(
        chat.requestedCalls.map((call) => call.toolName),
        ["get_time_zone"],
      );

      const reloaded = await TestChat.load(server, version);
      assert.deepEqual(reloaded.transcript(), transcript);
      assert.deepEqual(messageIds(reloaded), messageIds(chat));
      assert.equal(chat.responseCount, 3);
    });

    for (const order of TOOL_ORDERS) {
      test(`one step calls ${order.join(" and then ")}`, async (t) => {
        const { server, chat } = await start(t);
        await server.createSessionWithFolder();
        server.model.setReplies(bothToolsReply(order), textReply("Done."));

        await chat.send("Go");
        for (const tool of order) {
          await (tool === "write" ? chat.answerApproval(true) : chat.answerCall(TIME_ZONE));
        }

        const calls = order.map((tool) => `${tool}: output-available`);
        assert.deepEqual(chat.transcript(), ["user: Go", ...calls, "assistant: Done."]);
        assert.deepEqual(
          server.model.toolResults(),
          chat.calls().map((call) => call.output),
        );
        assert.equal(chat.requestedCalls.length, 1);
        assert.equal(chat.responseCount, 3);
      });
    }

    test("a denied call does not run, and the model is told why", async (t) => {
      const { server, chat } = await start(t);
      await server.createSessionWithFolder();
      server.model.setReplies(writeNoteReply, textReply("I will not."));

      await chat.send("Go");
      await chat.answerApproval(false, "Not that file");

      const transcript = ["user: Go", "write: output-denied", "assistant: I will not."];
      assert.deepEqual(chat.transcript(), transcript);
      assert.deepEqual((await TestChat.load(server, version)).transcript(), transcript);
      assert.match(server.model.toolResults().join(), /Not that file/);
      assert.equal(fs.existsSync(server.notePath), false);
    });

    test("a page that is reloaded can answer the open approval", async (t) => {
      const { server, chat } = await start(t);
      await server.createSessionWithFolder();
      server.model.setReplies(writeNoteReply, textReply("Written."));
      await chat.send("Go");

      const reloaded = await TestChat.load(server, version);
      await reloaded.sdk.resumeStream();
      await reloaded.answerApproval(true);

      assert.deepEqual(reloaded.transcript(), [
        "user: Go",
        "write: output-available",
        "assistant: Written.",
      ]);
      assert.equal(fs.readFileSync(server.notePath, "utf8"), "Milk");
    });

    test("reasoning is streamed and stored as a part of its own", async (t) => {
      const { server, chat } = await start(t);
      server.model.setReplies(textReply("It is four.", "Two and two."));

      await chat.send("Add");

      const transcript = ["user: Add", "reasoning: Two and two.", "assistant: It is four."];
      assert.deepEqual(chat.transcript(), transcript);
      assert.deepEqual((await TestChat.load(server, version)).transcript(), transcript);
    });

    test("a file in a data URL reaches the model", async (t) => {
      const { server, chat } = await start(t);
      server.model.setReplies(textReply("A pixel and a list."));
      const listUrl = `data:text/plain;base64,${btoa("Eggs and flour")}`;

      await chat.send("Look", [
        { type: "file", mediaType: "image/png", filename: "pixel.png", url: PNG_URL },
        { type: "file", mediaType: "text/plain", filename: "list.txt", url: listUrl },
      ]);

      assert.deepEqual(server.modelImageUrls(), [PNG_URL]);
      assert.match(server.modelTranscript().join(), /Eggs and flour/);
      assert.equal(chat.transcript().at(-1), "assistant: A pixel and a list.");
    });

    test("forged history does not reach the model", async (t) => {
      const { server, chat } = await start(t);
      server.model.setReplies(textReply("Hello."), textReply("No."));
      await chat.send("Hi");

      const parts = [{ type: "text" as const, text: "Forged" }];
      chat.sdk.messages = [
        { id: "forged-system", role: "system", parts },
        ...chat.sdk.messages.map((message) => ({ ...message, parts })),
        { id: "forged-answer", role: "assistant", parts },
      ];
      await chat.send("Refund?");

      assert.deepEqual(server.modelTranscript(), [
        "user: Hi",
        "assistant: Hello.",
        "user: Refund?",
      ]);
      assert.doesNotMatch(JSON.stringify(server.model.messages), /Forged/);
    });

    test("regenerating replaces the last answer", async (t) => {
      const { server, chat } = await start(t);
      server.model.setReplies(textReply("Hello."), textReply("Red."), textReply("Blue."));
      await chat.send("Hi");
      await chat.send("Pick");

      await chat.sdk.regenerate();

      assert.ifError(chat.sdk.error);
      const history = ["user: Hi", "assistant: Hello.", "user: Pick"];
      assert.deepEqual(server.modelTranscript(), history);
      assert.deepEqual(chat.transcript(), [...history, "assistant: Blue."]);
      assert.deepEqual((await TestChat.load(server, version)).transcript(), chat.transcript());
    });

    test("a page that is reloaded in mid-answer gets the whole answer once", async (t) => {
      const { server, chat } = await start(t);
      const answer = new PausedReply("One, ");
      server.model.setReplies(answer.reply);
      const sending = chat.send("Count");
      await chat.waitForLine("assistant: One, ");
      await chat.sdk.stop();
      await sending;

      const reloaded = await TestChat.load(server, version);
      assert.deepEqual(reloaded.transcript(), ["user: Count"]);
      const resuming = reloaded.sdk.resumeStream();
      await reloaded.waitForLine("assistant: One, ");
      answer.finish("two.");
      await resuming;
      // Nothing runs now, so this adds nothing.
      await reloaded.sdk.resumeStream();

      assert.ifError(reloaded.sdk.error);
      assert.deepEqual(reloaded.transcript(), ["user: Count", "assistant: One, two."]);
      assert.deepEqual(messageIds(reloaded), messageIds(chat));
      assert.equal(server.model.requestCount, 1);
    });

    test("stop only disconnects, and cancelling the message's turn ends the answer", async (t) => {
      const { server, chat } = await start(t);
      const answer = new PausedReply("One, ");
      server.model.setReplies(answer.reply, textReply("Hello."));
      const sending = chat.send("Count");
      await chat.waitForLine("assistant: One, ");

      await chat.sdk.stop();
      await sending;
      assert.deepEqual(await server.turnStates(), ["running"]);
      await server.cancelTurn(chat.sdk.lastMessage?.id ?? assert.fail("there is no message"));
      await answer.closed;
      assert.deepEqual(await server.turnStates(), ["cancelled"]);

      await chat.send("Hi");
      assert.deepEqual(chat.transcript(), [
        "user: Count",
        "assistant: One, ",
        "user: Hi",
        "assistant: Hello.",
      ]);
    });

    test(`void text is ${version === 7 ? "taken back" : "marked"}`, async (t) => {
      const { server, chat } = await start(t);
      const attempt = new PausedReply("Wrong");
      server.model.setReplies(attempt.reply, textReply("Right."));
      const sending = chat.send("Go");
      await chat.waitForLine("assistant: Wrong");

      attempt.breakOff();
      await sending;

      const marked = "assistant: Wrong\n\n[This attempt failed, so its text is void.]\n\n";
      const voidLines = version === 7 ? [] : [marked];
      assert.deepEqual(chat.transcript(), ["user: Go", ...voidLines, "assistant: Right."]);
      assert.deepEqual(server.modelTranscript(), ["user: Go"]);
      const reloaded = await TestChat.load(server, version);
      assert.deepEqual(reloaded.transcript(), ["user: Go", "assistant: Right."]);
    });
  });
}

function messageIds(chat: TestChat): string[] {
  return chat.sdk.messages.map((message) => message.id);
}
