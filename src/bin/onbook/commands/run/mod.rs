//! `onbook run`.

mod chat;
mod editor;
mod permission;
mod turn;
mod turn_options;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use onbook::{
    Error, ErrorCode, Origin, Session, SessionOptions, StopReason, Tenant, TurnId, Warning,
    internal::{self, decode_text, folders},
};
use serde_json::json;

use self::{
    permission::PermissionMode,
    turn::TurnSource,
    turn_options::{TurnArgs, TurnOptions},
};
use super::plugin::{self, install};
use crate::{
    builder_ext::BuilderExt,
    error::{CliError, CliResult},
    input::{read_stdin, terminated},
    output::Output,
    setup::OpenedTenant,
};

#[derive(clap::Args)]
pub struct RunArgs {
    /// What to say [default: standard input, or a conversation on a terminal]
    pub prompt: Option<String>,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// The same key again gives the same turn, and does not run it twice
    #[arg(long, requires = "session")]
    pub key: Option<String>,
    /// Go on with this interrupted turn, from `session turns`
    #[arg(long, value_name = "TURN", requires = "session", conflicts_with_all = ["prompt", "key"])]
    pub resume: Option<TurnId>,
    /// Start in, or switch to, this mode
    #[arg(long, value_name = "ID")]
    pub mode: Option<String>,
    /// The folder that a new session works in [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Start with, or switch to, this profile
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// Install or update this plugin first; may be repeated
    #[arg(long = "plugin", value_name = "SOURCE")]
    pub plugins: Vec<PathBuf>,
    /// Allow every tool call, and approve a plan, without asking
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub turn: TurnArgs,
}

pub async fn run(opened: &OpenedTenant, args: RunArgs, output: Output) -> CliResult {
    let OpenedTenant { tenant, home, limits, .. } = opened;
    let options = TurnOptions::new(&args.turn, PermissionMode::new(args.yes))?;
    let prints_json = output.json || options.output_schema.is_some();
    let prompt = match &args.prompt {
        None if args.resume.is_some() => None,
        None if io::stdin().is_terminal() && !prints_json && args.key.is_none() => None,
        None => Some(piped_prompt(limits.message_bytes).await?),
        Some(prompt) => Some(prompt.clone()),
    };
    if prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(CliError::Usage("the prompt is empty; give it some text".to_owned()));
    }
    let mut session = prepare_session(tenant, &args, output).await?;
    let history = folders::tenant(home, tenant.id()).join("history.txt");
    let source = match (&prompt, args.resume) {
        (Some(text), _) => Some(TurnSource::Prompt { text, key: args.key.as_deref() }),
        (None, resumed) => resumed.map(TurnSource::Interrupted),
    };
    let conversation = async {
        match source {
            Some(source) => run_one_turn(tenant, &session, source, &options, output).await,
            None => chat::run(tenant, &mut session, history, &options, output).await,
        }
    };
    let result = tokio::select! {
        biased;
        signal = terminated() => Err(signal.map_or_else(CliError::Io, |()| CliError::Cancelled)),
        result = conversation => result,
    };

    // Unloading stores the partial text of an interrupted answer.
    internal::release_session(&session).await;
    let may_be_empty = args.session.is_none() && (prompt.is_none() || has_failed(&result));
    if may_be_empty && is_unanswered(&session).await {
        return result.and(session.delete().await.map_err(Into::into));
    }
    match source {
        _ if output.json => {}
        Some(_) if has_failed(&result) => {}
        Some(_) => output.note(format_args!("session {}", session.id())),
        None => output.note(format_args!("To go on later, add --session {}", session.id())),
    }
    result
}

/// Installs the plugins, and opens or creates the session. The arguments are validated first, so
/// that an invalid command changes nothing.
async fn prepare_session(tenant: &Tenant, args: &RunArgs, output: Output) -> CliResult<Session> {
    if let Some(mode) = &args.mode {
        internal::check_mode(tenant, mode)?;
    }
    let resumed = match &args.session {
        Some(id) => Some(resume(tenant, id, args).await?),
        None => None,
    };
    for source in &args.plugins {
        let report = install(&internal::command_line_plugins(tenant), source, output).await?;
        plugin::print_diagnostics(&report.diagnostics, output);
    }
    let Some(session) = resumed else { return create(tenant, args).await };
    if let Some(profile) = &args.profile {
        session.set_profile(profile).await?;
    }
    if let Some(mode) = &args.mode {
        session.set_mode(mode).await?;
    }
    Ok(session)
}

fn has_failed(result: &CliResult) -> bool {
    matches!(result, Err(CliError::Failed(_)))
}

/// Whether the model never answered in this session. A new session of that kind is deleted.
async fn is_unanswered(session: &Session) -> bool {
    let Ok((messages, usage)) = tokio::try_join!(session.transcript(), session.usage()) else {
        return false;
    };
    let is_answer = |origin| matches!(origin, Origin::Model | Origin::Checkpoint);
    usage.output == 0 && !messages.iter().any(|message| is_answer(message.origin))
}

async fn run_one_turn(
    tenant: &Tenant,
    session: &Session,
    source: TurnSource<'_>,
    options: &TurnOptions,
    output: Output,
) -> CliResult {
    let (outcome, warnings) = turn::run(tenant, session, source, options, output).await?;
    let warning =
        |Warning { code, message, .. }: &Warning| json!({ "code": code, "message": message });
    let mut result = json!({
        "sessionId": session.id(),
        "turnId": outcome.turn,
        "stopReason": outcome.stop,
        "text": outcome.text,
        "usage": outcome.usage,
        "warnings": warnings.iter().map(warning).collect::<Vec<_>>(),
    });
    if let Some(answer) = &outcome.output {
        result["output"] = answer.clone();
    }
    output.result(&result, || outcome.output.as_ref().map(ToString::to_string))?;
    if outcome.stop == StopReason::Cancelled { Err(CliError::Cancelled) } else { Ok(()) }
}

/// Creates a session. By default it works in the current folder, or in the tenant's workspace if
/// the current folder is outside that.
async fn create(tenant: &Tenant, args: &RunArgs) -> CliResult<Session> {
    let cwd = args.cwd.clone().unwrap_or_else(|| {
        let here = Path::new(".").canonicalize().unwrap_or_else(|_| ".".into());
        let is_inside = |workspace: &Path| {
            workspace.canonicalize().is_ok_and(|workspace| here.starts_with(workspace))
        };
        tenant.workspace().filter(|workspace| !is_inside(workspace)).unwrap_or(here)
    });
    let options = SessionOptions::new(cwd)
        .set_if_some(args.mode.as_ref(), SessionOptions::mode)
        .set_if_some(args.profile.as_ref(), SessionOptions::profile);
    Ok(tenant.sessions().create(options).await?)
}

async fn resume(tenant: &Tenant, id: &str, args: &RunArgs) -> CliResult<Session> {
    let session = tenant.sessions().open(id).await?;
    let cwd = session.summary().await?.cwd;
    let Some(asked) = &args.cwd else { return Ok(session) };
    if !cwd.is_dir() {
        // This refuses a session that was made without a folder.
        session.move_to(std::path::absolute(asked)?).await?;
    } else if asked.canonicalize().ok() != cwd.canonicalize().ok() {
        let message = format!("the session works in {}; leave --cwd out", cwd.display());
        return Err(CliError::Usage(message));
    }
    Ok(session)
}

async fn piped_prompt(limit: usize) -> CliResult<String> {
    let bytes = read_stdin((limit as u64).saturating_add(1)).await?;
    if bytes.len() > limit {
        let message = format!("a prompt may have {limit} bytes; send a shorter one");
        return Err(Error::new(ErrorCode::LimitExceeded, message).into());
    }
    let text =
        decode_text(&bytes).map_err(|why| Error::invalid(format!("standard input {why}")))?;
    Ok(text.trim_end_matches('\n').to_owned())
}
