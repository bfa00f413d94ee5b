import {
  type ChatAddToolApproveResponseFunction,
  type DynamicToolUIPart,
  getToolName,
  isToolUIPart,
  type ToolUIPart,
  type UIMessage,
} from "ai";
import type { ReactNode } from "react";

type ApprovalProps = { onApproval: ChatAddToolApproveResponseFunction };
type MessageProps = ApprovalProps & { message: UIMessage };
type PartProps = ApprovalProps & { part: UIMessage["parts"][number] };
type ToolCallProps = ApprovalProps & { call: ToolUIPart | DynamicToolUIPart };

export function Message({ message, onApproval }: MessageProps): ReactNode {
  return (
    <article className={message.role} aria-label={message.role}>
      {message.parts.map((part, index) => (
        // biome-ignore lint/suspicious/noArrayIndexKey: parts have no ids, and keep their order.
        <Part key={index} part={part} onApproval={onApproval} />
      ))}
    </article>
  );
}

function Part({ part, onApproval }: PartProps): ReactNode {
  if (isToolUIPart(part)) return <ToolCall call={part} onApproval={onApproval} />;
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type !== "reasoning") return null;
  return (
    <details>
      <summary>Reasoning</summary>
      {part.text}
    </details>
  );
}

function ToolCall({ call, onApproval }: ToolCallProps): ReactNode {
  return (
    <fieldset>
      <legend>{getToolName(call)}</legend>
      <pre>{JSON.stringify(call.input, null, 2)}</pre>
      {call.state === "approval-requested" && (
        <>
          <button
            type="button"
            onClick={() => onApproval({ id: call.approval.id, approved: true })}
          >
            Approve
          </button>{" "}
          <button
            type="button"
            onClick={() => onApproval({ id: call.approval.id, approved: false })}
          >
            Deny
          </button>
        </>
      )}
      {call.state === "output-available" && <output>{String(call.output)}</output>}
      {call.state === "output-error" && <output>Failed: {call.errorText}</output>}
      {call.state === "output-denied" && <output>Denied</output>}
    </fieldset>
  );
}
