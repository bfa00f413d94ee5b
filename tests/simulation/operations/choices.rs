//! The random arguments of operations.

use onbook::{
    AgentId, Approval, InputAnswer, InputKind, PluginUpdates, Profile, Session, SessionId,
};

use crate::{
    definitions::{QUALIFIED_SPECIALIST, SPECIALIST},
    random::{one_in, pick},
    world::{TENANTS, TenantName, options, reference},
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

pub fn may_add_session(tenant: TenantName) -> bool {
    reference(|reference| reference.session_ids(tenant).len()) < MAX_SESSIONS
}

pub fn may_add_agent(session: &Session) -> bool {
    reference(|reference| reference.session(session.id()).top_level_agents().len()) < MAX_AGENTS
}
