import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { ChangeReport } from "../../protocol/plugins";
import { href, route } from "../../state/route";
import { onSingleClick } from "../../ui/clicks";
import { useAction, useClient, useIsAdmin, useQuery, useTitle } from "../../ui/hooks";
import { AdminOnly, Alert, Loading, QueryResult } from "../../ui/placeholders";
import { ChangeHistory } from "./ChangeHistory";
import { InstalledPlugins } from "./InstalledPlugins";
import { InstallForm } from "./InstallForm";
import { PlanDialog } from "./plan/PlanDialog";
import { type Proposal, ProposeContext } from "./plan/proposal";
import { LastReport, type TitledReport } from "./Report";
import { PluginTabs, Subview } from "./subviews";

const POLL_MS = 5000;
const ADMIN_REASON = "Only an admin can change plugins or see their history.";

export function PluginsPage() {
  useTitle("Plugins");
  const client = useClient();
  const isAdmin = useIsAdmin();
  const [, subview] = route.value;
  const query = useQuery((client) => client.call("_onbook/plugin/list", {}), [subview], POLL_MS);
  const { run, running, busy, error } = useAction();
  const [lastReport, setLastReport] = useState<TitledReport>();
  const [proposal, setProposal] = useState<Proposal>();
  const pageElement = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    setProposal(undefined);
    pageElement.current?.scrollIntoView();
  }, [subview]);
  const runChange = (title: string, mutate: () => Promise<ChangeReport>) =>
    run(async () => {
      setLastReport(undefined);
      const report = await mutate();
      setLastReport({ title, report });
      query.refresh();
    });
  const reload = () => runChange("Reloaded", () => client.call("_onbook/plugin/reload", {}));
  const propose = (next: Proposal) => {
    setLastReport(undefined);
    setProposal((open) => open ?? next);
  };
  const showApplied = (applied: Proposal, report: ChangeReport) => {
    applied.onApplied?.();
    setProposal((open) => (open === applied ? undefined : open));
    setLastReport({ title: applied.reportTitle, report, takesFocus: true });
    query.refresh();
    // The user may have gone to another view while the change was being applied.
    if (route.value[0] === "plugins" && route.value[1] === subview) location.hash = href.plugins;
  };
  return (
    <ProposeContext.Provider value={propose}>
      <div class="page" ref={pageElement}>
        <div class="page-header">
          <h1 class="grow">
            Plugins {query.data && <small>generation {query.data.generation}</small>}
          </h1>
          {isAdmin && !subview && (
            <button type="button" disabled={busy} onClick={onSingleClick(reload)}>
              Reload all
            </button>
          )}
        </div>
        {isAdmin && <PluginTabs />}
        {isAdmin && !subview && <InstallForm busy={busy} />}
        {running && <Loading>Applying the change and waiting for live sessions…</Loading>}
        {error && !subview && <Alert>{error}</Alert>}
        {lastReport && !subview && <LastReport {...lastReport} />}
        <QueryResult query={query} subject="plugins">
          {(list) => (
            <>
              {!subview && <InstalledPlugins list={list} busy={busy} runChange={runChange} />}
              <AdminOnly reason={ADMIN_REASON}>
                {subview ? (
                  <Subview list={list} />
                ) : (
                  <ChangeHistory list={list} deps={[lastReport]} />
                )}
              </AdminOnly>
            </>
          )}
        </QueryResult>
      </div>
      {proposal && (
        <PlanDialog
          proposal={proposal}
          onApplied={(report) => showApplied(proposal, report)}
          onClose={() => setProposal(undefined)}
        />
      )}
    </ProposeContext.Provider>
  );
}
