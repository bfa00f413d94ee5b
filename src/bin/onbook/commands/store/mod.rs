//! `onbook store`.

#[cfg(feature = "postgres")]
mod copy;
mod vacuum;

use crate::{error::CliResult, global::GlobalOptions, output::Output};

#[derive(clap::Subcommand)]
pub enum StoreCommand {
    /// Give a SQLite store's free space back to the disk; stop its processes first
    Vacuum,
    /// Copy a SQLite store and its tenants' files into PostgreSQL, and compare the two
    #[cfg(feature = "postgres")]
    Copy {
        /// postgres://USER@HOST/DATABASE, with no data yet
        #[arg(long, value_name = "URL", env = "ONBOOK_COPY_TO", hide_env_values = true)]
        to: String,
    },
}

pub async fn run(global: &GlobalOptions, command: StoreCommand, output: Output) -> CliResult {
    match command {
        StoreCommand::Vacuum => vacuum::run(global, output),
        #[cfg(feature = "postgres")]
        StoreCommand::Copy { to } => copy::run(global, &to, output).await,
    }
}
