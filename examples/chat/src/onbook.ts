// Connects the AI SDK's chat to Onbook.

import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses,
  lastAssistantMessageIsCompleteWithToolCalls,
  type UIMessage,
} from "ai";
import type { Settings } from "./settings.ts";

/** A tool that the page runs. Each request declares it to the server. */
const TIME_ZONE_TOOL = { name: "get_time_zone", description: "Returns the user's time zone." };

export function createChat({ server, token, chatId }: Settings): Chat<UIMessage> {
  const chat: Chat<UIMessage> = new Chat({
    id: chatId,
    transport: new DefaultChatTransport({
      api: `${server}/v1/ui/ai-sdk`,
      // With `Onbook-AI-SDK: 7`, the server takes back the text of a model request that has failed.
      headers: { Authorization: `Bearer ${token}`, "Onbook-AI-SDK": "7" },
      body: { tools: [TIME_ZONE_TOOL] },
    }),
    sendAutomaticallyWhen: (state) =>
      lastAssistantMessageIsCompleteWithApprovalResponses(state) ||
      lastAssistantMessageIsCompleteWithToolCalls(state),
    onToolCall: ({ toolCall: { toolName, toolCallId } }) => {
      if (toolName !== TIME_ZONE_TOOL.name) return;
      const output = Intl.DateTimeFormat().resolvedOptions().timeZone;
      // Awaiting this call would deadlock, because it runs only after `onToolCall` has returned.
      void chat.addToolOutput({ tool: toolName, toolCallId, output });
    },
  });
  return chat;
}

/** Loads the history, and then streams the unfinished answer, if there is one. */
export async function restoreChat(settings: Settings, chat: Chat<UIMessage>): Promise<void> {
  chat.messages = await loadHistory(settings);
  await chat.resumeStream();
  // If the answer ended between those two requests, neither of them has returned it.
  if (chat.lastMessage?.role === "user") chat.messages = await loadHistory(settings);
}

/** An unfinished answer is left out. Resuming the stream sends that answer from its start. */
async function loadHistory(settings: Settings): Promise<UIMessage[]> {
  const chatId = encodeURIComponent(settings.chatId);
  const response = await request(settings, "GET", `/ui/ai-sdk/${chatId}/messages`);
  const page: { items: UIMessage[] } = await response.json();
  return page.items;
}

/** Stops an answer on the server. The id of an assistant's message is the id of its turn. */
export async function cancelTurn(settings: Settings, turnId: string): Promise<void> {
  const chatId = encodeURIComponent(settings.chatId);
  await request(settings, "POST", `/sessions/${chatId}/turns/${turnId}/cancel`);
}

async function request(settings: Settings, method: string, path: string): Promise<Response> {
  const headers = { Authorization: `Bearer ${settings.token}` };
  const response = await fetch(`${settings.server}/v1${path}`, { method, headers });
  if (!response.ok) throw new Error(await response.text());
  return response;
}
