import { useSignal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import type { ChangeReport, Plan, RequestedChange } from "../../../protocol/plugins";
import { DisconnectedError, RpcError } from "../../../protocol/rpc";
import { errorMessage, useClient } from "../../../ui/hooks";
import type { Proposal } from "./proposal";

export type PlanState =
  | { step: "planning"; change: RequestedChange }
  | { step: "planned" | "applying"; change: RequestedChange; plan: Plan; warning?: string }
  | { step: "failed"; change: RequestedChange; summary: string; cause: string };

/**
 * Plans a proposal, and applies that plan at most once. Unlike a query, a plan is never fetched
 * again unless the user asks, because the user must have seen the plan that is applied.
 */
export function usePlan(proposal: Proposal, onApplied: (report: ChangeReport) => void) {
  const client = useClient();
  // A signal, so that a second click sees the first click's step before the next render.
  const state = useSignal<PlanState>({ step: "planning", change: proposal.change });

  const makePlan = async (change: RequestedChange) => {
    if (state.value.step === "applying") return;
    const planning: PlanState = { step: "planning", change };
    state.value = planning;
    let next: PlanState;
    try {
      const plan = await client.call("_onbook/plugin/plan", { changes: [change] });
      next = { step: "planned", change, plan, warning: await proposal.findWarning?.() };
    } catch (error) {
      next = {
        step: "failed",
        change,
        summary: "No plan could be made.",
        cause: errorMessage(error),
      };
    }
    if (state.value === planning) state.value = next;
  };

  const shown = state.value;
  const apply = async () => {
    if (shown.step !== "planned" || state.value !== shown) return;
    const { change, plan } = shown;
    state.value = { ...shown, step: "applying" };
    try {
      const conditions = { ifGeneration: plan.generation, ifDigest: plan.digest };
      onApplied(await client.call("_onbook/plugin/apply", { changes: [change], ...conditions }));
    } catch (error) {
      const summary = summarizeApplyError(error);
      state.value = { step: "failed", change, summary, cause: errorMessage(error) };
    }
  };

  useEffect(() => void makePlan(proposal.change), []);
  return { state: shown, makePlan, apply };
}

function summarizeApplyError(error: unknown): string {
  if (error instanceof RpcError && error.code === "conflict") {
    return "The plugins or their source changed after this plan was made, so nothing was applied.";
  }
  if (error instanceof DisconnectedError) {
    return "The change may or may not have been applied. A new plan shows what is left to do.";
  }
  return "The change failed.";
}
