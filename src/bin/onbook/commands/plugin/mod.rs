//! `onbook plugin`.

mod changes;
mod check;
mod install;
mod listings;
mod report;
mod scaffold;

use std::path::PathBuf;

use onbook::{InstallSource, Plugins, internal::ErrorDetail};

use self::{changes::ChangeOptions, install::watch};
pub use self::{
    install::install,
    listings::list,
    report::{print_diagnostics, print_report},
};
use crate::{
    error::{CliError, CliResult},
    output::Output,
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
    /// Install a plugin, or list a marketplace's plugins
    Install {
        /// A folder, a zip file, or a git URL such as https://host/repo#REF:SUBFOLDER
        source: PathBuf,
        /// The plugin's name, if the source is a marketplace
        #[arg(conflicts_with = "watch")]
        name: Option<String>,
        /// Only list the marketplace's plugins, even if it is a plugin too
        #[arg(long, conflicts_with_all = ["watch", "name"])]
        list: bool,
        /// Stay, and apply each save in the folder to live sessions
        #[arg(long)]
        watch: bool,
    },
    /// Show what a plugin tells the model and would run, and install nothing
    Check {
        /// A folder, a zip file or a git URL
        source: PathBuf,
        /// The plugin's name, if the source is a marketplace
        name: Option<String>,
    },
    /// Show what some changes would do to live sessions, and commit nothing
    Plan(ChangeOptions),
    /// Commit some changes together, as one generation
    Apply(ChangeOptions),
    /// Bring back the plugins and tenant files of an earlier generation
    Rollback {
        /// By default, the one before the newest
        generation: Option<u64>,
        /// Rewrite the system prompts of frozen sessions too
        #[arg(long)]
        force: bool,
        /// Only show what it would do
        #[arg(long)]
        plan: bool,
    },
    /// List the sessions, requests and tool calls that were made under a generation
    Exposure { generation: u64 },
    /// Install a plugin again from its source
    Update {
        /// By default, every plugin that has a source
        id: Option<String>,
    },
    /// List the installed plugins
    List,
    /// List who changed what and when, the newest first
    History,
    /// Give sessions a disabled plugin again
    Enable { id: String },
    /// Take a plugin from sessions, and keep it installed
    Disable { id: String },
    /// Uninstall a plugin
    Remove { id: String },
    /// Switch one of a plugin's MCP servers on or off
    SetMcp { id: String, server: String, state: Switch },
    /// Read the tenant's files and each plugin's source folder again
    Reload {
        /// Take exactly this home's tenant files, whatever a rollback or another node has stored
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
        PluginCommand::Check { source, name } => {
            return check::run(launcher.global, &source, name, output).await;
        }
        PluginCommand::Plan(options) => {
            let tenant = launcher.open_tenant_as_stored().await?;
            return changes::plan(&tenant, options.into_list(&tenant.plugins())?, output).await;
        }
        PluginCommand::Apply(options) => {
            ("Applied", options.into_list(&stored_plugins(launcher).await?)?.apply().await?)
        }
        PluginCommand::Rollback { generation, force, plan: true } => {
            let tenant = launcher.open_tenant_as_stored().await?;
            return changes::plan(
                &tenant,
                tenant.plugins().change().rollback(generation, force),
                output,
            )
            .await;
        }
        PluginCommand::Rollback { generation, force, .. } => {
            let list = stored_plugins(launcher).await?.change().rollback(generation, force);
            ("Rolled back", list.apply().await?)
        }
        PluginCommand::Exposure { generation } => {
            return listings::exposure(&stored_plugins(launcher).await?, generation, output).await;
        }
        PluginCommand::Update { id: Some(id) } => {
            ("Updated", plugins(launcher).await?.update(id).await?)
        }
        PluginCommand::Update { id: None } => {
            ("Updated", plugins(launcher).await?.change().update_all().apply().await?)
        }
        PluginCommand::List => return list(&stored_plugins(launcher).await?, output).await,
        PluginCommand::History => {
            return listings::history(&stored_plugins(launcher).await?, output).await;
        }
        PluginCommand::New { folder } => return scaffold::create(&folder, output),
        PluginCommand::Install { source, watch: true, .. } => {
            let OpenedTenant { tenant, home, .. } = launcher.open_tenant(ModelSetup::Skip).await?;
            return watch(&onbook::internal::command_line_plugins(&tenant), &source, &home, output)
                .await;
        }
        PluginCommand::Install { source, list: true, .. } => {
            return listings::marketplace(&stored_plugins(launcher).await?, &source, output).await;
        }
        PluginCommand::Install { source, name: Some(name), .. } => {
            let list =
                plugins(launcher).await?.change().install(InstallSource::marketplace(source, name));
            ("Installed", list.apply().await?)
        }
        PluginCommand::Install { source, .. } => {
            let plugins = plugins(launcher).await?;
            match install(&plugins, &source, output).await {
                Err(CliError::Failed(error))
                    if error.detail() == Some(ErrorDetail::Marketplace) =>
                {
                    return listings::marketplace(&plugins, &source, output).await;
                }
                installed => ("Installed", installed?),
            }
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

/// For a command that must find the generation that its user last saw, or that reports the edits to the
/// tenant's files itself.
async fn stored_plugins(launcher: &mut Launcher<'_>) -> CliResult<Plugins> {
    Ok(onbook::internal::command_line_plugins(&launcher.open_tenant_as_stored().await?))
}
