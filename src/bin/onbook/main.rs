//! The `onbook` program, which is built on the library's embedding API.

mod allocator;
mod args;
mod bench;
mod builder_ext;
mod commands;
mod config;
mod durations;
mod error;
mod examples;
mod global;
mod input;
mod output;
mod setup;
mod signals;
#[cfg(test)]
mod surface;

use std::{io::ErrorKind, process::ExitCode};

use crate::{
    args::Cli,
    commands::Command,
    error::{CliError, CliResult},
    output::Output,
    setup::logging,
};

fn main() -> ExitCode {
    let args = Cli::parse_or_exit();
    let output = Output::new(args.global.json);
    match run(args, output) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output has closed the pipe, as `head` does.
        Err(CliError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            output.error(&error);
            ExitCode::from(if matches!(error, CliError::Usage(_)) { 2 } else { 1 })
        }
    }
}

/// Runs the command on a tokio runtime. Only `serve` needs more than one thread, because the actors
/// have threads of their own.
fn run(args: Cli, output: Output) -> CliResult {
    let _logging = logging::start(&args.global, matches!(args.command, Command::Run(_)))?;
    let mut builder = match args.command {
        Command::Serve(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let running = commands::run(&args.global, args.command, Cli::definition, output);
    let runtime = builder.enable_all().build()?;
    runtime.spawn(allocator::release_free_memory());
    runtime.block_on(running)
}
