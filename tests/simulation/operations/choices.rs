//! The random arguments of operations.

use onbook::{
    AgentId, Approval, InputAnswer, InputKind, PluginUpdates, Profile, Session, SessionId,
};
use onbook_protocol::Generation;

use crate::{
    definitions::{QUALIFIED_SPECIALIST, SPECIALIST},
    random::{below, one_in, pick},
    reference::ListChange,
    world::{PLUGINS, TENANTS, TenantName, options, reference},
};

/// For each tenant.
const MAX_SESSIONS: usize = 5;
/// For each session, not counting subagents.
const MAX_AGENTS: usize = 3;

/// Favours one tenant, so that calls collide.
pub fn any_tenant() -> TenantName {
    if options().uses_second_tenant && one_in(3) { TENANTS[1] } else { TENANTS[0] }
}

/// Favours one session, so that calls collide and a history grows long.
pub fn any_session(tenant: TenantName) -> Option<SessionId> {
    let all = reference(|reference| reference.session_ids(tenant));
    let first = all.first()?;
    Some(if one_in(2) { first.clone() } else { pick(&all) })
}

pub fn any_agent(session: &Session) -> AgentId {
    let all = reference(|reference| reference.session(session.id()).top_level_agents());
    if one_in(2) { AgentId::MAIN } else { pick(&all) }
}

pub fn any_mode() -> &'static str {
    pick(&["default", "plan", "review"])
}

pub fn any_profile() -> &'static str {
    if one_in(2) { Profile::DEFAULT } else { pick(&[SPECIALIST, SPECIALIST, QUALIFIED_SPECIALIST]) }
}

pub fn any_plugin_updates() -> PluginUpdates {
    use PluginUpdates::{Append, Frozen, Live};
    pick(&[Live, Live, Append, Append, Frozen])
}

pub fn any_answer(kind: InputKind) -> InputAnswer {
    use Approval::{AllowAlways, AllowOnce, Reject};
    match kind {
        InputKind::Tool if one_in(4) => InputAnswer::error("client error"),
        InputKind::Tool => InputAnswer::result("client result"),
        _ => pick(&[AllowOnce, AllowOnce, AllowOnce, AllowAlways, Reject]).into(),
    }
}

/// Some lists have a broken change, and others name a plugin that is not installed.
pub fn any_edits() -> Vec<ListChange> {
    let mut edits = Vec::new();
    for _ in 0..2 + below(3) {
        let index = below(PLUGINS);
        edits.push(match below(10) {
            0 => ListChange::Update(index),
            1 | 2 => ListChange::Enable(index),
            3 => ListChange::Disable(index),
            4 => ListChange::Remove(index),
            5 if options().plugins_have_servers => ListChange::SwitchServer(one_in(2)),
            _ => ListChange::Install(index),
        });
    }
    if one_in(8) {
        edits.insert(below(edits.len() + 1), ListChange::InstallMissing);
    }
    if one_in(6) {
        edits.push(ListChange::Reload);
    }
    edits
}

/// To the generation before the `newest`, a recent one, or any at all, which may not exist yet.
pub fn any_rollback(newest: Generation) -> ListChange {
    let generation = match below(3) {
        0 => None,
        1 => Some(newest.saturating_sub(below(5) as Generation)),
        _ => Some(below(newest as usize + 2) as Generation),
    };
    ListChange::Rollback { generation, force: one_in(2) }
}

pub fn may_add_session(tenant: TenantName) -> bool {
    reference(|reference| reference.session_ids(tenant).len()) < MAX_SESSIONS
}

pub fn may_add_agent(session: &Session) -> bool {
    reference(|reference| reference.session(session.id()).top_level_agents().len()) < MAX_AGENTS
}
