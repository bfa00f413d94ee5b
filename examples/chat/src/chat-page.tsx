import { useChat } from "@ai-sdk/react";
import { type ReactNode, useEffect, useState } from "react";
import { Message } from "./message.tsx";
import { cancelTurn, createChat, restoreChat } from "./onbook.ts";
import type { Settings } from "./settings.ts";

export function ChatPage({ settings }: { settings: Settings }): ReactNode {
  const [isLoading, setIsLoading] = useState(true);
  const [requestError, setRequestError] = useState<Error>();
  const [store] = useState(() => createChat(settings));
  const chat = useChat({ chat: store });

  useEffect(() => {
    restoreChat(settings, store)
      .catch(setRequestError)
      .finally(() => setIsLoading(false));
  }, [settings, store]);

  function send(form: FormData): void {
    setRequestError(undefined);
    void chat.sendMessage({ text: String(form.get("text")) });
  }

  /** The SDK's `stop` only disconnects, so the turn is cancelled too. */
  async function stop(turnId: string): Promise<void> {
    await chat.stop();
    await cancelTurn(settings, turnId).catch(setRequestError);
  }

  const isAnswering = chat.status === "submitted" || chat.status === "streaming";
  const isBusy = isLoading || isAnswering;
  const last = chat.messages.at(-1);
  const error = requestError ?? chat.error;
  return (
    <main>
      {chat.messages.map((message) => (
        <Message key={message.id} message={message} onApproval={chat.addToolApprovalResponse} />
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={send}>
        <input name="text" aria-label="Message" autoComplete="off" required />
        <button type="submit" disabled={isBusy}>
          Send
        </button>
        <button
          type="button"
          disabled={!isAnswering || last?.role !== "assistant"}
          onClick={() => last && stop(last.id)}
        >
          Stop
        </button>
        <button type="button" disabled={isBusy || !last} onClick={() => chat.regenerate()}>
          Regenerate
        </button>
      </form>
    </main>
  );
}
