//! A report is true: a session that it counts as converged has the change in its next request, and
//! one that it counts as exempt is so for the reason given.

use onbook::{ChangeKind, ExemptReason, PluginUpdates, ProfileUpdates, Report, SessionId};
use tokio::time::Instant;

use super::{changes::ChangeCall, profiles, requests::SentRequest};
use crate::{
    belief::Belief,
    definitions::Source,
    reference::{ProfileScope, Reference, Revision, SessionModel},
    trace::cover,
    world::IO_TIMEOUT,
};

/// Checks the sessions that were open in the mutation's process for as long as it ran.
pub fn check_sessions(reference: &mut Reference, call: &ChangeCall, report: &Report) {
    let revision = call.revision_of(reference, report);
    let catalog = &reference.tenants[call.tenant].catalogs[revision];
    let is_own_catalog = catalog.made_by.contains(&call.number);
    let mut converged = Vec::new();
    for (id, session) in &reference.sessions {
        let observed = &session.observed;
        let was_open = observed
            .loaded
            .as_ref()
            .is_some_and(|loaded| loaded.process == call.process && loaded.open_by < call.time);
        let is_settled = was_before(observed.reconfigured_at, call);
        let is_named = report.late.contains(id) || report.failed.contains(id);
        if session.tenant != call.tenant || !was_open || !is_settled || is_named {
            continue;
        }
        let exempt = report.exempt.sessions.iter().find(|it| it.session_id == *id);
        let is_rolled_back =
            is_own_catalog && catalog.last_rollback_for(session.plugin_updates) == Some(revision);
        if session.plugin_updates == PluginUpdates::Live || is_rolled_back {
            check_stored_prompts(reference, id, revision);
        }
        if is_rolled_back && revision == reference.tenant_of(id).newest() {
            let is_frozen = exempt.is_some_and(|it| it.reason == ExemptReason::Frozen);
            ensure!(!is_frozen, "no session is exempt as frozen from a forced rollback", "{id}");
        }
        let has_same_templates = was_before(observed.templates_changed_at, call);
        match exempt {
            Some(exempt) if has_same_templates => check_reason(reference, id, call, exempt.reason),
            Some(_) => {}
            None => {
                if has_same_templates && report.kind != ChangeKind::None {
                    check_nothing_left_out(reference, id, revision);
                }
                converged.push(id.clone());
            }
        }
    }
    ensure!(
        report.converged >= converged.len() && report.exempt.count == report.exempt.sessions.len(),
        "a report counts every live session",
        "{report:?} lacks one of {converged:?}"
    );
    for id in converged {
        for agent in reference.session(&id).agents.values_mut() {
            agent.observed.promised = agent.observed.promised.max(Some(revision));
        }
    }
}

/// A report has counted the session as converged at the revision `promised`. That holds for a
/// request that is announced as stale too, and under `frozen` and `pinned`.
pub fn check_promise(
    reference: &Reference,
    request: &SentRequest,
    promised: Revision,
    belief: &Belief,
) {
    let SentRequest { session: id, agent, process, .. } = request;
    cover("request of a session that was counted as converged");
    ensure!(
        reference.tenant_of(id).revision_of(belief, promised).is_some()
            && profiles::has_meant(reference, (id, *agent), *process, promised, &belief.templates),
        "a session that is counted as converged has the change in its next request",
        "{id} {agent} believes {belief:?} after revision {promised}"
    );
    profiles::check_offered_tools(reference, request, promised);
}

/// The process may learn of a write as much as a timeout after it was stored.
fn was_before(write: Option<Instant>, call: &ChangeCall) -> bool {
    write.is_none_or(|at| at + IO_TIMEOUT < call.time)
}

/// Even an agent with a pinned profile has the plugins' text, as far as its template shows that.
fn check_stored_prompts(reference: &Reference, id: &SessionId, revision: Revision) {
    for (agent, model) in &reference.sessions[id].agents {
        let seen = &model.prompt_belief;
        ensure!(
            reference.tenant_of(id).revision_of(seen, revision).is_some(),
            "a live or rolled-back session that is neither late nor failed has the change",
            "{id} {agent} has {seen:?}"
        );
    }
}

fn check_reason(reference: &Reference, id: &SessionId, call: &ChangeCall, reason: ExemptReason) {
    let session = &reference.sessions[id];
    let is_true = match reason {
        ExemptReason::Frozen => {
            cover("exempt as frozen");
            session.plugin_updates == PluginUpdates::Frozen
        }
        ExemptReason::Pinned => {
            cover("exempt as pinned");
            reference.observed.profile_updates == ProfileUpdates::Pinned
                && may_have_old_profile(reference, session, call)
        }
        _ => {
            cover("exempt by its template");
            session.agents.values().any(|it| it.prompt_belief.templates.leave_something_out())
        }
    };
    ensure!(is_true, "a session is exempt only for a true reason", "{id} is not {reason}");
}

/// A project's or plugin's profile also changes with the ceiling, which no prompt shows.
fn may_have_old_profile(reference: &Reference, session: &SessionModel, call: &ChangeCall) -> bool {
    let host_version = reference.observed.host_versions[&call.process];
    let catalogs = reference.tenants[call.tenant].catalogs_since(call.revision);
    session.agents.values().any(|agent| {
        let templates = &agent.prompt_belief.templates;
        let mut scopes = catalogs.iter().map(|catalog| ProfileScope {
            host_version,
            catalog,
            project_version: None,
        });
        !templates.are_trusted()
            || scopes.any(|scope| scope.templates(agent.profile()).as_ref() != Some(templates))
    })
}

/// No template of a converged session leaves out the text that `revision` brought.
fn check_nothing_left_out(reference: &Reference, id: &SessionId, revision: Revision) {
    // After a further change, a session is judged by that one.
    let [before, after] = reference.tenant_of(id).catalogs_since(revision - 1) else { return };
    let is_new = |(name, version): &(&String, &u32)| before.markers.get(*name) != Some(version);
    let system_md = after.definition(Source::SystemMd);
    let has_new_system_md = system_md.is_some() && system_md != before.definition(Source::SystemMd);
    for (agent, model) in &reference.sessions[id].agents {
        let templates = &model.prompt_belief.templates;
        ensure!(
            after.markers.iter().filter(is_new).all(|(name, _)| templates.show(name))
                && (!has_new_system_md || templates.version_of(Source::SystemMd).is_some()),
            "a session whose template leaves the change out is not counted as converged",
            "{id} {agent} has {templates:?}"
        );
    }
}
