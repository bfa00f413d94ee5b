import type { Diagnostic, Plan, SessionReasons } from "../../../protocol/plugins";
import { href } from "../../../state/route";
import { Collapsible, DescriptionList } from "../../../ui/components";
import { ServerDiff } from "../../../ui/Diff";
import { formatCount, pluralize } from "../../../ui/format";
import { Alert } from "../../../ui/placeholders";
import { BudgetBar } from "../BudgetBar";
import { Diagnostics } from "../Diagnostics";
import { ItemChanges } from "../ItemChanges";
import { SessionLinks } from "../SessionLinks";
import { ToolChangeList } from "../ToolChangeList";

const EXEMPT_REASONS = new Map([
  ["frozen", "is frozen"],
  ["pinned", "keeps an older definition of a profile"],
  ["template", "has a profile that leaves out the changed text"],
]);

export const changesNothing = (plan: Plan) =>
  plan.changes.length === 0 && plan.prompts.length === 0;

export function PlanDetail({ plan }: { plan: Plan }) {
  const wouldRun = plan.diagnostics.filter(({ code }) => code === "would-run");
  const findings = plan.diagnostics.filter(({ code }) => code !== "would-run");
  return (
    <>
      <p class="muted" role="status">
        {changesNothing(plan)
          ? `No plugin, file or live session's prompt would change in generation ${plan.generation}.`
          : `Nothing has been applied yet. These are the changes to generation ${plan.generation}.`}
      </p>
      <ItemChanges changes={plan.changes} />
      {plan.failing.count > 0 && (
        <Alert>{pluralize(plan.failing.count, "session")} would be unable to send a request.</Alert>
      )}
      <DescriptionList
        entries={{
          "Live sessions": formatCount(plan.sessions),
          Reminded: formatCount(plan.reminded),
          Exempt: formatCount(plan.exempt.count),
          Failing: formatCount(plan.failing.count),
          "Cached tokens lost":
            plan.cachedTokensLost > 0 ? `about ${formatCount(plan.cachedTokensLost)}` : 0,
        }}
      />
      <DiagnosticSection title="Would newly run" diagnostics={wouldRun} />
      <DiagnosticSection title="Findings" diagnostics={findings} />
      {plan.prompts.map(({ sessions, sessionIds, diff }) => (
        <div key={diff}>
          <ServerDiff
            name={`System prompt of ${sessions > 0 ? pluralize(sessions, "live session") : "a new session"}`}
            diff={diff}
          />
          {sessions > 0 && (
            <Collapsible summary="Which sessions">
              <SessionLinks label="" ids={sessionIds} total={sessions} />
            </Collapsible>
          )}
        </div>
      ))}
      {plan.startSkills && (
        <ServerDiff name="Skills that sessions start with" diff={plan.startSkills} />
      )}
      <ToolChangeList tools={plan.tools} />
      <SessionReasonList kind="failing" list={plan.failing} />
      <SessionReasonList kind="exempt" list={plan.exempt} />
      <BudgetBar budget={plan.budget} />
    </>
  );
}

function DiagnosticSection({ title, diagnostics }: { title: string; diagnostics: Diagnostic[] }) {
  if (diagnostics.length === 0) return null;
  return (
    <section class="stack" aria-label={title}>
      <h3>{title}</h3>
      <Diagnostics diagnostics={diagnostics} />
    </section>
  );
}

function SessionReasonList({ kind, list }: { kind: "failing" | "exempt"; list: SessionReasons }) {
  if (list.count === 0) return null;
  const unnamed = list.count - list.sessions.length;
  return (
    <div class="collapsible-list">
      <Collapsible summary={pluralize(list.count, `${kind} session`)} open={kind === "failing"}>
        {list.sessions.map(({ sessionId, reason }) => (
          <p key={sessionId}>
            <a href={href.session(sessionId)}>{sessionId}</a> {EXEMPT_REASONS.get(reason) ?? reason}
          </p>
        ))}
        {unnamed > 0 && <p class="muted">and {formatCount(unnamed)} more</p>}
      </Collapsible>
    </div>
  );
}
