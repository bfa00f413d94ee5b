//! `onbook plugin`.

mod check;
mod install;
mod report;
mod scaffold;

use std::path::PathBuf;

use onbook::{PastChange, PluginSummary, Plugins};

use self::install::watch;
pub use self::{
    install::install,
    report::{print_diagnostics, print_report},
};
use crate::{
    error::CliResult,
    output::{Output, table},
    setup::{Launcher, ModelSetup, OpenedTenant},
};

#[derive(clap::Subcommand)]
pub enum PluginCommand {
    /// Write a small working plugin, to start from
    New {
        /// A new or empty folder, whose name is the plugin's
        #[arg(value_name = "NAME|DIR")]
        folder: PathBuf,
    },
    /// Install a plugin, or update it
    Install {
        /// A folder, a zip file, or a git URL such as https://host/repo#REF:SUBFOLDER
        source: PathBuf,
        /// Stay, and apply each save in the folder to live sessions
        #[arg(long)]
        watch: bool,
    },
    /// Show what a plugin's folder holds and would run, and install nothing
    Check {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// List the installed plugins
    List,
    /// List who changed what and when, the newest first
    History,
    /// Give sessions a disabled plugin again
    Enable { id: String },
    /// Take a plugin from sessions, and keep it installed
    Disable { id: String },
    /// Uninstall a plugin, and delete its data
    Remove { id: String },
    /// Switch one of a plugin's MCP servers on or off
    SetMcp { id: String, server: String, state: Switch },
    /// Read the tenant's files and each plugin's source folder again
    Reload {
        /// On PostgreSQL, also delete the stored tenant files that this home lacks
        #[arg(long)]
        replace_files: bool,
    },
    /// Replace a damaged catalog with one that has no plugins
    Repair,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Switch {
    #[value(alias = "true")]
    On,
    #[value(alias = "false")]
    Off,
}

pub async fn run(launcher: &mut Launcher<'_>, command: PluginCommand, output: Output) -> CliResult {
    let (verb, report) = match command {
        PluginCommand::Check { folder } => {
            return check::run(launcher.global, &folder, output).await;
        }
        PluginCommand::List => return list(&stored_plugins(launcher).await?, output).await,
        PluginCommand::History => return history(&stored_plugins(launcher).await?, output).await,
        PluginCommand::New { folder } => return scaffold::create(&folder, output),
        PluginCommand::Install { source, watch: true } => {
            let OpenedTenant { tenant, home, .. } = launcher.open_tenant(ModelSetup::Skip).await?;
            return watch(&onbook::internal::command_line_plugins(&tenant), &source, &home, output)
                .await;
        }
        PluginCommand::Install { source, .. } => {
            ("Installed", install(&plugins(launcher).await?, &source, output).await?)
        }
        PluginCommand::Enable { id } => ("Enabled", plugins(launcher).await?.enable(id).await?),
        PluginCommand::Disable { id } => ("Disabled", plugins(launcher).await?.disable(id).await?),
        PluginCommand::Remove { id } => ("Removed", plugins(launcher).await?.remove(id).await?),
        PluginCommand::SetMcp { id, server, state } => {
            ("Switched", plugins(launcher).await?.set_mcp(id, &server, state == Switch::On).await?)
        }
        PluginCommand::Reload { replace_files: false } => {
            ("Reloaded", stored_plugins(launcher).await?.reload().await?)
        }
        PluginCommand::Reload { replace_files: true } => {
            ("Reloaded", stored_plugins(launcher).await?.reload_replacing_files().await?)
        }
        PluginCommand::Repair => ("Repaired", stored_plugins(launcher).await?.repair().await?),
    };
    print_report(verb, &report, output)
}

async fn plugins(launcher: &mut Launcher<'_>) -> CliResult<Plugins> {
    Ok(onbook::internal::command_line_plugins(
        &launcher.open_tenant(ModelSetup::Skip).await?.tenant,
    ))
}

/// For a command that only reads, or that reports the edits to the tenant's files itself.
async fn stored_plugins(launcher: &mut Launcher<'_>) -> CliResult<Plugins> {
    Ok(onbook::internal::command_line_plugins(&launcher.open_tenant_as_stored().await?))
}

pub async fn list(plugins: &Plugins, output: Output) -> CliResult {
    let list = plugins.list().await?;
    let row = |plugin: &PluginSummary| {
        [
            plugin.id.to_string(),
            plugin.version.clone().unwrap_or_default(),
            if plugin.enabled { "enabled" } else { "disabled" }.to_owned(),
            if plugin.has_instructions { "yes" } else { "no" }.to_owned(),
            plugin.skills.len().to_string(),
            plugin.agents.len().to_string(),
        ]
    };
    if !output.json {
        print_diagnostics(&list.conflicts, output);
    }
    output.result(&list, || match &list.plugins[..] {
        [] => {
            vec!["No plugins are installed. Add one with `onbook plugin install DIR`.".to_owned()]
        }
        plugins => {
            let heading = ["PLUGIN", "VERSION", "STATE", "INSTRUCTIONS", "SKILLS", "AGENTS"];
            table(heading, plugins.iter().map(row).collect())
        }
    })
}

async fn history(plugins: &Plugins, output: Output) -> CliResult {
    let changes = plugins.history(None, usize::MAX).await?;
    let row = |PastChange { key, at, by, action, plugin, report, .. }: &PastChange| {
        let plugin = plugin.as_ref().map(ToString::to_string).unwrap_or_default();
        let sessions = format!(
            "{} converged, {} exempt, {} late, {} failed in {} ms",
            report.converged,
            report.exempt,
            report.late_count,
            report.failed_count,
            report.elapsed_ms
        );
        [key.to_string(), at.to_string(), by.to_string(), action.to_string(), plugin, sessions]
    };
    output.result(&serde_json::json!({ "changes": changes }), || match &changes[..] {
        [] => vec!["No plugin has been changed yet.".to_owned()],
        changes => {
            let heading = ["GENERATION", "TIME", "BY", "ACTION", "PLUGIN", "SESSIONS"];
            table(heading, changes.iter().map(row).collect())
        }
    })
}
