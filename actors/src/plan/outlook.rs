//! What another catalog would do to one session.

use std::{collections::BTreeMap, sync::Arc};

use onbook_protocol::{
    AgentId, Binding, Body, Encoded, ExemptReason, PluginUpdates, Result, ToolChanges,
    ToolDefinition, ToolSet,
};

use crate::{
    context::{ReminderFacts, rolled_back_reminders},
    mailbox::SessionView,
    prompt::{BindingCache, Project, RefreshKind, RenderInputs, Rendered},
    state::{AgentState, window::ContextSize},
    tenant::TenantSnapshot,
};

#[derive(Default)]
pub struct SessionOutlook {
    pub agents: Vec<AgentOutlook>,
    pub exempt: Option<ExemptReason>,
    /// Whether an agent would keep its system prompt, and be told of the change by a reminder.
    pub is_reminded: bool,
}

pub struct AgentOutlook {
    pub before: Arc<Binding>,
    /// `None` if the binding would stay.
    pub after: Option<Binding>,
    /// Its size, if it has made a request that a provider may have cached.
    pub cached: Option<ContextSize>,
    /// The weight of its history from the first reminder that a rollback would take out.
    pub rewritten_history: usize,
    /// Whether its tools follow plugins' MCP servers.
    pub takes_servers: bool,
    /// Whether its model is told of new tools in mid-conversation, which keeps the cache.
    pub has_native_updates: bool,
}

impl SessionOutlook {
    /// Fails as the session's round would.
    pub fn new(view: &SessionView<'_>, project: &Project, next: &TenantSnapshot) -> Result<Self> {
        let policy = next.plugin_updates(view.state);
        let is_rollback =
            next.catalog.state.past.rollbacks != view.snapshot.catalog.state.past.rollbacks;
        let mut outlook = Self::default();
        let mut tools = BTreeMap::<AgentId, Encoded<ToolSet>>::new();
        for agent in view.state.agents() {
            let parent_tools = agent.parent.and_then(|parent| tools.get(&parent));
            let (cache, after) = refresh(view, agent, project, next, parent_tools.map(|it| &**it))?;
            outlook.exempt = outlook.exempt.or(cache.exemption(policy, &next.catalog));
            outlook.is_reminded |=
                after.as_ref().is_none_or(|it| it.prompt == agent.binding.prompt)
                    && told(&cache, after.as_ref().unwrap_or(&agent.binding))
                        != told(view.cache.binding(agent.id), &agent.binding)
                    && policy == PluginUpdates::Append
                    && !is_rollback;
            let rewritten_history = match is_rollback {
                true => rewritten_history(view, agent, after.as_ref(), &cache, project, next),
                false => 0,
            };
            tools.insert(agent.id, after.as_ref().unwrap_or(&agent.binding).tools.clone());
            outlook.agents.push(AgentOutlook {
                before: agent.binding.clone(),
                after,
                cached: (agent.last_model.is_some() && !agent.just_compacted).then(|| agent.size()),
                rewritten_history,
                takes_servers: policy != PluginUpdates::Frozen && view.may_use_servers(agent),
                has_native_updates: !agent.tool_history.is_empty(),
            });
        }
        Ok(outlook)
    }
}

fn refresh(
    view: &SessionView<'_>,
    agent: &AgentState,
    project: &Project,
    next: &TenantSnapshot,
    parent_tools: Option<&ToolSet>,
) -> Result<(BindingCache, Option<Binding>)> {
    let cache = view.cache.binding(agent.id);
    let goal = next.refresh_goal(view.state, agent, RefreshKind::Follow);
    if !cache.is_behind(&goal, &next.catalog) {
        return Ok((cache.clone(), None));
    }
    let first_rendered_at = agent.binding.first_rendered_at;
    let inputs = RenderInputs { catalog: &next.catalog, project, first_rendered_at, parent_tools };
    cache.refresh(&agent.binding, &goal, &inputs)
}

fn rewritten_history(
    view: &SessionView<'_>,
    agent: &AgentState,
    binding: Option<&Binding>,
    cache: &BindingCache,
    project: &Project,
    next: &TenantSnapshot,
) -> usize {
    if !agent.transcript.iter().any(|message| matches!(message.body, Body::Reminder(_))) {
        return 0;
    }
    let mut refreshed = agent.clone();
    if let Some(binding) = binding {
        refreshed.binding = binding.clone().into();
    }
    let facts = ReminderFacts::new(view.state, &refreshed, cache, Some(project), next, view.now);
    let removed = rolled_back_reminders(&agent.transcript, &facts);
    let rewritten = agent.transcript.iter().skip_while(|it| Some(&it.id) != removed.first());
    rewritten.map(|message| message.body.weight()).sum()
}

/// The parts of a prompt that an agent believes in, once its reminders are counted.
fn told<'a>(cache: &'a BindingCache, stored: &'a Binding) -> impl PartialEq + 'a {
    let binding = cache.deferred.as_deref().map_or(stored, |Rendered { binding, .. }| binding);
    (&binding.sections, &binding.opening)
}

pub fn tool_changes(before: &ToolSet, after: &ToolSet) -> ToolChanges {
    let by_name = |tools: &ToolSet| {
        BTreeMap::<_, Arc<ToolDefinition>>::from_iter(
            tools.0.iter().map(|it| (it.name.clone(), it.clone())),
        )
    };
    changes_by_name(&by_name(before), &by_name(after))
}

pub fn changes_by_name<T: PartialEq>(
    before: &BTreeMap<String, T>,
    after: &BTreeMap<String, T>,
) -> ToolChanges {
    let mut changes = ToolChanges::default();
    for (name, new) in after {
        match before.get(name) {
            None => changes.gained.push(name.clone()),
            Some(old) if old != new => changes.changed.push(name.clone()),
            Some(_) => {}
        }
    }
    changes.lost.extend(before.keys().filter(|name| !after.contains_key(*name)).cloned());
    changes
}
