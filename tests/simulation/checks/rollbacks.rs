//! Once a rollback has returned, no request has rolled-back text in its system prompt or reminders.
//!
//! Text is rolled back if no catalog since the rollback has had it. A frozen session is exempt unless
//! the rollback was forced, a pinned agent keeps its templates, and a stale request is announced.

use std::mem;

use onbook::{AgentId, MessageId, PluginUpdates, ProfileUpdates, SessionId};
use onbook_protocol::Purpose;

use super::requests::{RequestCommit, SentRequest};
use crate::{
    belief::{Belief, Reminder},
    definitions::{Definition, Source},
    markers::{Markers, markers},
    reference::{AgentModel, CatalogModel, Reference, Revision, TenantModel},
    trace::cover,
    world::TenantName,
};

/// A text of a plugin or of the tenant's files, by the way in which it reaches the model.
#[derive(Debug)]
enum CatalogText {
    /// Instructions or a listed skill.
    Listed(String, u32),
    Template(Definition),
    StartSkill(u32),
    SessionStart(String, u32),
    CarriedSkill(String, u32),
    McpTool(String, u32),
}

/// The revisions up to which an agent has certainly followed rollbacks.
#[derive(Clone, Copy, Default)]
pub struct FollowedRollbacks {
    pub all: Revision,
    pub forced: Revision,
}

/// The newest catalog is a rollback's. Notes the cases that each agent's next request will cover.
pub fn rollback_stored(reference: &mut Reference, name: TenantName) {
    let tenant = &reference.tenants[name];
    let revision = tenant.newest();
    let catalog = &tenant.catalogs[revision];
    for session in reference.sessions.values_mut().filter(|session| session.tenant == name) {
        let choice = session.plugin_updates;
        let is_dormant = session.observed.loaded.is_none();
        let is_exempt = catalog.last_rollback_for(choice) != Some(revision);
        for agent in session.agents.values_mut() {
            let mut cases = Vec::new();
            if prompt_texts(&agent.prompt_belief).iter().any(|text| !text.is_in(catalog)) {
                cases.push(match choice {
                    _ if is_exempt => "frozen prompt kept through a rollback",
                    PluginUpdates::Live => "live prompt rolled back",
                    _ if is_dormant => "kept prompt rolled back on waking",
                    PluginUpdates::Append => "append prompt rolled back",
                    _ => "frozen prompt rolled back",
                });
            }
            for text in agent.texts().flat_map(reminder_texts) {
                if !is_exempt && !text.is_in(catalog) {
                    cases.push(match text {
                        CatalogText::StartSkill(_) => "start skill rolled back",
                        CatalogText::SessionStart(..) => "hook's output rolled back",
                        CatalogText::CarriedSkill(..) => "carried skill rolled back",
                        _ => "reminder of plugins rolled back",
                    });
                }
            }
            agent.observed.rollback_cases.extend(cases.into_iter().map(|case| (revision, case)));
        }
    }
}

/// `in_prompt` is what the system prompt of `request` says.
pub fn check_request(
    reference: &mut Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    in_prompt: &Belief,
) {
    if commit.may_be_stale {
        return;
    }
    let SentRequest { session: id, agent, .. } = request;
    let choice = reference.sessions[id].plugin_updates;
    let mut texts = prompt_texts(in_prompt);
    if reference.observed.profile_updates == ProfileUpdates::Pinned {
        texts.retain(|text| !matches!(text, CatalogText::Template(_)));
    }
    texts.extend(request.messages.iter().flat_map(|message| reminder_texts(message)));
    if request.purpose == Purpose::Step {
        let servers = request.mcp_tools.values().flat_map(|text| markers(text));
        texts.extend(servers.map(|(plugin, version)| CatalogText::McpTool(plugin, version)));
    }

    let tenant = reference.tenant_of(id);
    // The store can lose a rollback, so the request may follow any catalog since the acknowledged one.
    let current = tenant.catalogs_since(commit.acknowledged).iter();
    let oldest = current.map(|catalog| catalog.last_rollback_for(choice)).min().flatten();
    if let Some(oldest) = oldest {
        let since = tenant.catalogs_since(oldest);
        texts.retain(|text| !since.iter().any(|catalog| text.is_in(catalog)));
        ensure!(
            texts.is_empty(),
            "no request has rolled-back text",
            "{id} {agent} is {choice} and has {texts:?} after the rollback at revision {oldest}"
        );
    }
    let observed = &mut reference.agent(id, *agent).observed;
    for (revision, case) in mem::take(&mut observed.rollback_cases) {
        if revision <= commit.acknowledged {
            cover(case);
        }
    }
}

/// A request that has passed the store's check of the catalog has followed every rollback so far.
pub fn current_request_committed(reference: &mut Reference, id: &SessionId, agent: AgentId) {
    let newest = reference.tenant_of(id).newest();
    let is_frozen = reference.sessions[id].plugin_updates == PluginUpdates::Frozen;
    let followed = &mut reference.agent(id, agent).observed.followed_rollbacks;
    followed.forced = newest;
    if !is_frozen {
        followed.all = newest;
    }
}

/// A session is frozen with a current catalog, so no earlier rollback may rewrite it afterwards.
pub fn session_frozen(reference: &mut Reference, id: &SessionId) {
    let session = reference.session(id);
    let revision = session.observed.rebinding_calls.iter().copied().min().unwrap_or(0);
    for agent in session.agents.values_mut() {
        let forced = &mut agent.observed.followed_rollbacks.forced;
        *forced = revision.max(*forced);
    }
}

/// Whether a rollback may have yet to rewrite the system prompt of `agent`, given this `choice`.
pub fn may_be_pending(tenant: &TenantModel, agent: &AgentModel, choice: PluginUpdates) -> bool {
    let FollowedRollbacks { all, forced } = agent.observed.followed_rollbacks;
    let followed = if choice == PluginUpdates::Frozen { forced } else { all };
    let Some(last) = tenant.catalogs.iter().filter_map(|it| it.last_rollback_for(choice)).max()
    else {
        return false;
    };
    // If the store has gone back, a process may still have a catalog with other rollbacks.
    last > followed || tenant.catalogs.iter().any(|catalog| catalog.is_rewound)
}

/// These `reminders` are about to leave the agent's history.
pub fn check_removal(
    reference: &mut Reference,
    id: &SessionId,
    agent: AgentId,
    reminders: &[MessageId],
) {
    let has_rollback = reference.tenant_of(id).catalogs.iter().any(|it| it.last_rollback.is_some());
    ensure!(has_rollback, "only a rollback takes reminders out of a history", "{id} {agent}");
    let model = reference.agent(id, agent);
    for message in reminders {
        let may_go = matches!(
            model.text_of(*message).and_then(Reminder::parse),
            Some(
                Reminder::Plugins(_)
                    | Reminder::StartSkill(_)
                    | Reminder::SessionStart(..)
                    | Reminder::CarriedSkill(..)
            )
        );
        ensure!(may_go, "a rollback takes only plugins' reminders", "{id} {agent} loses {message}");
    }
    if !reminders.is_empty() {
        model.observed.sent_messages.clear();
    }
}

impl CatalogText {
    fn is_in(&self, catalog: &CatalogModel) -> bool {
        let has = |all: &Markers, name: &String, version: &u32| all.get(name) == Some(version);
        match self {
            Self::Listed(name, version) => has(&catalog.markers, name, version),
            Self::Template(definition) => catalog.definitions.contains(definition),
            Self::StartSkill(version) => catalog.start_skill == Some(*version),
            Self::SessionStart(plugin, version) => has(&catalog.hooks(), plugin, version),
            Self::CarriedSkill(name, version) => has(&catalog.skills(), name, version),
            Self::McpTool(plugin, version) => has(&catalog.servers(), plugin, version),
        }
    }
}

fn prompt_texts(prompt: &Belief) -> Vec<CatalogText> {
    use Source::{HostDefault, HostSpecialist, ProjectDefault, ProjectSpecialist};
    let mut texts = listed(prompt.catalog.clone());
    for definition in &prompt.templates.0 {
        let source = definition.source;
        if !matches!(source, HostDefault | HostSpecialist | ProjectDefault | ProjectSpecialist) {
            texts.push(CatalogText::Template(*definition));
        }
    }
    texts
}

/// A summary request quotes a reminder that is too large for it, and that counts too.
fn reminder_texts(message: &str) -> Vec<CatalogText> {
    let Some((_, text)) = message.split_once("system-reminder>\n") else { return Vec::new() };
    match Reminder::parse_text(text) {
        Some(Reminder::Plugins(text)) => listed(markers(text)),
        Some(Reminder::StartSkill(Some(version))) => vec![CatalogText::StartSkill(version)],
        Some(Reminder::SessionStart(plugin, Some(version))) => {
            vec![CatalogText::SessionStart(plugin, version)]
        }
        Some(Reminder::CarriedSkill(name, version)) => {
            vec![CatalogText::CarriedSkill(name, version)]
        }
        _ => Vec::new(),
    }
}

fn listed(markers: Markers) -> Vec<CatalogText> {
    markers.into_iter().map(|(name, version)| CatalogText::Listed(name, version)).collect()
}
