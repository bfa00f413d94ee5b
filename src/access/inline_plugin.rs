//! A plugin that a client sends as JSON, and reads back to edit.

use onbook_protocol::{self as protocol, ModelSettings, PluginFormat, Profile};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Plugin;

/// A plugin that has no files.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InlinePlugin {
    /// Its id: lower-case letters, digits, `-` and `_`.
    name: String,
    version: Option<String>,
    /// The text that it adds to every system prompt.
    instructions: Option<String>,
    #[serde(default)]
    skills: Vec<InlineText>,
    #[serde(default)]
    commands: Vec<InlineText>,
    #[serde(default)]
    agents: Vec<InlineAgent>,
}

/// A skill or a command.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct InlineText {
    name: String,
    description: String,
    text: String,
}

/// A profile.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct InlineAgent {
    name: String,
    #[serde(default)]
    description: String,
    /// The template of its system prompt.
    text: String,
    /// By default, all.
    tools: Option<Vec<String>>,
    #[serde(default)]
    disallowed_tools: Vec<String>,
    model: Option<String>,
    settings: Option<ModelSettings>,
}

impl InlinePlugin {
    /// `None` for a plugin that has files.
    pub fn of(stored: &protocol::Plugin) -> Option<Self> {
        let text = |name: &str, description: &str, text: Option<&str>| InlineText {
            name: name.to_owned(),
            description: description.to_owned(),
            text: text.unwrap_or_default().to_owned(),
        };
        let library = &stored.library;
        (stored.format == PluginFormat::Memory).then(|| Self {
            name: stored.id.to_string(),
            version: stored.version.clone(),
            instructions: library.instructions.as_deref().map(str::to_owned),
            skills: library
                .skills
                .iter()
                .map(|it| text(&it.name, &it.description, it.inline.as_deref()))
                .collect(),
            commands: stored
                .commands
                .iter()
                .map(|it| text(&it.name, &it.description, it.inline.as_deref()))
                .collect(),
            agents: library.profiles.iter().map(InlineAgent::from).collect(),
        })
    }
}

impl From<InlinePlugin> for Plugin {
    fn from(inline: InlinePlugin) -> Self {
        let mut plugin =
            Self::new(inline.name).instructions(&inline.instructions.unwrap_or_default());
        if let Some(version) = inline.version {
            plugin = plugin.version(version);
        }
        for InlineText { name, description, text } in inline.skills {
            plugin = plugin.skill(&name, &description, &text);
        }
        for InlineText { name, description, text } in inline.commands {
            plugin = plugin.command(&name, &description, &text);
        }
        inline.agents.into_iter().map(Profile::from).fold(plugin, Self::profile)
    }
}

impl From<&Profile> for InlineAgent {
    fn from(profile: &Profile) -> Self {
        Self {
            name: profile.name.to_string(),
            description: profile.description.clone(),
            text: profile.template.to_string(),
            tools: profile.tools.clone(),
            disallowed_tools: profile.disallowed_tools.clone(),
            model: profile.model.as_deref().map(str::to_owned),
            settings: profile.settings.as_deref().copied(),
        }
    }
}

impl From<InlineAgent> for Profile {
    fn from(agent: InlineAgent) -> Self {
        let profile = Self::new(&agent.name, &agent.text)
            .description(agent.description)
            .disallowed_tools(agent.disallowed_tools)
            .settings(agent.settings.unwrap_or_default());
        Self { tools: agent.tools, model: agent.model.map(Into::into), ..profile }
    }
}
