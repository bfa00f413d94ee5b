//! The configuration file.

mod jwt;
mod mcp;
mod models;
mod server;
mod tenant;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{ErrorKind, Read},
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use onbook::{
    Effect, Error, Limits, ModeId, OnStale, ProfileUpdates, Result, Sandbox, TenantId, ToolRule,
    internal::{BuiltinToolName, decode_text},
};
use serde::Deserialize;

use self::{mcp::McpServerConfig, server::ServerConfig};
pub use self::{
    models::{ModelConfig, ProviderApi, ProviderConfig, check_one_key_source, provider_of},
    tenant::{TenantConfig, UserQuota},
};

pub const FILE_NAME: &str = "onbook.toml";
pub const MAX_BYTES: usize = 16 << 20;
/// The keys that a running server can follow.
#[rustfmt::skip]
const RELOADED_KEYS: &[&str] = &[
    "base_url", "builtin_tools", "instructions", "instructions_file", "mcp_servers", "model", "models",
    "modes", "providers", "tenant_defaults", "tenants", "tool_rules",
];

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
    pub keep_generations: Option<NonZeroUsize>,
    pub instructions: Option<String>,
    pub instructions_file: Option<PathBuf>,
    pub builtin_tools: Option<Vec<BuiltinToolName>>,
    /// By a tool's name, in which `*` stands for any characters.
    pub tool_rules: BTreeMap<String, ToolRule>,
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
    pub tenant_defaults: TenantConfig,
    pub tenants: BTreeMap<TenantId, TenantConfig>,
    /// The MCP servers of the `default` tenant.
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
    pub modes: BTreeMap<ModeId, ModeConfig>,
    /// The file's folder, where its relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
    /// The values that are read only at a start, by their dotted keys.
    #[serde(skip)]
    pub start_values: BTreeMap<String, toml::Value>,
    /// Whether the file exists and sets anything.
    #[serde(skip)]
    pub has_keys: bool,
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
        let config = serde_path_to_error::deserialize(document).map_err(|error| {
            format!("{} (at {})", redacted_error(error.inner(), text), error.path())
        })?;
        let values: toml::Table =
            toml::from_str(text).map_err(|error| redacted_error(&error, text))?;
        Ok(Self { has_keys: !values.is_empty(), start_values: start_values(values), ..config })
    }

    /// The keys that differ from those of `running`, and that only a restart applies.
    pub fn keys_that_need_restart(&self, running: &Self) -> Vec<String> {
        let keys = BTreeSet::from_iter(self.start_values.keys().chain(running.start_values.keys()));
        let differs = |key: &&String| self.start_values.get(*key) != running.start_values.get(*key);
        keys.into_iter().filter(differs).cloned().collect()
    }

    /// A tenant's settings: its `own` over the defaults.
    pub fn with_tenant_defaults(&self, id: &TenantId, own: TenantConfig) -> TenantConfig {
        let mut defaults = self.tenant_defaults.clone();
        // No two tenants share a folder.
        defaults.workspace = defaults.workspace.map(|folder| folder.join(id.as_str()));
        // A key is sent only to the provider that it was given for.
        let default_provider = defaults.model.as_deref().or(self.model.as_deref()).map(provider_of);
        if own.model.as_deref().is_some_and(|own| Some(provider_of(own)) != default_provider) {
            defaults.api_key_env = None;
            defaults.api_key_file = None;
        }
        own.over(defaults)
    }

    /// The files that this one names, and that tools and plugins must not read.
    pub fn private_files(&self) -> impl Iterator<Item = PathBuf> {
        let of_providers = self.providers.values().map(|provider| &provider.api_key_file);
        let of_tenants =
            self.tenants.values().chain([&self.tenant_defaults]).map(|tenant| &tenant.api_key_file);
        let of_server = self.server.jwt.iter().map(|jwt| &jwt.jwks_file);
        let files = of_providers
            .chain(of_tenants)
            .chain(of_server)
            .chain([&self.instructions_file])
            .flatten();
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

fn start_values(file: toml::Table) -> BTreeMap<String, toml::Value> {
    let mut values = BTreeMap::new();
    for (key, value) in file.into_iter().filter(|(key, _)| !RELOADED_KEYS.contains(&key.as_str())) {
        match value {
            toml::Value::Table(table) => {
                values.extend(
                    table.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)),
                );
            }
            value => drop(values.insert(key, value)),
        }
    }
    values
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
            (
                "\n[models.echo]\nprice = { input = -1, output = 2 }",
                "line 3: -1 is not an amount of money",
            ),
            ("[models.echo]\nprice = { input = 1 }", "line 2: missing field `output`"),
            (
                "[tenants.a.tool_rules]\nshell = 'deny'\nread = 'maybe'",
                "line 3: unknown variant `maybe`",
            ),
            ("\nbuiltin_tools = ['bash']", "line 2: \"bash\" is not a built-in tool"),
            (
                "[tenant_defaults]\nuser_quota = { period = 'day' }",
                "line 2: give `tokens` or `cost`",
            ),
        ] {
            let message = Config::parse(text).err().unwrap();
            assert!(message.starts_with(start) && !message.contains("SECRET"), "{message}");
        }
    }

    #[test]
    fn only_changed_keys_that_a_reload_cannot_apply_need_a_restart() {
        let running = Config::parse(
            "workers = 2\nmodel = 'a/b'\n[limits]\nturn_steps = 5\n[server]\nlisten = '1'",
        )
        .unwrap();
        let edited = Config::parse(
            "model = 'a/c'\nio_timeout_ms = 9\n[limits]\nturn_steps = 5\n[server]\nlisten = '2'",
        )
        .unwrap();
        assert_eq!(
            edited.keys_that_need_restart(&running),
            ["io_timeout_ms", "server.listen", "workers"]
        );
    }

    #[test]
    fn a_tenant_gets_the_defaults_but_no_shared_folder_and_no_key_of_another_provider() {
        let config = Config::parse(
            "[tenant_defaults]
             model = 'a/large'
             api_key_env = 'A_KEY'
             workspace = '/srv'
             max_sessions = 5
             tool_rules = { shell = 'deny', refund = 'ask' }
             [tenants.same]
             model = 'a/small'
             max_sessions = 9
             tool_rules = { refund = 'admin' }
             [tenants.other]
             model = 'b/large'",
        )
        .unwrap();
        let settings = |id: &str| {
            let id = id.parse().unwrap();
            config.with_tenant_defaults(&id, config.tenants[&id].clone())
        };
        let same = settings("same");
        assert_eq!((same.api_key_env.as_deref(), same.max_sessions), (Some("A_KEY"), Some(9)));
        assert_eq!(same.workspace, Some("/srv/same".into()));
        assert_eq!(
            Vec::from_iter(same.tool_rules.into_values()),
            [ToolRule::Admin, ToolRule::Deny]
        );
        let other = settings("other");
        assert_eq!((other.api_key_env, other.max_sessions), (None, Some(5)));
    }
}
