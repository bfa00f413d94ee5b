//! Text that a skill, a command or a hook has put into a history.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ids::PluginId, text::Hash};

/// It is noted so that the text can be withdrawn when its source changes or goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadedText {
    pub source: TextSource,
    pub version: Hash,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextSource {
    /// Without a plugin, it is the project's or the tenant's.
    Skill {
        plugin: Option<PluginId>,
        name: String,
    },
    Command {
        plugin: PluginId,
        name: String,
    },
    Hooks(PluginId),
}

impl fmt::Display for TextSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skill { plugin: None, name } => write!(f, "skill {name}"),
            Self::Skill { plugin: Some(plugin), name } => write!(f, "skill {plugin}:{name}"),
            Self::Command { plugin, name } => write!(f, "command {plugin}:{name}"),
            Self::Hooks(plugin) => write!(f, "the hooks of plugin {plugin}"),
        }
    }
}
