import { useEffect, useRef } from "preact/hooks";
import type { ChangeReport } from "../../protocol/plugins";
import { DescriptionList } from "../../ui/components";
import { formatCount, formatDuration } from "../../ui/format";
import { Diagnostics } from "./Diagnostics";
import { ItemChanges } from "./ItemChanges";
import { SessionLinks } from "./SessionLinks";

/** Runs a plugin mutation, and shows its report under `title`. */
export type RunChange = (title: string, mutate: () => Promise<ChangeReport>) => void;

export interface TitledReport {
  title: string;
  report: ChangeReport;
  /** Set after a plan, whose dialog had the focus and has closed. */
  takesFocus?: boolean;
}

export function LastReport({ title, report, takesFocus }: TitledReport) {
  const section = useRef<HTMLElement>(null);
  useEffect(() => {
    if (takesFocus) section.current?.focus();
  }, [report, takesFocus]);
  return (
    <section ref={section} tabIndex={-1} class="card stack report" aria-label="Report">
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
      <ItemChanges changes={report.changes} />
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
