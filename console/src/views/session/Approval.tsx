import type { PendingPermission } from "../../protocol/client";
import { useClient } from "../../ui/hooks";
import { labelInvisible } from "../../ui/PlainText";
import { ToolCallDetail } from "./ToolCallView";

export function Approval({ permission }: { permission: PendingPermission }) {
  const client = useClient();
  return (
    <section class="approval stack" aria-label="Approval">
      <h2 aria-live="polite">
        <small>The agent asks for permission</small>{" "}
        {labelInvisible(permission.toolCall.title ?? "")}
      </h2>
      <ToolCallDetail call={permission.toolCall} awaitingApproval />
      <div class="row">
        {permission.options.map(({ optionId, name, kind }) => (
          <button
            key={optionId}
            type="button"
            class={kind === "allow_once" ? "primary" : undefined}
            onClick={() => client.answerPermission(permission, optionId)}
          >
            {name}
          </button>
        ))}
      </div>
    </section>
  );
}
