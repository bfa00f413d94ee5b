import { h } from "preact";
import type { ChangeReport, Diagnostic } from "../../protocol/types";
import { href } from "../../state/route";
import { Badge, DescriptionList } from "../../ui/components";
import { formatCount, formatDuration } from "../../ui/format";

const MAX_SESSION_LINKS = 20;
const TONES = { info: "blue", warning: "amber", error: "red" };

/** Runs a plugin mutation, and shows its report under `title`. */
export type RunChange = (title: string, mutate: () => Promise<ChangeReport>) => void;

export function LastReport({ title, report }: { title: string; report: ChangeReport }) {
  return (
    <section class="card stack report" aria-label="Report">
      <h2 aria-live="polite">{report.kind === "none" ? "Nothing changed" : title}</h2>
      <ReportDetail report={report} />
    </section>
  );
}

export function ReportDetail({ report }: { report: ChangeReport }) {
  const exempt =
    typeof report.exempt === "number" ? { count: report.exempt, sessions: [] } : report.exempt;
  return (
    <>
      <DescriptionList
        entries={{
          Generation: report.generation,
          Converged: formatCount(report.converged),
          Exempt: formatCount(exempt.count),
          Late: formatCount(report.lateCount ?? report.late.length),
          Failed: formatCount(report.failedCount ?? report.failed.length),
          Time: formatDuration(report.elapsedMs),
        }}
      />
      <SessionLinks
        ids={exempt.sessions.map(({ sessionId }) => sessionId)}
        label="These sessions keep something older by choice:"
      />
      <SessionLinks
        ids={report.late}
        label="These sessions missed the deadline and will catch up:"
      />
      <SessionLinks
        ids={report.failed}
        label="These sessions failed and will retry before their next request:"
      />
      <Diagnostics diagnostics={report.diagnostics ?? []} />
    </>
  );
}

function SessionLinks({ ids, label }: { ids: string[]; label: string }) {
  if (ids.length === 0) return null;
  return (
    <p class="row wrap">
      {label}
      {ids.slice(0, MAX_SESSION_LINKS).map((id) => (
        <a key={id} href={href.session(id)}>
          {id}
        </a>
      ))}
    </p>
  );
}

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
        {file && <strong>{file}:</strong>} {renderCodeSpans(message)} <small>{code}</small>
      </span>
    </li>
  );
}

/** Renders text in backticks as `<code>`. `split` puts that text at the odd indexes. */
const renderCodeSpans = (text: string) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 === 0 ? part : h("code", null, part)));
