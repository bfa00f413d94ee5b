//! The input of the reconciler.

use std::{path::PathBuf, sync::Arc};

use onbook_protocol::{
    AgentId, Body, Encoded, Fingerprints, Hash, LoadedText, Message, ModeId, Moment, PluginId,
    PluginUpdates, RemovedReminder, SessionContext, SessionStartOutput, Text, Topic,
};

use super::loaded_texts::with_current_versions;
use crate::{
    config::HostRules,
    prompt::{BindingCache, Project, Rendered},
    state::{AgentState, LatestReminders, SessionState},
    tenant::TenantSnapshot,
};

/// What the host has decided and what one agent has been told. Its size does not grow with the
/// history.
#[derive(PartialEq)]
pub struct ReminderFacts {
    pub told: LatestReminders,
    pub removed: Arc<[RemovedReminder]>,
    pub mode: ModeId,
    /// They have the modes' texts.
    pub rules: Arc<HostRules>,
    pub context: Option<Arc<SessionContext>>,
    pub today: String,
    pub folders: Arc<[PathBuf]>,
    /// The time and the fingerprints in the system prompt.
    pub first_rendered_at: Moment,
    pub sections: Encoded<Fingerprints>,
    /// What the system prompt would be, if it is being kept under `append`.
    pub deferred: Option<Arc<Rendered>>,
    /// `false` if the agent could not find out what the plugins should be.
    pub knows_plugins: bool,
    /// The approved plan, if the model can no longer see it.
    pub hidden_plan: Option<Text>,
    /// The skills that the session starts with, if this agent should have any.
    pub opening: Option<Text>,
    /// For each plugin whose `SessionStart` hooks have ever run, the output that still applies.
    pub session_start: Vec<(PluginId, Option<Text>)>,
    /// The texts that skills, commands and hooks have added, with their sources' versions now.
    pub loaded: Vec<(LoadedText, Option<Hash>)>,
    /// Whether the skills listing or the list of profiles may have text from the project.
    pub lists_project_text: bool,
    /// The JSON Schema that the answer to this request must fit.
    pub output_schema: Option<Text>,
}

impl ReminderFacts {
    pub fn new(
        state: &SessionState,
        agent: &AgentState,
        cache: &BindingCache,
        project: Option<&Project>,
        snapshot: &TenantSnapshot,
        now: Moment,
    ) -> Self {
        let catalog = &snapshot.catalog;
        let is_main = agent.id == AgentId::MAIN;
        let choice = snapshot.plugin_updates(state);
        let newest = cache.deferred.as_ref().map_or(&*agent.binding, |it| &it.binding);
        let still_applies = |output: &SessionStartOutput| {
            let is_installed = catalog.hooks().any(|(plugin, _)| output.is_from(plugin));
            (output.plugin.clone(), output.text.clone().filter(|_| is_installed))
        };
        let told = agent.transcript.reminders();
        // A fork of the main agent has copies of its reminders.
        let concerns_agent = |output: &&SessionStartOutput| {
            is_main || told.get(&Topic::SessionStart(output.plugin.clone())).is_some()
        };
        let outputs = state.session_start_outputs.iter().filter(|_| catalog.is_loaded);
        let plan = state.plans.last().filter(|plan| plan.hidden && is_main);
        let is_answer = |it: &&Message| matches!(it.body, Body::Model(_) | Body::Checkpoint(_));
        let last_answer = agent.transcript.iter().rfind(is_answer).map(|answer| answer.id);
        Self {
            told: told.clone(),
            removed: agent.removed_reminders.clone(),
            mode: state.info.mode.clone(),
            rules: catalog.rules.clone(),
            context: state.info.context.clone(),
            today: now.date(),
            folders: state.info.folders.clone(),
            first_rendered_at: agent.binding.first_rendered_at,
            sections: agent.binding.sections.clone(),
            // A change that arrived while the session was being frozen waits until it is unfrozen.
            deferred: cache.deferred.clone().filter(|_| choice != PluginUpdates::Frozen),
            knows_plugins: cache.checked.is_some(),
            hidden_plan: plan.map(|plan| plan.text.clone()),
            opening: newest.opening.clone().filter(|_| agent.parent.is_none()),
            session_start: outputs.filter(concerns_agent).map(still_applies).collect(),
            loaded: match project.filter(|_| catalog.is_loaded) {
                Some(project) => {
                    with_current_versions(&agent.loaded_texts, last_answer, catalog, project)
                }
                None => Vec::new(),
            },
            lists_project_text: project
                .is_none_or(|it| !it.library.skills.is_empty() || !it.library.profiles.is_empty()),
            output_schema: None,
        }
    }
}
