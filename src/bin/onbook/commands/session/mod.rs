//! `onbook session`.

mod expire;
mod messages;
mod requests;
mod turns;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures_util::FutureExt;
use onbook::{
    Error, ErrorCode, Event, SessionSummary, Sessions, TranscriptMessage, internal::decode_text,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    error::CliResult,
    input::read_stdin,
    output::{Output, table, token_counts},
    setup::{Launcher, ModelSetup},
};

const PAGE_SIZE: usize = 1000;

#[derive(clap::Subcommand)]
pub enum SessionCommand {
    /// List sessions, the last used first
    List,
    /// Show a session's settings and the history that its model can see
    Show { id: String },
    /// Show a session's whole conversation, with its calls, approvals and failed turns
    Messages { id: String },
    /// Change a session's title
    Rename { id: String, title: String },
    /// List a session's turns, the newest first, with why each failed or what it waits for
    Turns { id: String },
    /// Cancel a session's turns, whichever process runs them
    Cancel {
        id: String,
        /// Only this turn, from `session turns`
        turn: Option<String>,
    },
    /// List a session's model requests, the newest first
    Requests { id: String },
    /// Show what one model request held, and where each part came from
    Request {
        id: String,
        /// The request's number, from `session requests`
        #[arg(value_name = "N")]
        request: u64,
        /// Print only the bytes that the provider was sent
        #[arg(long)]
        body: bool,
    },
    /// Bring a session's system prompts up to date with its project and the catalog, even if it is frozen
    Reload {
        id: String,
        /// Give the session this profile first
        #[arg(long, value_name = "NAME")]
        profile: Option<String>,
    },
    /// Print a session's whole log as JSON Lines
    Export { id: String },
    /// Store an exported session; `-` reads standard input
    Import { file: PathBuf },
    /// Delete a session
    Delete { id: String },
    /// Delete the old sessions that are not in use, and free what nothing refers to any more
    Expire(expire::ExpireArgs),
}

pub async fn run(
    launcher: &mut Launcher<'_>,
    command: SessionCommand,
    output: Output,
) -> CliResult {
    match command {
        SessionCommand::Expire(args) => expire::run(launcher, &args, output).await,
        SessionCommand::List => list(&sessions(launcher).await?, output).await,
        SessionCommand::Show { id } => show(&sessions(launcher).await?.get(id)?, output).await,
        SessionCommand::Messages { id } => {
            messages::list(&sessions(launcher).await?.get(id)?, output).await
        }
        SessionCommand::Rename { id, title } => {
            sessions(launcher).await?.get(&id)?.set_title(&title).await?;
            output.result(&json!({ "sessionId": id }), || [format!("Renamed session {id}.")])
        }
        SessionCommand::Turns { id } => {
            turns::list(&sessions(launcher).await?.get(id)?, output).await
        }
        SessionCommand::Cancel { id, turn } => {
            turns::cancel(&sessions(launcher).await?.get(id)?, turn.as_deref(), output).await
        }
        SessionCommand::Requests { id } => {
            requests::list(&sessions(launcher).await?.get(id)?, output).await
        }
        SessionCommand::Request { id, request, body } => {
            let request = sessions(launcher).await?.get(id)?.request(request).await?;
            if body { requests::body(&request, output) } else { requests::show(&request, output) }
        }
        SessionCommand::Reload { id, profile } => {
            let session =
                launcher.open_tenant(ModelSetup::Skip).await?.tenant.sessions().get(id)?;
            reload(&session, profile.as_deref(), output).await
        }
        SessionCommand::Export { id } => {
            output.raw(&sessions(launcher).await?.get(id)?.export().await?)
        }
        SessionCommand::Import { file } => {
            let session = sessions(launcher).await?.import(&read_export(&file).await?).await?;
            output.result(&json!({ "sessionId": session.id() }), || [session.id().to_string()])
        }
        SessionCommand::Delete { id } => {
            sessions(launcher).await?.get(&id)?.delete().await?;
            output.result(&json!({ "sessionId": id }), || [format!("Deleted session {id}.")])
        }
    }
}

async fn sessions(launcher: &mut Launcher<'_>) -> CliResult<Sessions> {
    Ok(launcher.open_tenant_as_stored().await?.sessions())
}

async fn list(sessions: &Sessions, output: Output) -> CliResult {
    let mut all = Vec::new();
    loop {
        let page = sessions.list(all.last(), PAGE_SIZE).await?;
        let is_last = page.len() < PAGE_SIZE;
        all.extend(page);
        if is_last {
            break;
        }
    }
    let row = |session: &SessionSummary| {
        let SessionSummary { id, updated, mode, title, .. } = session;
        [id.to_string(), updated.to_string(), mode.to_string(), title.clone().unwrap_or_default()]
    };
    let listed: Vec<_> = all.iter().filter(|_| output.json).map(summary_json).collect();
    output.result(&json!({ "sessions": listed }), || match &all[..] {
        [] => vec!["There are no sessions. Start one with `onbook run`.".to_owned()],
        all => table(["SESSION", "LAST USED", "MODE", "TITLE"], all.iter().map(row).collect()),
    })
}

async fn show(session: &onbook::Session, output: Output) -> CliResult {
    #[derive(Serialize)]
    struct SessionDetails<'a> {
        #[serde(flatten)]
        summary: Value,
        usage: onbook::Usage,
        messages: &'a [TranscriptMessage],
    }

    let (summary, usage, messages) =
        tokio::try_join!(session.summary(), session.usage(), session.transcript())?;
    let details = SessionDetails { summary: summary_json(&summary), usage, messages: &messages };
    output.result(&details, || {
        let heading = [
            format!("Session  {}", summary.id),
            format!("Title    {}", summary.title.as_deref().unwrap_or_default()),
            match summary.cwd.as_os_str().is_empty() {
                true => "Folder   none".to_owned(),
                false => format!("Folder   {}", summary.cwd.display()),
            },
            format!("Mode     {}", summary.mode),
            format!("Tokens   {}", token_counts(usage)),
        ];
        // Text is indented, so that it cannot look like another message's heading.
        let message = |TranscriptMessage { id, origin, text, .. }: &TranscriptMessage| {
            format!("\n{id} {origin}\n    {}", text.replace('\n', "\n    "))
        };
        heading.into_iter().chain(messages.iter().map(message))
    })
}

/// Reloads a session, and prints the warnings that this raises.
pub async fn reload(session: &onbook::Session, profile: Option<&str>, output: Output) -> CliResult {
    let mut updates = session.subscribe().await?;
    if let Some(name) = profile {
        session.set_profile(name).await?;
    }
    session.reload().await?;
    let mut warnings = BTreeSet::new();
    while let Some(Some(update)) = updates.next().now_or_never() {
        if let Event::Warning(warning) = update.event {
            warnings.insert(warning.message);
        }
    }
    let id = session.id();
    output.result(&json!({ "sessionId": id, "warnings": warnings }), || {
        for warning in &warnings {
            output.note(format_args!("warning: {warning}"));
        }
        [format!("Reloaded session {id}.")]
    })
}

async fn read_export(file: &Path) -> CliResult<String> {
    let bytes = match file.to_str() {
        Some("-") => read_stdin(u64::MAX).await,
        _ => std::fs::read(file),
    };
    let name = file.display();
    let bytes = bytes.map_err(|error| {
        Error::new(ErrorCode::FileUnavailable, format!("cannot read {name}: {error}"))
    })?;
    let text = decode_text(&bytes);
    Ok(text.map_err(|problem| Error::new(ErrorCode::ExportInvalid, format!("{name} {problem}")))?)
}

/// A summary as JSON, with its times as RFC 3339 text.
fn summary_json(summary: &SessionSummary) -> Value {
    let mut value = json!(summary);
    value["created"] = summary.created.to_string().into();
    value["updated"] = summary.updated.to_string().into();
    value
}
