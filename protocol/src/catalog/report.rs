//! What callers learn about a tenant's plugins and changes to them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    diagnostic::Diagnostic,
    setting::{PluginSetting, SettingChange},
    state::{CatalogState, Plugin, PluginFormat},
};
use crate::{
    error::codes,
    ids::{Generation, PluginId, SessionId},
};

/// How many sessions a list in a report or a plan names.
pub(super) const MAX_LISTED_SESSIONS: usize = 100;

codes! {
    /// What a mutation changed.
    ChangeKind {
        /// Plugins or the tenant's files: system prompts are rendered again.
        Catalog = "catalog",
        /// An MCP server was switched on or off: tools follow, and no system prompt is rendered.
        Mcp = "mcp",
        /// Nothing.
        None = "none",
    }
}

/// What was done to a catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mutation {
    /// A plugin was installed or updated.
    Install(PluginId),
    /// A plugin was enabled.
    Enable(PluginId),
    /// A plugin was disabled.
    Disable(PluginId),
    /// A plugin was removed.
    Remove(PluginId),
    /// One of a plugin's MCP servers was switched on or off.
    SetMcp {
        /// Whose server it is.
        plugin: PluginId,
        /// The server's name.
        server: String,
        /// Whether it is now on.
        enabled: bool,
    },
    /// Some of a plugin's settings were changed.
    Configure(PluginId),
    /// The plugins and the tenant's files were read again.
    Reload,
    /// Several changes were applied together.
    Apply,
    /// The plugins and tenant files of this earlier generation were brought back.
    Rollback(Generation),
    /// A damaged catalog was replaced.
    Repair,
    /// Another process changed the catalog.
    Elsewhere,
}

/// The notice of a committed change. It is sent before sessions converge.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The generation now in force.
    pub generation: Generation,
    /// What changed.
    pub kind: ChangeKind,
    /// What was done.
    pub mutation: Mutation,
}

impl Change {
    #[doc(hidden)]
    pub fn new(generation: Generation, kind: ChangeKind, mutation: Mutation) -> Self {
        Self { generation, kind, mutation }
    }
}

/// How a mutation went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// The generation now in force.
    pub generation: Generation,
    /// What changed.
    pub kind: ChangeKind,
    /// What was done, and to which plugin.
    #[serde(skip)]
    pub mutation: Mutation,
    /// Each plugin and tenant file that changed.
    pub changes: Vec<ItemChange>,
    /// How many live sessions have the change in their next request.
    pub converged: usize,
    /// The live sessions that keep something older by choice.
    pub exempt: Exempt,
    /// Sessions that had not finished by the deadline. They catch up by themselves.
    pub late: Vec<SessionId>,
    /// Sessions that could not converge. They try again before their next request.
    pub failed: Vec<SessionId>,
    /// Findings about the files read, and about sessions and participants that failed.
    pub diagnostics: Vec<Diagnostic>,
    /// How long it all took.
    pub elapsed_ms: u64,
}

impl Report {
    #[doc(hidden)]
    pub fn new(change: &Change, diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            generation: change.generation,
            kind: change.kind,
            mutation: change.mutation.clone(),
            changes: Vec::new(),
            converged: 0,
            exempt: Exempt::default(),
            late: Vec::new(),
            failed: Vec::new(),
            diagnostics,
            elapsed_ms: 0,
        }
    }
}

/// What became of one plugin, or one of the tenant's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ItemChange {
    /// Which of the two it is.
    pub kind: CatalogItem,
    /// The plugin's id, or the file's path in the tenant's folder.
    pub name: String,
    /// What became of it.
    pub change: ItemDifference,
    /// Its version before, unless it is new. That is a short hash if no manifest states one.
    pub from_version: Option<String>,
    /// Its version now, unless it has gone.
    pub to_version: Option<String>,
    /// Where a plugin was installed from.
    pub source: Option<String>,
    /// Where it had been installed from, if that was elsewhere.
    pub previous_source: Option<String>,
    /// The git commit that its files are from.
    pub commit: Option<String>,
    /// The settings of a plugin that now have another value.
    #[serde(default)]
    pub settings: Vec<SettingChange>,
}

impl fmt::Display for ItemChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.kind == CatalogItem::Plugin { "plugin " } else { "" };
        write!(f, "{} {kind}{}", self.change, self.name)?;
        match (&self.from_version, &self.to_version) {
            (Some(from), Some(to)) if from != to => write!(f, " {from} -> {to}")?,
            (_, Some(version)) | (Some(version), _) => write!(f, " {version}")?,
            _ => {}
        }
        if let Some(source) = &self.source {
            write!(f, " from {source}")?;
        }
        if let Some(commit) = &self.commit {
            write!(f, " at {commit:.12}")?;
        }
        if let Some(previous) = &self.previous_source {
            write!(f, ", in place of the one from {previous}")?;
        }
        for setting in &self.settings {
            write!(f, "; {setting}")?;
        }
        Ok(())
    }
}

codes! {
    /// A kind of thing in a catalog.
    CatalogItem {
        /// A plugin.
        Plugin = "plugin",
        /// One of the tenant's files.
        File = "file",
    }
}

codes! {
    /// What became of a plugin or a file.
    ItemDifference {
        /// It is new.
        Added = "added",
        /// It has gone.
        Removed = "removed",
        /// It has other content or settings.
        Changed = "changed",
        /// The plugin was enabled.
        Enabled = "enabled",
        /// The plugin was disabled.
        Disabled = "disabled",
    }
}

/// The sessions that do not have a change, by their own choice or the host's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Exempt {
    /// How many they are.
    pub count: usize,
    /// The first 100.
    pub sessions: Vec<ExemptSession>,
}

impl Exempt {
    /// Adds `count` sessions, of which some are named.
    #[doc(hidden)]
    pub fn add(&mut self, count: usize, named: impl IntoIterator<Item = ExemptSession>) {
        self.count += count;
        let room = MAX_LISTED_SESSIONS.saturating_sub(self.sessions.len());
        self.sessions.extend(named.into_iter().take(room));
    }
}

/// One of the [`Exempt`] sessions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ExemptSession {
    /// The session.
    pub session_id: SessionId,
    /// Why it does not have the change.
    pub reason: ExemptReason,
}

codes! {
    /// Why a session does not have a change.
    ExemptReason {
        /// It follows plugins as `frozen`.
        Frozen = "frozen",
        /// One of its agents keeps an older definition of its profile.
        Pinned = "pinned",
        /// The profile of one of its agents leaves out the text that changed.
        Template = "template",
    }
}

/// A tenant's plugins, in install order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginList {
    /// The generation that the list describes.
    pub generation: Generation,
    /// The oldest generation that is kept. So is each one after it.
    pub oldest_generation: Generation,
    /// The plugins.
    pub plugins: Vec<PluginSummary>,
    /// The room that their instructions take in a system prompt.
    pub budget: Budget,
    /// What is shadowed or left out because these plugins, profiles and files are used together,
    /// and the required settings that have no value.
    pub conflicts: Vec<Diagnostic>,
}

/// The room for plugins' instructions in a system prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Budget {
    /// The most bytes that the blocks may total.
    pub limit: usize,
    /// The bytes of those that fit.
    pub used: usize,
    /// One for each enabled plugin with instructions, in install order.
    pub blocks: Vec<BudgetBlock>,
}

/// One plugin's claim on the [`Budget`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct BudgetBlock {
    /// The plugin.
    pub plugin: PluginId,
    /// The size of its block, annotation included.
    pub bytes: usize,
    /// Whether the block is left out, because it does not fit.
    pub skipped: bool,
}

crate::constructors! {
    ItemChange {
        kind: CatalogItem, name: String, change: ItemDifference, from_version: Option<String>,
        to_version: Option<String>, source: Option<String>, previous_source: Option<String>,
        commit: Option<String>, settings: Vec<SettingChange>
    }
    ExemptSession { session_id: SessionId, reason: ExemptReason }
    Budget { limit: usize, used: usize, blocks: Vec<BudgetBlock> }
    BudgetBlock { plugin: PluginId, bytes: usize, skipped: bool }
}

impl PluginList {
    #[doc(hidden)]
    pub fn new(
        generation: Generation,
        state: &CatalogState,
        budget: Budget,
        conflicts: Vec<Diagnostic>,
    ) -> Self {
        Self {
            generation,
            oldest_generation: state.past.kept.first().map_or(generation, |it| it.generation),
            plugins: state.plugins.iter().map(PluginSummary::of).collect(),
            budget,
            conflicts,
        }
    }
}

/// What a plugin contributes, by name. It never holds the instruction text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PluginSummary {
    /// Its name.
    pub id: PluginId,
    /// The agent program that it was written for.
    pub format: PluginFormat,
    /// The version in its manifest.
    pub version: Option<String>,
    /// Where it was installed from. The `user` role is not told.
    pub source: Option<String>,
    /// Its name there, if that is a marketplace.
    pub listed_as: Option<String>,
    /// The git commit that its files are from.
    pub commit: Option<String>,
    /// Whether sessions get it.
    pub enabled: bool,
    /// Whether it has text that every session is told.
    pub has_instructions: bool,
    /// Its skills.
    pub skills: Vec<String>,
    /// Its profiles.
    pub agents: Vec<String>,
    /// Its commands.
    pub commands: Vec<String>,
    /// Its MCP servers.
    pub mcp_servers: Vec<String>,
    /// The events that it has hooks for.
    pub hook_events: Vec<String>,
    /// The settings that it asks for.
    pub settings: Vec<PluginSetting>,
    /// Findings about its files.
    pub diagnostics: Vec<Diagnostic>,
}

impl PluginSummary {
    #[doc(hidden)]
    pub fn of(plugin: &Plugin) -> Self {
        let library = &plugin.library;
        Self {
            id: plugin.id.clone(),
            format: plugin.format,
            version: plugin.version.clone(),
            source: Some(plugin.source.to_string_lossy().into_owned()),
            listed_as: plugin.listed_as.clone(),
            commit: plugin.commit.clone(),
            enabled: plugin.enabled,
            has_instructions: library.instructions.is_some() || plugin.opening.is_some(),
            skills: sorted(library.skills.iter().map(|skill| skill.name.as_str())),
            agents: sorted(library.profiles.iter().map(|profile| profile.name.as_str())),
            commands: sorted(plugin.commands.iter().map(|command| command.name.as_str())),
            mcp_servers: sorted(plugin.servers.iter().map(|server| server.name.as_str())),
            hook_events: sorted(plugin.hooks.iter().map(|hook| hook.name.as_str())),
            settings: plugin.settings.clone(),
            diagnostics: library.diagnostics.clone(),
        }
    }
}

/// A command that users can type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CommandSummary {
    /// What follows the `/`.
    pub name: String,
    /// What it does.
    pub description: String,
    /// What its arguments should be.
    pub hint: Option<String>,
}

impl CommandSummary {
    #[doc(hidden)]
    pub fn new(name: String, description: &str, hint: Option<&str>) -> Self {
        Self { name, description: description.to_owned(), hint: hint.map(str::to_owned) }
    }
}

fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    names.collect::<std::collections::BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}
