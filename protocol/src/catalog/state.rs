//! What a tenant's plugins and files contribute, as it is stored.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    diagnostic::{Diagnostic, Severity},
    hook::CommandHook,
    mcp::McpServer,
    past::{CatalogPast, PluginFiles},
    setting::PluginSetting,
};
use crate::{
    error::codes,
    ids::{Generation, PluginId},
    message::tool_set::ToolFilter,
    model_settings::ModelSettings,
    text::{Hash, HoldsText, Text},
};

/// One generation of a tenant's catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CatalogState {
    /// In install order.
    pub plugins: Vec<Plugin>,
    /// The tenant's own files.
    pub tenant: Library,
    #[serde(default, skip_serializing_if = "CatalogPast::is_default")]
    pub past: CatalogPast,
}

impl CatalogState {
    /// The files of each version of a plugin that this generation or a kept one has.
    pub fn plugin_files(&self) -> impl Iterator<Item = PluginFiles> {
        let kept = self.past.kept.iter().flat_map(|it| it.plugins.iter().cloned());
        self.plugins.iter().map(PluginFiles::from).chain(kept)
    }

    /// The same for the tenant's skills.
    pub fn skill_files(&self) -> impl Iterator<Item = Hash> {
        self.tenant.files.into_iter().chain(self.past.kept.iter().filter_map(|it| it.skills))
    }

    /// The name of the copy that has each of those in the tenant's home, and the hash of its files.
    pub fn copies(&self) -> BTreeMap<String, Hash> {
        let plugins = self.plugin_files().filter_map(|it| Some((it.copy?, it.content)));
        plugins.chain(self.skill_files().map(|it| (Library::skills_copy(it), it))).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plugin {
    pub id: PluginId,
    pub format: PluginFormat,
    pub version: Option<String>,
    pub enabled: bool,
    /// The generation that installed it, or last enabled it.
    #[serde(default)]
    pub enabled_at: Generation,
    /// Where it was installed from, without credentials.
    pub source: PathBuf,
    /// Whether `source` is anything but the plugin's own folder, which is all that a reload reads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unpacked: bool,
    /// Its name in `source`, if that is a marketplace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_as: Option<String>,
    /// The git commit that its files were taken from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// A hash of all its files.
    pub content: Hash,
    /// The hash that its source had when that was last read, if a rollback has replaced that version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_read: Option<Hash>,
    /// The name of its copy in the tenant's home.
    pub copy: Option<String>,
    pub library: Library,
    pub commands: Vec<PluginCommand>,
    pub hooks: Vec<CommandHook>,
    pub servers: Vec<McpServer>,
    /// The servers that the host has switched on or off. An update keeps these choices.
    pub toggles: BTreeMap<String, bool>,
    /// Text that accompanies each of its skills when one is loaded.
    pub skill_instructions: Option<Text>,
    /// The instructions of the skill that every session starts with.
    pub opening: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<PluginSetting>,
}

impl Plugin {
    /// How the source of an uploaded plugin starts.
    pub const UPLOAD: &str = "upload:";

    /// An enabled plugin that contributes nothing yet.
    pub fn new(id: PluginId, format: PluginFormat, source: PathBuf, content: Hash) -> Self {
        Self {
            id,
            format,
            version: None,
            enabled: true,
            enabled_at: 0,
            source,
            unpacked: false,
            listed_as: None,
            commit: None,
            content,
            last_read: None,
            copy: None,
            library: Library::default(),
            commands: Vec::new(),
            hooks: Vec::new(),
            servers: Vec::new(),
            toggles: BTreeMap::new(),
            skill_instructions: None,
            opening: None,
            settings: Vec::new(),
        }
    }

    /// Whether `source` can be read again. One from memory or an upload cannot.
    pub fn has_source(&self) -> bool {
        self.format != PluginFormat::Memory
            && !self.source.to_string_lossy().starts_with(Self::UPLOAD)
    }

    /// A hash of its files and its settings' values, which together decide what it says and does. Plugins
    /// of one marketplace can share a folder, so its name there counts too.
    pub fn revision(&self) -> Hash {
        let values = self.settings.iter().filter_map(|it| Some((&it.name, it.value.as_ref()?)));
        let name = self.listed_as.iter().map(|name| (name, name));
        name.chain(values).fold(self.content, |hash, (name, value)| {
            Hash::of(format!("{hash}{name}={value}").as_bytes())
        })
    }

    /// Replaces each `${user_config.NAME}` in a text for the model. A secret's stays as it is.
    pub fn fill_settings(&self, text: &Text) -> Text {
        self.settings.iter().filter(|it| !it.secret).fold(text.clone(), |text, setting| {
            let value = setting.value_or_default().unwrap_or_default();
            text.replace(&format!("${{{}}}", setting.placeholder()), value).into()
        })
    }

    /// Lists the commands that it would run and the servers that it would connect to.
    pub fn would_run(&self) -> Vec<Diagnostic> {
        let hooks = self.hooks.iter().filter(|hook| hook.event.is_some());
        let hooks = hooks.map(|hook| format!("its {} hook runs {:?}", hook.name, hook.command));
        let servers = self
            .servers
            .iter()
            .map(|it| format!("its MCP server {:?} {}", it.name, it.transport.describe()));
        hooks
            .chain(servers)
            .map(|what| Diagnostic::new(Severity::Info, "would-run", "", what))
            .collect()
    }

    pub fn is_server_enabled(&self, server: &McpServer) -> bool {
        self.toggles.get(&server.name).copied().unwrap_or(server.enabled)
    }
}

codes! {
    /// The agent program that a plugin was written for.
    PluginFormat {
        /// Kimi Code.
        Kimi = "kimi",
        /// Claude Code.
        Claude = "claude",
        /// Codex.
        Codex = "codex",
        /// Gemini CLI.
        Gemini = "gemini",
        /// A bare folder of Agent Skills.
        Skills = "skills",
        /// Onbook itself: the host supplied it from memory.
        Memory = "memory",
    }
}

/// What one plugin, tenant or project offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// A plugin's always-on text, a tenant's `SYSTEM.md`, or a project's AGENTS.md section.
    pub instructions: Option<Text>,
    pub skills: Vec<Skill>,
    pub profiles: Vec<Profile>,
    /// A hash of the files of a tenant's skills, if those have been copied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Hash>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Library {
    /// The name of the copy of a tenant's skills whose files have this hash.
    pub fn skills_copy(files: Hash) -> String {
        format!(".skills-{files}")
    }

    /// Whether an earlier `profile` is missing because its file, or a folder above, was skipped.
    pub fn could_not_read(&self, profile: &Profile) -> bool {
        let file = profile.file_name();
        let is_skipped = |found: &Diagnostic| {
            found.severity != Severity::Info && Path::new(&file).starts_with(&found.file)
        };
        self.profiles.iter().all(|it| it.name != profile.name && it.file_name() != file)
            && self.diagnostics.iter().any(is_skipped)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Its file, relative to the plugin, tenant home or project.
    pub file: PathBuf,
    /// Whether it is hidden from the model, so that only a user can invoke it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub user_only: bool,
    /// Whether it is hidden from users, so that only the model can invoke it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub model_only: bool,
    /// What its arguments should be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Its text, if it has no file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inline: Option<Text>,
    /// A hash of its file, if it is a tenant's or a project's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Hash>,
}

impl Skill {
    /// A skill that both the model and users can invoke.
    pub fn new(name: String, description: String, file: PathBuf) -> Self {
        Self {
            name,
            description,
            file,
            user_only: false,
            model_only: false,
            hint: None,
            inline: None,
            content: None,
        }
    }
}

/// A prompt that a user invokes as `/PLUGIN:NAME`, or as `/NAME` if no other comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginCommand {
    pub name: String,
    pub description: String,
    pub hint: Option<String>,
    /// Its file in the plugin, which is read when it is invoked.
    pub file: PathBuf,
    /// Its text, if the manifest holds that.
    pub inline: Option<String>,
}

/// A kind of agent: a system prompt template, with the tools and model that go with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    #[doc(hidden)]
    pub name: Text,
    #[doc(hidden)]
    pub description: String,
    #[doc(hidden)]
    pub template: Text,
    #[doc(hidden)]
    pub tools: Option<Vec<String>>,
    #[doc(hidden)]
    pub disallowed_tools: Vec<String>,
    #[doc(hidden)]
    pub model: Option<Text>,
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Arc<ModelSettings>>,
    #[doc(hidden)]
    #[serde(default = "yes", skip_serializing_if = "Clone::clone")]
    pub plugins: bool,
    /// Its file, if it is a tenant's or a project's.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
}

fn yes() -> bool {
    true
}

impl Profile {
    /// The profile of an agent that asks for none.
    pub const DEFAULT: &str = "default";

    /// A profile with every tool and the session's model. `template` may use `${variables}`.
    pub fn new(name: &str, template: &str) -> Self {
        Self {
            name: name.into(),
            description: String::new(),
            template: template.into(),
            tools: None,
            disallowed_tools: Vec::new(),
            model: None,
            settings: None,
            plugins: true,
            file: None,
        }
    }

    /// Says what the profile is for.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Offers only these tools.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Never offers these tools.
    pub fn disallowed_tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { disallowed_tools: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Asks for the tenant's model with this name.
    pub fn model(self, name: &str) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// Sets how its agents' models answer. These outrank a model's own settings.
    pub fn settings(self, settings: ModelSettings) -> Self {
        Self { settings: (!settings.is_empty()).then(|| settings.into()), ..self }
    }

    /// With `false`, its agents get no plugin's instructions. A plugin's own profile cannot ask that.
    pub fn plugins(self, plugins: bool) -> Self {
        Self { plugins, ..self }
    }

    #[doc(hidden)]
    pub fn filter(&self) -> ToolFilter {
        ToolFilter::new(self.tools.clone(), self.disallowed_tools.clone())
    }

    /// Format 1 did not record a profile's file, so that is taken to be the usual one.
    #[doc(hidden)]
    pub fn file_name(&self) -> String {
        match &self.file {
            Some(file) => file.to_string_lossy().into_owned(),
            None => format!("agents/{}.md", self.name),
        }
    }
}

impl HoldsText for CatalogState {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        for plugin in &mut self.plugins {
            plugin.skill_instructions.visit_text(visit);
            plugin.opening.visit_text(visit);
        }
        let plugins = self.plugins.iter_mut().map(|plugin| &mut plugin.library);
        for library in plugins.chain([&mut self.tenant]) {
            library.instructions.visit_text(visit);
            for skill in &mut library.skills {
                skill.inline.visit_text(visit);
            }
            for profile in &mut library.profiles {
                visit(&mut profile.template);
            }
        }
    }
}
