//! `onbook run`.

mod chat;
mod consent;
mod editor;
mod turn;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use onbook::{Error, ErrorCode, Origin, Session, SessionOptions, StopReason, Tenant, Warning};
use onbook_adapters::decode_text;
use serde_json::json;

use self::consent::Consent;
use super::plugin::{self, install};
use crate::{
    input::{read_stdin, terminated},
    maybe::Maybe,
    output::{Failure, Output, Result},
    setup::Ready,
};

#[derive(clap::Args)]
pub struct Args {
    /// What to say [default: standard input, or a conversation on a terminal]
    pub prompt: Option<String>,
    /// Go on with this session
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Start in, or switch to, this mode
    #[arg(long, value_name = "ID")]
    pub mode: Option<String>,
    /// The folder that a new session works in [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// The profile of a new session's agent
    #[arg(long, value_name = "NAME", conflicts_with = "session")]
    pub profile: Option<String>,
    /// Install or update this plugin first; may be repeated
    #[arg(long = "plugin", value_name = "SOURCE")]
    pub plugins: Vec<PathBuf>,
    /// Allow every tool call, and approve a plan, without asking
    #[arg(long, short)]
    pub yes: bool,
}

pub async fn run(ready: &Ready, args: Args, output: Output) -> Result {
    let Ready { tenant, home, limits, .. } = ready;
    let prompt = match &args.prompt {
        None if io::stdin().is_terminal() && !output.json => None,
        None => Some(piped_prompt(limits.message_bytes).await?),
        Some(prompt) => Some(prompt.clone()),
    };
    if prompt.as_ref().is_some_and(|prompt| prompt.trim().is_empty()) {
        return Err(Failure::Usage("the prompt is empty; give it some text".to_owned()));
    }
    let mut session = prepare(tenant, &args, output).await?;
    let history = onbook_adapters::folders::tenant(home, tenant.id()).join("history.txt");
    let consent = Consent::new(args.yes);
    let talk = async {
        match &prompt {
            Some(prompt) => once(&session, prompt, consent, output).await,
            None => chat::converse(tenant, &mut session, history, consent, output).await,
        }
    };
    let result = tokio::select! {
        biased;
        signal = terminated() => Err(signal.map_or_else(Failure::Io, |()| Failure::Cancelled)),
        result = talk => result,
    };

    // This stores what an interrupted answer has said.
    session.unload().await;
    let may_be_empty = args.session.is_none() && (prompt.is_none() || is_refusal(&result));
    if may_be_empty && is_unanswered(&session).await {
        return result.and(session.delete().await.map_err(Into::into));
    }
    match prompt {
        _ if output.json => {}
        Some(_) if is_refusal(&result) => {}
        Some(_) => output.note(format_args!("session {}", session.id())),
        None => output.note(format_args!("To go on later, add --session {}", session.id())),
    }
    result
}

/// What can be checked is checked first, so that a refused command changes nothing.
async fn prepare(tenant: &Tenant, args: &Args, output: Output) -> Result<Session> {
    args.mode.iter().try_for_each(|mode| onbook::internal::check_mode(&tenant, mode))?;
    let resumed = match &args.session {
        Some(id) => Some(resume(tenant, id, args).await?),
        None => None,
    };
    for source in &args.plugins {
        plugin::tell(
            &install(&onbook::internal::command_line_plugins(&tenant), source, output)
                .await?
                .diagnostics,
            output,
        );
    }
    let Some(session) = resumed else { return create(tenant, args).await };
    if let Some(mode) = &args.mode {
        session.set_mode(mode).await?;
    }
    Ok(session)
}

fn is_refusal(result: &Result) -> bool {
    matches!(result, Err(Failure::Refused(_)))
}

/// A new session that never got an answer is not worth keeping.
async fn is_unanswered(session: &Session) -> bool {
    let Ok((messages, usage)) = tokio::try_join!(session.transcript(), session.usage()) else {
        return false;
    };
    let is_answer = |origin| matches!(origin, Origin::Model | Origin::Checkpoint);
    usage.output == 0 && !messages.iter().any(|message| is_answer(message.origin))
}

async fn once(session: &Session, prompt: &str, consent: Consent, output: Output) -> Result {
    let (outcome, warnings) = turn::take(session, prompt, consent, output).await?;
    let warning =
        |Warning { code, message, .. }: &Warning| json!({ "code": code, "message": message });
    let result = json!({
        "sessionId": session.id(),
        "stopReason": outcome.stop,
        "text": outcome.text,
        "usage": outcome.usage,
        "warnings": warnings.iter().map(warning).collect::<Vec<_>>(),
    });
    output.result(&result, || None)?;
    if outcome.stop == StopReason::Cancelled { Err(Failure::Cancelled) } else { Ok(()) }
}

async fn create(tenant: &Tenant, args: &Args) -> Result<Session> {
    let cwd = args.cwd.clone().unwrap_or_else(|| {
        let here = Path::new(".").canonicalize().unwrap_or_else(|_| ".".into());
        let is_inside =
            |workspace: &Path| workspace.canonicalize().is_ok_and(|it| here.starts_with(it));
        tenant.workspace().filter(|workspace| !is_inside(workspace)).unwrap_or(here)
    });
    let options = SessionOptions::new(cwd)
        .maybe(args.mode.as_ref(), SessionOptions::mode)
        .maybe(args.profile.as_ref(), SessionOptions::profile);
    Ok(tenant.sessions().create(options).await?)
}

async fn resume(tenant: &Tenant, id: &str, args: &Args) -> Result<Session> {
    let session = tenant.sessions().open(id).await?;
    let cwd = session.summary().await?.cwd;
    if args.cwd.as_ref().is_some_and(|asked| asked.canonicalize().ok() != cwd.canonicalize().ok()) {
        let message = format!("the session works in {}; leave --cwd out", cwd.display());
        return Err(Failure::Usage(message));
    }
    Ok(session)
}

async fn piped_prompt(limit: usize) -> Result<String> {
    let bytes = read_stdin((limit as u64).saturating_add(1)).await?;
    if bytes.len() > limit {
        let message = format!("a prompt may have {limit} bytes; send a shorter one");
        return Err(Error::new(ErrorCode::LimitExceeded, message).into());
    }
    let text =
        decode_text(&bytes).map_err(|why| Error::invalid(format!("standard input {why}")))?;
    Ok(text.trim_end_matches('\n').to_owned())
}
