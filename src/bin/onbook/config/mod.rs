//! The configuration file.

pub mod mcp;
mod server;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read},
    num::{NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
};

use onbook::{
    Effect, Error, Limits, ModeId, OnStale, PluginUpdates, Result, Sandbox, TenantId, Thinking,
};
use onbook_actors::TokenQuota;
use onbook_adapters::decode_text;
use serde::Deserialize;

use self::mcp::Server;

pub const FILE_NAME: &str = "onbook.toml";
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub store: Option<String>,
    pub workers: Option<NonZeroUsize>,
    pub convergence_timeout_ms: Option<u64>,
    pub on_stale: OnStale,
    pub idle_unload_ms: Option<u64>,
    pub io_timeout_ms: Option<NonZeroU64>,
    pub fetch_timeout_ms: Option<NonZeroU64>,
    pub model_timeout_ms: Option<NonZeroU64>,
    pub tool_timeout_ms: Option<NonZeroU64>,
    pub hook_timeout_ms: Option<NonZeroU64>,
    pub permission_timeout_ms: Option<NonZeroU64>,
    pub model_retries: Option<u32>,
    pub context_window: Option<NonZeroU64>,
    pub compaction_tail: Option<u64>,
    pub limits: Limits,
    pub sandbox: Sandbox,
    pub server: server::Settings,
    pub providers: BTreeMap<String, Provider>,
    pub tenants: BTreeMap<TenantId, Tenant>,
    /// Those of the `default` tenant.
    pub mcp_servers: BTreeMap<String, Server>,
    pub modes: BTreeMap<ModeId, Mode>,
    /// Where the relative paths in the file start.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provider {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub max_output_tokens: Option<NonZeroU64>,
    pub overflow_wordings: Vec<String>,
    pub thinking: Option<Thinking>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tenant {
    pub model: Option<String>,
    pub other_models: Vec<String>,
    pub api_key_env: Option<String>,
    pub workspace: Option<PathBuf>,
    pub plugin_updates: Option<PluginUpdates>,
    pub max_concurrent_turns: Option<usize>,
    pub max_connections: Option<usize>,
    pub max_sessions: Option<usize>,
    pub token_quota: Option<TokenQuota>,
    pub allow_commands: Option<bool>,
    pub allowed_hosts: Option<Vec<String>>,
    pub plugin_env: Vec<String>,
    pub mcp_servers: BTreeMap<String, Server>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mode {
    pub name: Option<String>,
    pub enter: String,
    pub leave: String,
    pub effects: Option<Vec<Effect>>,
}

impl Config {
    /// Reads the file that was asked for, or else the home's if it has one.
    pub fn load(asked_for: Option<&Path>, home: &Path) -> Result<Self> {
        let path = asked_for.map_or_else(|| home.join(FILE_NAME), Path::to_owned);
        let invalid = |problem: String| Error::invalid(format!("{}: {problem}", path.display()));
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|f| f.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        match read.map_err(|error| (error.kind(), error)) {
            Ok(size) if size > MAX_BYTES => {
                return Err(invalid(format!("a configuration may have {MAX_BYTES} bytes")));
            }
            Ok(_) => {}
            Err((ErrorKind::NotFound | ErrorKind::NotADirectory, _)) if asked_for.is_none() => {}
            Err((_, error)) => {
                return Err(invalid(format!("cannot read the configuration: {error}")));
            }
        }
        let text = decode_text(&bytes)
            .map_err(|why| Error::invalid(format!("{} {why}", path.display())))?;
        let config = toml::from_str(&text).map_err(|error| invalid(explain(&error, &text)))?;
        Ok(Self { folder: path.parent().unwrap_or(home).to_owned(), ..config })
    }
}

/// Names the line, and for an unknown key the nearest known one. It never quotes the line, which
/// may hold a secret.
fn explain(error: &toml::de::Error, text: &str) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let line = before.matches('\n').count() + 1;
    // Serde's message quotes the unknown key first, and then each of the known ones.
    let mut quoted = error.message().split('`').skip(1).step_by(2);
    if error.message().starts_with("unknown field")
        && let Some(key) = quoted.next()
    {
        let distance = |known: &&str| strsim::damerau_levenshtein(&key.to_lowercase(), known);
        if let Some(nearest) = quoted.min_by_key(distance) {
            return format!(
                "line {line}: unknown key `{key}`; the nearest known key is `{nearest}`"
            );
        }
    }
    let message = error.message().trim_end();
    match message.strip_prefix("invalid type: string ").and_then(|it| it.rsplit_once(", expected"))
    {
        Some((_, wanted)) => format!("line {line}: invalid type: string, expected{wanted}"),
        None => format!("line {line}: {message}"),
    }
}
