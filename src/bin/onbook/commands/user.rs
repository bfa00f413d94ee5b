//! `onbook user`.

use onbook::Tenant;

use crate::{error::CliResult, output::Output};

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Delete a user's sessions, tokens and folder, and take the name off the usage
    Erase { name: String },
}

pub async fn run(
    tenant: &Tenant,
    UserCommand::Erase { name }: UserCommand,
    output: Output,
) -> CliResult {
    let erased = tenant.erase_user(&name).await?;
    if erased.needs_vacuum {
        output.note(
            "Parts of the deleted rows may stay in the store's files until `onbook store vacuum`, or \
             PostgreSQL's VACUUM FULL, has run.",
        );
    }
    output.result(&erased, || {
        [format!(
            "Erased {name:?} in tenant {}. Sessions: {}. Tokens: {}.",
            tenant.id(),
            erased.sessions,
            erased.tokens
        )]
    })
}
