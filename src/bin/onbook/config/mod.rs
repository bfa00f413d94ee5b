//! The configuration file.

mod mcp;
mod models;
mod server;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use onbook::{
    Effect, Error, Limits, ModeId, OnStale, Period, PluginUpdates, ProfileUpdates, Result, Sandbox,
    TenantId, ToolRule, internal::decode_text,
};
use serde::Deserialize;

pub use self::models::{ModelConfig, ProviderApi, ProviderConfig, check_one_key_source};
use self::{mcp::McpServerConfig, server::ServerConfig};

pub const FILE_NAME: &str = "onbook.toml";
pub const MAX_BYTES: usize = 16 << 20;

/// The contents of `onbook.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub store: Option<String>,
    pub workers: Option<NonZeroUsize>,
    pub convergence_timeout_ms: Option<u64>,
    pub on_stale: OnStale,
    pub profile_updates: ProfileUpdates,
    pub instructions: Option<String>,
    pub instructions_file: Option<PathBuf>,
    pub idle_unload_ms: Option<u64>,
    pub resume_within_ms: Option<u64>,
    pub io_timeout_ms: Option<NonZeroU64>,
    pub fetch_timeout_ms: Option<NonZeroU64>,
    pub model_timeout_ms: Option<NonZeroU64>,
    pub tool_timeout_ms: Option<NonZeroU64>,
    pub hook_timeout_ms: Option<NonZeroU64>,
    pub permission_timeout_ms: Option<NonZeroU64>,
    pub model_retry_ms: Option<u64>,
    pub model_retries: Option<u32>,
    pub context_window: Option<NonZeroU64>,
    pub compaction_tail: Option<u64>,
    pub limits: Limits,
    pub sandbox: Sandbox,
    pub server: ServerConfig,
    pub providers: BTreeMap<String, ProviderConfig>,
    /// By `PROVIDER/NAME`.
    pub models: BTreeMap<String, ModelConfig>,
    pub tenants: BTreeMap<TenantId, TenantConfig>,
    /// The MCP servers of the `default` tenant.
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
    pub modes: BTreeMap<ModeId, ModeConfig>,
    /// The file's folder, where its relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// A `[tenants.ID]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TenantConfig {
    pub model: Option<String>,
    pub other_models: Vec<String>,
    pub api_key_env: Option<String>,
    pub api_key_file: Option<PathBuf>,
    pub workspace: Option<PathBuf>,
    pub plugin_updates: Option<PluginUpdates>,
    pub max_concurrent_turns: Option<usize>,
    pub max_connections: Option<usize>,
    pub max_sessions: Option<usize>,
    pub token_quota: Option<TokenQuota>,
    pub allow_commands: Option<bool>,
    pub allowed_hosts: Option<Vec<String>>,
    pub plugin_env: Vec<String>,
    /// By a tool's name, in which `*` stands for any characters.
    pub tool_rules: BTreeMap<String, ToolRule>,
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
}

/// A tenant's `token_quota`.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenQuota {
    /// Input and output together.
    pub tokens: u64,
    pub period: Period,
}

/// A `[modes.ID]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModeConfig {
    pub name: Option<String>,
    pub enter: String,
    pub leave: String,
    pub effects: Option<Vec<Effect>>,
}

impl Config {
    /// Reads the file at `explicit_path`, or else the one in the home, which may be missing.
    pub fn load(explicit_path: Option<&Path>, home: &Path) -> Result<Self> {
        let path = explicit_path.map_or_else(|| home.join(FILE_NAME), Path::to_owned);
        let invalid = |problem: String| Error::invalid(format!("{}: {problem}", path.display()));
        let mut bytes = Vec::new();
        let read = File::open(&path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| (error.kind(), error)) {
            Ok(size) if size > MAX_BYTES => {
                return Err(invalid(format!("a configuration may have {MAX_BYTES} bytes")));
            }
            Ok(_) => {}
            Err((ErrorKind::NotFound | ErrorKind::NotADirectory, _)) if explicit_path.is_none() => {
            }
            Err((_, error)) => {
                return Err(invalid(format!("cannot read the configuration: {error}")));
            }
        }
        let text = decode_text(&bytes)
            .map_err(|why| Error::invalid(format!("{} {why}", path.display())))?;
        let config = Self::parse(&text).map_err(invalid)?;
        Ok(Self { folder: path.parent().unwrap_or(home).to_owned(), ..config })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let document =
            toml::Deserializer::parse(text).map_err(|error| redacted_error(&error, text))?;
        serde_path_to_error::deserialize(document).map_err(|error| {
            format!("{} (at {})", redacted_error(error.inner(), text), error.path())
        })
    }

    /// The files that this one names, and that tools and plugins must not read.
    pub fn private_files(&self) -> impl Iterator<Item = PathBuf> {
        let of_providers = self.providers.values().map(|provider| &provider.api_key_file);
        let of_tenants = self.tenants.values().map(|tenant| &tenant.api_key_file);
        let files = of_providers.chain(of_tenants).chain([&self.instructions_file]).flatten();
        // An empty name would make the whole folder private.
        files.filter(|file| file.file_name().is_some()).map(|file| self.folder.join(file))
    }

    /// The host's instructions, from whichever key gives them.
    pub fn read_instructions(&self) -> Result<String> {
        let Some(file) = &self.instructions_file else {
            return Ok(self.instructions.clone().unwrap_or_default());
        };
        if self.instructions.is_some() {
            return Err(Error::invalid("set `instructions` or `instructions_file`, not both"));
        }
        let path = self.folder.join(file);
        let invalid =
            |problem| Error::invalid(format!("instructions_file {} {problem}", path.display()));
        let limit = self.limits.file_bytes;
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| invalid(format!("cannot be read: {error}")))? > limit {
            return Err(invalid(format!("is over file_bytes, which is {limit}")));
        }
        decode_text(&bytes).map_err(|why| invalid(why.to_string()))
    }
}

/// The parser's message with its line number. The line itself and any string value in the message
/// are left out, because they may hold a secret.
fn redacted_error(error: &toml::de::Error, text: &str) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    let message = error.message().trim_end();
    let quoted = message.strip_prefix("invalid type: string ");
    match quoted.and_then(|rest| rest.rsplit_once(", expected")) {
        Some((_, expected)) => format!("line {line}: invalid type: string, expected{expected}"),
        None => format!("line {line}: {message}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_has_its_line_and_the_parsers_message_but_no_string_value() {
        for (text, start) in [
            ("\nmodle = 'SECRET'", "line 2: unknown field `modle`, expected one of `model`,"),
            ("workers = 'SECRET'", "line 1: invalid type: string, expected "),
            ("\n\nmodel = 'SECRET", "line 3: "),
            ("providers.a.headers.X = ['SECRET']", "line 1: give each header's value as a string"),
        ] {
            let message = Config::parse(text).err().unwrap();
            assert!(message.starts_with(start) && !message.contains("SECRET"), "{message}");
        }
    }
}
