//! One module for each command, with its own options.

mod acp;
mod backup;
mod doctor;
mod input;
mod plugin;
mod run;
mod serve;
mod session;
mod store;
mod tenant;
mod token;
mod usage;
mod user;

use std::path::PathBuf;

use crate::{
    bench,
    error::CliResult,
    global::GlobalOptions,
    output::Output,
    setup::{Launcher, ModelSetup},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take one turn, or converse on a terminal
    Run(run::RunArgs),
    /// Speak the Agent Client Protocol on standard input and output
    Acp,
    /// Serve the Agent Client Protocol over WebSocket and HTTP, to clients that have a token
    Serve(serve::ServeArgs),
    /// Manage plugins; running processes on the same store follow
    #[command(subcommand)]
    Plugin(plugin::PluginCommand),
    /// Manage stored sessions
    #[command(subcommand)]
    Session(session::SessionCommand),
    /// List and answer what turns wait for: approvals, and the results of client tools
    #[command(subcommand)]
    Input(input::InputCommand),
    /// Shrink the store, or move to another
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Manage tenants
    #[command(subcommand)]
    Tenant(tenant::TenantCommand),
    /// Manage the tokens of network clients
    #[command(subcommand)]
    Token(token::TokenCommand),
    /// Manage a tenant's users
    #[command(subcommand)]
    User(user::UserCommand),
    /// Add up model requests, their tokens and their cost
    Usage(usage::UsageArgs),
    /// Check the configuration, store, plugins, sandbox and model, and say what to do
    Doctor(doctor::DoctorArgs),
    /// Copy a home on SQLite into a folder, even while it is in use
    Backup(backup::BackupArgs),
    /// Make the home, which must be new or empty, from a backup
    Restore {
        /// A folder that `backup` has made
        #[arg(value_name = "DIR")]
        backup: PathBuf,
    },
    /// Print a script that completes commands and options in a shell
    Completions { shell: clap_complete::Shell },
    /// Measure Onbook under load, on a scratch home and with a mock model
    Bench(Box<bench::BenchArgs>),
}

/// Runs a command, and then shuts down the runtime if it started one. `definition` returns the
/// whole command line's definition, for shell completions.
pub async fn run(
    global: &GlobalOptions,
    command: Command,
    definition: fn() -> clap::Command,
    output: Output,
) -> CliResult {
    let mut launcher = Launcher::new(global);
    let result = execute(&mut launcher, command, definition, output).await;
    let stopped = launcher.shut_down().await;
    result.and(stopped.map_err(Into::into))
}

async fn execute(
    launcher: &mut Launcher<'_>,
    command: Command,
    definition: fn() -> clap::Command,
    output: Output,
) -> CliResult {
    let global = launcher.global;
    match command {
        Command::Run(args) => {
            run::run(&launcher.open_tenant(ModelSetup::Load).await?, args, output).await
        }
        Command::Acp => acp::run(&launcher.open_tenant(ModelSetup::Load).await?.tenant).await,
        Command::Serve(args) => serve::run(global, &args, output).await,
        Command::Plugin(command) => plugin::run(launcher, command, output).await,
        Command::Session(command) => session::run(launcher, command, output).await,
        Command::Input(command) => {
            input::run(&launcher.open_tenant_as_stored().await?, command, output).await
        }
        Command::Store(command) => store::run(global, command, output).await,
        Command::Tenant(command) => tenant::run(launcher, &command, output).await,
        Command::Token(command) => token::run(launcher, command, output).await,
        Command::User(command) => {
            user::run(&launcher.open_tenant_as_stored().await?, command, output).await
        }
        Command::Usage(args) => usage::run(launcher, args, output).await,
        Command::Doctor(args) => Box::pin(doctor::run(global, &args, output)).await,
        Command::Backup(args) => backup::back_up(global, &args, output),
        Command::Restore { backup } => backup::restore(global, &backup, output),
        Command::Completions { shell } => completions(shell, definition(), output),
        Command::Bench(options) => Box::pin(bench::run(global, *options, output)).await,
    }
}

fn completions(
    shell: clap_complete::Shell,
    mut definition: clap::Command,
    output: Output,
) -> CliResult {
    // Generate into memory, because the generator panics on a write error such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "onbook", &mut script);
    output.raw(&String::from_utf8_lossy(&script))
}
