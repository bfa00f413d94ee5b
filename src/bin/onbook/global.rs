//! The options that every command takes.

use std::path::PathBuf;

use onbook::TenantId;
use tracing::level_filters::LevelFilter;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Options on every command")]
pub struct GlobalOptions {
    /// Where data and tenants' files are kept [default: the platform's data folder]
    #[arg(long, global = true, env = "ONBOOK_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The configuration [default: onbook.toml in the home, if there is one]
    #[arg(long, global = true, env = "ONBOOK_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// `memory`, sqlite:PATH or postgres://USER@HOST/DATABASE [default: SQLite in the home]
    #[arg(long, global = true, env = "ONBOOK_STORE", value_name = "URL", hide_env_values = true)]
    pub store: Option<String>,
    /// Whose sessions and plugins to work with
    #[arg(
        long,
        global = true,
        env = "ONBOOK_TENANT",
        value_name = "ID",
        default_value = "default"
    )]
    pub tenant: TenantId,
    /// Whether `tenant` was given, and is not just the default.
    #[arg(skip)]
    pub is_tenant_named: bool,
    /// The model, of openai, anthropic or a configured provider [default: echo, an offline stand-in]
    #[arg(long, global = true, env = "ONBOOK_MODEL", value_name = "PROVIDER/NAME")]
    pub model: Option<String>,
    /// The model server, with its /v1 [default: the provider's own]
    #[arg(
        long,
        global = true,
        env = "ONBOOK_BASE_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    pub base_url: Option<String>,
    /// Print JSON in place of output for people
    #[arg(long, global = true)]
    pub json: bool,
    /// What to log on standard error: off, error, warn, info or debug [default: warn]
    #[arg(long, global = true, env = "ONBOOK_LOG", value_name = "LEVEL")]
    pub log: Option<LevelFilter>,
}
