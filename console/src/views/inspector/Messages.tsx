import { h } from "preact";
import { useState } from "preact/hooks";
import type { ModelRequest, RequestMessage } from "../../protocol/types";
import { Badge, ChangeBadge, Collapsible } from "../../ui/components";
import { formatCount } from "../../ui/format";
import { PlainText } from "../../ui/PlainText";
import { describeReminder } from "../../ui/reminders";
import { PrefixEndMarker } from "./CachedPrefix";

const MESSAGES_PER_BATCH = 50;
const PREVIEW_LENGTH = 200;
const TONES: Record<string, string> = {
  user: "accent",
  reminder: "amber",
  checkpoint: "violet",
  synthetic: "blue",
};

export function Messages({ request }: { request: ModelRequest }) {
  const { messages } = request;
  const [firstShown, setFirstShown] = useState(Math.max(0, messages.length - MESSAGES_PER_BATCH));
  return (
    <section aria-label="Messages">
      <h2>
        Messages <small>{formatCount(messages.length)}</small>
      </h2>
      {firstShown > 0 && (
        <button
          type="button"
          class="show-more"
          onClick={() => setFirstShown(Math.max(0, firstShown - MESSAGES_PER_BATCH))}
        >
          Show earlier ({formatCount(firstShown)} more)
        </button>
      )}
      <div class="collapsible-list">
        {messages.slice(firstShown).map((message, offset) => {
          const index = firstShown + offset;
          return h(MessageItem, { key: index, request, message, index });
        })}
        <PrefixEndMarker request={request} section="messages" index={messages.length} />
      </div>
    </section>
  );
}

function MessageItem(props: { request: ModelRequest; message: RequestMessage; index: number }) {
  const { request, message, index } = props;
  const calls = message.calls?.map((call) => `${call.name} ${call.arguments}`) ?? [];
  const text = message.text || calls.join(" ");
  const preview = describeReminder(message) || text.slice(0, PREVIEW_LENGTH);
  const summary = (
    <>
      <small class="number">{index + 1}</small>{" "}
      <Badge tone={TONES[message.origin]}>{message.origin}</Badge>{" "}
      <span class="grow truncate">{preview}</span>{" "}
      {message.added && request.change.previous !== null && <ChangeBadge kind="added" />}
    </>
  );
  return (
    <>
      <PrefixEndMarker request={request} section="messages" index={index} />
      <Collapsible summary={summary}>
        {[message.text, ...calls].filter(Boolean).map((text) => h(PlainText, { text }))}
      </Collapsible>
    </>
  );
}
