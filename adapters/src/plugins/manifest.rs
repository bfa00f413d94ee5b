//! Finds a plugin's manifest, and with it the plugin's format and name.

use std::path::PathBuf;

use onbook_actors::ports::ListedPlugin;
use onbook_protocol::{Error, ErrorCode, ErrorDetail, PluginFormat, PluginId, Result, Severity};
use serde_json::{Map, Value};

use super::{
    formats::{self, AGENT_PLUGINS_MANIFEST, FORMATS, FormatReader},
    json::parse_object,
    marketplace::MARKETPLACE_FILES,
};
use crate::{
    fs::FileError,
    library::{LibraryEntry, LibraryReader},
};

/// The keys of a marketplace's entry that say nothing about the plugin itself.
const LISTING_KEYS: [&str; 3] = ["source", "strict", "policy"];

/// A plugin's manifest. A folder that needs none gets an empty one.
pub struct PluginManifest {
    pub format: FormatReader,
    pub name: String,
    pub file: PathBuf,
    pub fields: Map<String, Value>,
}

impl PluginManifest {
    pub fn find(root: &LibraryEntry, reader: &mut LibraryReader) -> Result<Self> {
        if let Some(manifest) = Self::read(root, reader)? {
            return Ok(manifest);
        }
        if let Some(format) = formats::by_layout(root, reader) {
            let name = root.real.file_name().unwrap_or_default().to_string_lossy().into();
            return Ok(Self { format, name, file: PathBuf::new(), fields: Map::new() });
        }
        let refuse = |advice: &str| {
            let message = format!("{} has no manifest; {advice}", root.real.display());
            Error::new(ErrorCode::PluginInvalid, message)
        };
        if MARKETPLACE_FILES.iter().any(|file| matches!(reader.find(root, file), Ok(Some(_)))) {
            let error = refuse("it is a marketplace, so list its plugins and name one");
            return Err(error.with_detail(ErrorDetail::Marketplace));
        }
        Err(refuse(
            "give the folder that holds kimi.plugin.json, .kimi-plugin, .claude-plugin, .codex-plugin, \
             gemini-extension.json or SKILL.md",
        ))
    }

    /// A marketplace's entry adds the keys that the plugin's own manifest lacks. It is the whole manifest if
    /// there is none, or if it is not `strict`. The name is always the entry's, which is what the installer
    /// chose. Otherwise its author could choose whose place, settings and secrets it takes.
    pub fn of_listed(
        root: &LibraryEntry,
        reader: &mut LibraryReader,
        listed: &ListedPlugin,
    ) -> Result<Self> {
        let mut fields = listed.fields.clone();
        fields.retain(|key, _| !LISTING_KEYS.contains(&key.as_str()));
        let is_strict = listed.fields.get("strict") != Some(&Value::Bool(false));
        let name = listed.summary.name.clone();
        match Self::read(root, reader)? {
            Some(own) if is_strict || !formats::has_components(&fields) => {
                fields.extend(own.fields);
                Ok(Self { name, fields, ..own })
            }
            _ => Ok(Self {
                format: formats::LISTED,
                name,
                file: formats::LISTED.manifest.into(),
                fields,
            }),
        }
    }

    fn read(root: &LibraryEntry, reader: &mut LibraryReader) -> Result<Option<Self>> {
        let folder = root.real.file_name().unwrap_or_default().to_string_lossy();
        for format in FORMATS {
            let refuse = |error: FileError| {
                let path = root.real.join(format.manifest);
                let (code, comma) = match error {
                    FileError::TooLarge(_) | FileError::OverLimit(..) => {
                        (ErrorCode::LimitExceeded, "")
                    }
                    FileError::Malformed { .. } => (ErrorCode::PluginInvalid, ","),
                    _ => (ErrorCode::PluginInvalid, ""),
                };
                Error::new(code, format!("{}{comma} {error}", path.display()))
            };
            let Some(file) = reader.find(root, format.manifest).map_err(refuse)? else { continue };
            let text = reader.text(&file, reader.limits.file_bytes).map_err(refuse)?;
            if format.manifest == AGENT_PLUGINS_MANIFEST && !text.contains("agent-plugins.org") {
                continue;
            }
            let fields = parse_object(&text).map_err(refuse)?;
            let name = name(&text, &fields, format.host, &folder).map_err(refuse)?;
            let manifest = Self { format, name, file: file.display_path, fields };
            manifest.note_other_manifests(root, reader);
            return Ok(Some(manifest));
        }
        Ok(None)
    }

    fn note_other_manifests(&self, root: &LibraryEntry, reader: &mut LibraryReader) {
        let is_other_host = |it: &&FormatReader| {
            it.host != self.format.host && it.manifest != AGENT_PLUGINS_MANIFEST
        };
        for other in FORMATS.iter().filter(is_other_host) {
            if let Ok(Some(file)) = reader.find(root, other.manifest) {
                let message = format!("is not read, as {} comes first", self.file.display());
                reader.report(Severity::Info, "other-manifest", &file.display_path, message);
            }
        }
    }
}

/// The plugin id for a name that the plugin's own host allows.
pub fn id(name: &str) -> PluginId {
    let legal = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let plain = name.chars().map(legal).collect::<String>().to_ascii_lowercase();
    let plain = plain.trim_start_matches(['-', '_']);
    plain.parse().ok().filter(|_| name.is_ascii()).unwrap_or_else(|| {
        // The replaced characters may be all that distinguishes this name from another, so a hash
        // is added.
        let hash = blake3::hash(name.as_bytes()).to_hex();
        let id = format!("{:.55}-{hash:.8}", plain.trim_end_matches('-'));
        id.trim_start_matches('-').parse().expect("it is short, and has only legal characters")
    })
}

fn name(
    text: &str,
    fields: &Map<String, Value>,
    host: PluginFormat,
    folder: &str,
) -> Result<String, FileError> {
    let written = fields.get("name").and_then(Value::as_str).filter(|it| !it.trim().is_empty());
    let Some(name) = written.or((host == PluginFormat::Codex).then_some(folder)) else {
        let advice = r#"the plugin has no name; add one, as in "name": "my-plugin""#.into();
        return Err(FileError::Malformed { line: 1, advice });
    };
    // Kimi Code has the same rule for names as Onbook, and no host accepts a path as a name.
    let is_strict = host == PluginFormat::Kimi || name.contains(['/', '\\']);
    match name.parse::<PluginId>() {
        Err(cause) if is_strict => {
            let has_name = |line: &str| line.contains(r#""name""#) && line.contains(name);
            // A name that is written with escapes does not appear literally in the text.
            let has_key = || text.lines().position(|line| line.contains(r#""name""#));
            let line = text.lines().position(has_name).or_else(has_key).unwrap_or(0) + 1;
            Err(FileError::Malformed { line, advice: cause.to_string() })
        }
        _ => Ok(name.to_owned()),
    }
}
