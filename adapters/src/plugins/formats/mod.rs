//! One reader for each host's plugins. Each knows where its host looks for a plugin's parts, and
//! passes them to the shared readers.

mod bare;
mod claude;
mod codex;
mod gemini;
mod kimi;

use onbook_protocol::PluginFormat::{self, Claude, Codex, Gemini, Kimi, Skills};
use serde_json::{Map, Value};

use super::builder::PluginBuilder;
use crate::library::{LibraryEntry, LibraryReader};

/// The first manifest that a folder has decides its format.
pub const FORMATS: [FormatReader; 6] = [
    FormatReader { manifest: "kimi.plugin.json", host: Kimi, read: kimi::read },
    FormatReader { manifest: ".kimi-plugin/plugin.json", host: Kimi, read: kimi::read },
    FormatReader { manifest: ".claude-plugin/plugin.json", host: Claude, read: claude::read },
    FormatReader { manifest: ".codex-plugin/plugin.json", host: Codex, read: codex::read },
    FormatReader { manifest: "gemini-extension.json", host: Gemini, read: gemini::read },
    FormatReader { manifest: AGENT_PLUGINS_MANIFEST, host: Codex, read: codex::read_portable },
];

/// The Agent Plugins manifest. Many other files have this name, so it counts only with its
/// `$schema`.
pub const AGENT_PLUGINS_MANIFEST: &str = "plugin.json";

/// A plugin whose manifest is its entry in a marketplace.
pub const LISTED: FormatReader =
    FormatReader { manifest: "marketplace.json", host: Claude, read: claude::read_listed };

/// Whether such an entry names any of the plugin's parts.
pub fn has_components(fields: &Map<String, Value>) -> bool {
    ["skills", "agents", "commands", "hooks", "mcpServers"]
        .iter()
        .any(|key| fields.contains_key(*key))
}

#[derive(Clone, Copy)]
pub struct FormatReader {
    /// The manifest's path. Empty if there is none.
    pub manifest: &'static str,
    pub host: PluginFormat,
    pub read: fn(&mut PluginBuilder),
}

/// The format of a folder that has no manifest, if it is a plugin all the same.
pub fn by_layout(root: &LibraryEntry, reader: &mut LibraryReader) -> Option<FormatReader> {
    let skills = FormatReader { manifest: "", host: Skills, read: bare::read };
    if root.is_skill() {
        return Some(skills);
    }
    if claude::MARKER_PATHS.iter().any(|path| matches!(reader.find(root, path), Ok(Some(_)))) {
        return Some(FormatReader { manifest: "", host: Claude, read: claude::read });
    }
    let has_skills = root.actual_name("skills").is_some()
        || reader.children(root).iter().any(LibraryEntry::is_skill);
    has_skills.then_some(skills)
}
