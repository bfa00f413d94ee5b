import type { ReadonlySignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Message } from "../../protocol/types";
import { messageSeq } from "../../state/output";
import { href } from "../../state/route";
import type { Row } from "../../state/rows";
import type { Session } from "../../state/session";
import { Collapsible } from "../../ui/components";
import { useClient, useIsAdmin } from "../../ui/hooks";
import { Icon } from "../../ui/Icon";
import { Markdown } from "../../ui/Markdown";
import { PlainText } from "../../ui/PlainText";
import { describeReminder } from "../../ui/reminders";
import { ToolCallView } from "./ToolCallView";

/** Throttles the rendering of streamed text. The delay grows with the length of the text. */
const MIN_RENDER_DELAY_MS = 30;
const CHARACTERS_PER_MS = 200;

export function ConversationRow({ row, session }: { row: Row; session: Session }) {
  switch (row.kind) {
    case "answer":
      return (
        <Answer session={session} seq={row.seq}>
          <StreamedMarkdown text={row.text} />
        </Answer>
      );
    case "thought":
      return (
        <Collapsible class="collapsible-subtle" summary="Reasoning">
          <StreamedMarkdown text={row.text} />
        </Collapsible>
      );
    case "toolCall":
      return <ToolCallView call={row.call} />;
    case "pendingPrompt":
      return <p class="prompt">{row.text}</p>;
    case "message":
      return <TranscriptMessage message={row.message} session={session} />;
  }
}

function Answer(props: { session: Session; seq: number; children: ComponentChildren }) {
  const { session, seq, children } = props;
  const online = useClient().online.value;
  const isAdmin = useIsAdmin();
  const inspect = async () => {
    const id = await session.findRequestId(seq);
    if (id !== undefined) location.hash = href.request(session.id, id);
  };
  return (
    <article class="answer" aria-label="Answer">
      <div class="grow">{children}</div>
      {isAdmin && (
        <button
          type="button"
          class="ghost"
          aria-label="Inspect request"
          title="Inspect request"
          disabled={!online}
          onClick={inspect}
        >
          <Icon name="search" />
        </button>
      )}
    </article>
  );
}

function StreamedMarkdown({ text }: { text: ReadonlySignal<string> }) {
  const [shownText, setShownText] = useState(text.peek());
  useEffect(() => {
    let timer: number | undefined;
    const showLatest = () => {
      timer = undefined;
      setShownText(text.peek());
    };
    const unsubscribe = text.subscribe(({ length }) => {
      timer ??= window.setTimeout(showLatest, MIN_RENDER_DELAY_MS + length / CHARACTERS_PER_MS);
    });
    return () => {
      unsubscribe();
      clearTimeout(timer);
    };
  }, [text]);
  return <Markdown text={shownText} />;
}

function TranscriptMessage({ message, session }: { message: Message; session: Session }) {
  const renderNote = (tone: string, label: string, detail: string) => (
    <Collapsible
      class={`message-note ${tone}`}
      summary={
        <>
          <strong>{label}</strong> <span>{detail}</span>
        </>
      }
    >
      <PlainText text={message.text} />
    </Collapsible>
  );
  if (message.origin === "model") {
    return (
      <Answer session={session} seq={messageSeq(message.id)}>
        <Markdown text={message.text} />
      </Answer>
    );
  }
  if (message.origin === "tool") return renderNote("slate", "Tool result", "");
  if (message.origin === "reminder") {
    return renderNote("amber", "Reminder", describeReminder(message));
  }
  if (message.origin === "synthetic") {
    return renderNote("blue", "From the host", "sent as a user message");
  }
  if (message.origin === "checkpoint") {
    return renderNote("violet", "Checkpoint", "a summary that replaces all earlier messages");
  }
  return (
    <div class="user-message">
      <button
        type="button"
        class="ghost"
        aria-label="Undo from here"
        title="Undo from here"
        disabled={session.busy.value}
        onClick={() => session.stageRevert(message.id)}
      >
        <Icon name="undo" />
      </button>
      <p class="prompt">{message.text}</p>
    </div>
  );
}
