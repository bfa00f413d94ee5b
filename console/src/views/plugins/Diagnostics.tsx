import { h } from "preact";
import type { Diagnostic } from "../../protocol/plugins";
import { Badge } from "../../ui/components";
import { labelInvisible } from "../../ui/PlainText";

const TONES = { info: "blue", warning: "amber", error: "red" };

export function Diagnostics({ diagnostics }: { diagnostics: Diagnostic[] }) {
  if (diagnostics.length === 0) return null;
  return (
    <ul class="badge-list" aria-label="Diagnostics">
      {diagnostics.map((diagnostic) => h(DiagnosticItem, diagnostic))}
    </ul>
  );
}

function DiagnosticItem({ severity, code, file, message }: Diagnostic) {
  return (
    <li>
      <Badge tone={TONES[severity]}>{severity}</Badge>
      <span>
        {file && <strong>{labelInvisible(file)}:</strong>} {renderCodeSpans(message)}{" "}
        <small>{code}</small>
      </span>
    </li>
  );
}

/** Renders text in backticks as `<code>`. `split` puts that text at the odd indexes. */
const renderCodeSpans = (text: string) =>
  text
    .split(/`([^`]+)`/)
    .map(labelInvisible)
    .map((part, index) => (index % 2 === 0 ? part : h("code", null, part)));
