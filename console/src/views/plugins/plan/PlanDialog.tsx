import { useLayoutEffect, useRef } from "preact/hooks";
import type { ChangeReport } from "../../../protocol/plugins";
import { onSingleClick } from "../../../ui/clicks";
import { useClient } from "../../../ui/hooks";
import { Alert, Loading } from "../../../ui/placeholders";
import { changesNothing, PlanDetail } from "./PlanDetail";
import type { Proposal } from "./proposal";
import { type PlanState, usePlan } from "./usePlan";

interface PlanDialogProps {
  proposal: Proposal;
  onApplied(report: ChangeReport): void;
  onClose(): void;
}

/** Shows the plan of a proposal, and applies it when the admin agrees. */
export function PlanDialog({ proposal, onApplied, onClose }: PlanDialogProps) {
  const online = useClient().online.value;
  const dialog = useRef<HTMLDialogElement>(null);
  const body = useRef<HTMLElement>(null);
  const { state, makePlan, apply } = usePlan(proposal, onApplied);
  const { step, change } = state;
  // The focus starts on the plan and never on Apply, so a repeated Enter applies nothing.
  const focusPlan = () => body.current?.focus();
  const open = () => {
    dialog.current?.showModal();
    focusPlan();
  };
  useLayoutEffect(open, []);
  const planAgain = () => {
    focusPlan();
    void makePlan(change);
  };
  const applyPlan = () => {
    focusPlan();
    void apply();
  };
  // A rollback can rewrite the prompts of dormant sessions, which a plan does not count.
  const canApply = step === "planned" && (change.op === "rollback" || !changesNothing(state.plan));
  return (
    <dialog
      ref={dialog}
      class="card plan"
      aria-labelledby="plan-title"
      // Escape cannot take back a change that has been sent, so the dialog waits for the outcome.
      onClose={step === "applying" ? open : onClose}
    >
      <header class="stack">
        <h2 id="plan-title">{proposal.title}</h2>
        {change.op === "rollback" && (
          <label class="row">
            <input
              type="checkbox"
              checked={change.force}
              disabled={step === "applying"}
              onChange={(event) => makePlan({ ...change, force: event.currentTarget.checked })}
            />
            Force: rewrite the prompts of frozen sessions too
          </label>
        )}
      </header>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <section ref={body} class="stack" aria-label="Plan" tabIndex={0}>
        <PlanStep state={state} />
      </section>
      <footer class="row end wrap">
        {!online && (
          <span class="muted" role="status">
            Reconnecting…
          </span>
        )}
        <button
          type="button"
          disabled={step === "applying"}
          onClick={onSingleClick(() => dialog.current?.close())}
        >
          Cancel
        </button>
        {step === "failed" ? (
          <button
            key="plan"
            type="button"
            class="primary"
            disabled={!online}
            onClick={onSingleClick(planAgain)}
          >
            Plan again
          </button>
        ) : (
          <button
            key="apply"
            type="button"
            class="primary"
            disabled={!online || !canApply}
            onClick={onSingleClick(applyPlan)}
          >
            Apply
          </button>
        )}
      </footer>
    </dialog>
  );
}

function PlanStep({ state }: { state: PlanState }) {
  switch (state.step) {
    case "planning":
      return <Loading>Working out what would change…</Loading>;
    case "applying":
      return <Loading>Applying the change and waiting for live sessions…</Loading>;
    case "failed":
      return (
        <Alert>
          <span>
            <strong>{state.summary}</strong>
            <br />
            {state.cause}
          </span>
        </Alert>
      );
    case "planned":
      return (
        <>
          {state.warning && <Alert tone="warning">{state.warning}</Alert>}
          <PlanDetail plan={state.plan} />
        </>
      );
  }
}
