//! Requests and calls follow the host's instructions and the agent's profile.

use onbook::{AgentId, PluginUpdates, ProfileUpdates, SessionId};

use super::requests::{RequestCommit, SentRequest};
use crate::{
    belief::Belief,
    definitions::Source,
    fakes::HOST_TOOLS,
    process::ProcessId,
    reference::{AgentModel, ProfileScope, Reference, Revision, SessionModel, Templates},
    trace::cover,
};

/// `belief` is what the model believes once it has read `request`.
pub fn check_request(
    reference: &Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    belief: &Belief,
) {
    let SentRequest { session: id, agent, process, .. } = request;
    let session = &reference.sessions[id];
    let name = session.agents[agent].profile();
    let host_version = reference.observed.host_versions[process];
    ensure!(
        belief.instructions == Some(host_version)
            || (belief.instructions.is_some() && commit.may_be_stale),
        "the host's instructions open every system prompt",
        "{id} {agent} has {:?}, not {host_version}",
        belief.instructions
    );
    if commit.may_be_stale {
        return;
    }
    ensure!(
        *agent != AgentId::MAIN || name == session.profile,
        "the main agent has the profile that its session was given",
        "{id} has {name}, not {}",
        session.profile
    );
    check_offered_tools(reference, request, commit.acknowledged);
    if session.plugin_updates == PluginUpdates::Frozen {
        return;
    }
    let has_project = match belief.agents_md {
        Some(version) => version >= session.observed.oldest_project,
        None => reference.observed.may_lack_project(*process),
    };
    ensure!(has_project, "a restored session reads its project again", "{id} {agent}: {belief:?}");
    if reference.observed.profile_updates == ProfileUpdates::Pinned {
        check_pinned(reference, request, &belief.templates);
    } else {
        check_followed(reference, request, commit, belief);
    }
}

/// The request offers no tool that had been taken away by the revision `oldest`.
pub fn check_offered_tools(reference: &Reference, request: &SentRequest, oldest: Revision) {
    let SentRequest { session: id, agent, process, .. } = request;
    let name = reference.sessions[id].agents[agent].profile();
    for tool in &request.host_tools {
        ensure!(
            may_use(reference, id, *process, oldest, name, tool),
            "no request offers a tool that was taken away",
            "{id} {agent} is a {name} with {tool} after revision {oldest}"
        );
    }
}

/// A call of `tool` has started. The model made it when the revision `oldest` was acknowledged.
pub fn check_call(
    reference: &Reference,
    (id, agent): (&SessionId, AgentId),
    process: ProcessId,
    oldest: Revision,
    tool: &str,
) {
    let mut next = Some(agent);
    while let Some(model) = next.and_then(|it| reference.sessions[id].agents.get(&it)) {
        let names = &model.observed.profiles_since_request;
        ensure!(
            names.iter().any(|name| may_use(reference, id, process, oldest, name, tool)),
            "a tool that was taken away does not run",
            "{id} {agent} runs {tool} under {names:?} after revision {oldest}"
        );
        next = model.parent;
    }
}

/// Checks a new binding against the one before it.
pub fn check_rebinding(reference: &Reference, id: &SessionId, old: &AgentModel, new: &AgentModel) {
    let before = &old.prompt_belief.templates;
    let after = &new.prompt_belief.templates;
    if old.profile() != new.profile() {
        return cover("agent got another profile");
    }
    if old.prompt_belief.instructions != new.prompt_belief.instructions {
        cover("instructions changed");
    }
    if old.host_tools().iter().any(|tool| !new.host_tools().contains(tool)) {
        cover(match reference.sessions[id].plugin_updates {
            PluginUpdates::Frozen => "tool taken from a frozen agent",
            _ if old.observed.is_pinned => "tool taken from a pinned agent",
            _ => "tool taken away",
        });
    }
    if before == after {
        return;
    }
    let is_same_owner = before.0.last().map(|it| it.source) == after.0.last().map(|it| it.source);
    cover(if is_same_owner { "template changed" } else { "profile replaced by another owner's" });
    ensure!(!old.observed.is_pinned, "a pinned agent keeps its profile", "{id}: {after:?}");

    let in_project = before.version_of(Source::ProjectSpecialist);
    if in_project.is_some() && new.prompt_belief.agents_md.is_none() {
        ensure!(
            after.are_trusted() || after.version_of(Source::ProjectSpecialist) == in_project,
            "an agent keeps a project's profile that cannot be read",
            "{id} went from {before:?} to {after:?}"
        );
    }
}

/// Notes that a request of `agent` has been committed. If it is up to date, the agent has read
/// its project and looked its profile up.
pub fn request_committed(
    session: &mut SessionModel,
    agent: AgentId,
    profile_updates: ProfileUpdates,
    may_be_stale: bool,
) {
    session.observed.has_read_project |= !may_be_stale;
    let is_frozen = session.plugin_updates == PluginUpdates::Frozen;
    let pins = profile_updates == ProfileUpdates::Pinned
        && !may_be_stale
        && !is_frozen
        && !session.observed.was_asked_to_rebind();
    let model = session.agent(agent);
    model.observed.is_pinned |= pins;
    model.observed.profiles_since_request = vec![model.profile().to_owned()];
}

/// Whether the agent's profile has meant `templates` at some time since the revision `oldest`.
pub fn has_meant(
    reference: &Reference,
    (id, agent): (&SessionId, AgentId),
    process: ProcessId,
    oldest: Revision,
    templates: &Templates,
) -> bool {
    let name = reference.sessions[id].agents[&agent].profile();
    let host_version = reference.observed.host_versions[&process];
    let project_version = templates.version_of(Source::ProjectSpecialist);
    reference.tenant_of(id).catalogs_since(oldest).iter().any(|catalog| {
        let scope = ProfileScope { host_version, catalog, project_version };
        scope.templates(name).as_ref() == Some(templates)
    })
}

/// Whether the profile of an agent above `agent` may have gone. That stops the tools of both.
pub fn may_be_under_gone_profile(
    reference: &Reference,
    id: &SessionId,
    agent: AgentId,
    process: ProcessId,
    oldest: Revision,
) -> bool {
    let session = &reference.sessions[id];
    let host_version = reference.observed.host_versions[&process];
    let catalogs = reference.tenant_of(id).catalogs_since(oldest);
    let mut next = session.agents[&agent].parent;
    while let Some(parent) = next.and_then(|it| session.agents.get(&it)) {
        let mut scopes = catalogs.iter().map(|catalog| ProfileScope {
            host_version,
            catalog,
            project_version: None,
        });
        if scopes.any(|scope| scope.find(parent.profile()).is_none()) {
            return true;
        }
        next = parent.parent;
    }
    false
}

/// The templates, the plugins' text and the tools are all those of one current catalog.
fn check_followed(
    reference: &Reference,
    request: &SentRequest,
    commit: &RequestCommit,
    belief: &Belief,
) {
    let SentRequest { session: id, agent, process, host_tools, .. } = request;
    let model = &reference.sessions[id].agents[agent];
    let name = model.profile();
    let templates = &belief.templates;
    let host_version = reference.observed.host_versions[process];
    // The profile of a project that cannot be read stays as it was.
    let project_version = belief.agents_md.or(templates.version_of(Source::ProjectSpecialist));
    let catalogs = reference.tenant_of(id).catalogs_since(commit.acknowledged);
    let is_current = catalogs.iter().any(|catalog| {
        let scope = ProfileScope { host_version, catalog, project_version };
        // A subagent also lacks the tools that its parent lacks.
        let has_right_tools = HOST_TOOLS.iter().all(|(tool, _)| match host_tools.contains(tool) {
            true => scope.allows(name, tool),
            false => !scope.allows(name, tool) || model.parent.is_some(),
        });
        scope.templates(name).as_ref() == Some(templates)
            && templates.show_exactly(&catalog.markers, &belief.catalog)
            && has_right_tools
    });
    ensure!(
        is_current,
        "a request follows the current definition of its profile",
        "{id} {agent} is a {name} with {host_tools:?} and {belief:?} after revision {}",
        commit.acknowledged
    );
    cover(match templates.0.last().map(|it| it.source) {
        Some(Source::HostSpecialist) => "request under the host's profile",
        Some(Source::TenantDefault | Source::TenantSpecialist) => {
            "request under a tenant's profile"
        }
        Some(Source::ProjectSpecialist) if belief.agents_md.is_none() => {
            "request under an unreadable profile"
        }
        Some(Source::ProjectSpecialist) => "request under a project's profile",
        Some(Source::FirstPlugin | Source::LastPlugin) => "request under a plugin's profile",
        _ => "request under the default profile",
    });
}

fn check_pinned(reference: &Reference, request: &SentRequest, templates: &Templates) {
    let SentRequest { session: id, agent, process, .. } = request;
    // At revision 0 the process may have had files that the store never did.
    let oldest = reference.sessions[id].observed.known_at_restore;
    ensure!(
        oldest == 0 || has_meant(reference, (id, *agent), *process, oldest, templates),
        "a restored agent looks its profile up, even if profiles are pinned",
        "{id} {agent} has {templates:?} after revision {oldest}"
    );
}

/// Whether the profile `name` has allowed `tool` at some time since the revision `oldest`, with some
/// version of the project that the session can have read.
fn may_use(
    reference: &Reference,
    id: &SessionId,
    process: ProcessId,
    oldest: Revision,
    name: &str,
    tool: &str,
) -> bool {
    let tenant = reference.tenant_of(id);
    let host_version = reference.observed.host_versions[&process];
    let newest_project = tenant.observed.newest_project;
    let mut projects =
        Vec::from_iter(reference.sessions[id].observed.oldest_project..=newest_project);
    // A stale request can be sent, and its calls run, before the project has been read.
    let may_lack_project = reference.observed.may_lack_project(process)
        || !reference.sessions[id].observed.has_read_project;
    if may_lack_project {
        // The agent may keep the profile of any earlier version.
        projects = Vec::from_iter(0..=newest_project);
    }
    let projects = projects.into_iter().map(Some).chain(may_lack_project.then_some(None));
    projects.rev().any(|project_version| {
        let mut catalogs = tenant.catalogs_since(oldest).iter();
        catalogs.any(|catalog| {
            ProfileScope { host_version, catalog, project_version }.allows(name, tool)
        })
    })
}
