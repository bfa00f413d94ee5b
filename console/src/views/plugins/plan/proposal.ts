import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { RequestedChange } from "../../../protocol/plugins";

/** A change that the admin has asked for. It is committed only from its plan. */
export interface Proposal {
  title: string;
  reportTitle: string;
  change: RequestedChange;
  /** Runs after each plan is made. Returns a warning to show above that plan. */
  findWarning?(): Promise<string | undefined>;
  onApplied?(): void;
}

export const ProposeContext = createContext<(proposal: Proposal) => void>(() => {});

/** Returns the function that opens the plan of a proposal. */
export const usePropose = () => useContext(ProposeContext);
