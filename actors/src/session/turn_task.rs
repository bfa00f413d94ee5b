//! One run of a turn, from its admission to the record of its end. A turn that waits for an input, or
//! that changes process, takes several runs.

use std::time::Duration;

use onbook_protocol::{Error, ErrorCode, Result, Seq, TurnEnd, TurnId, Usage};
use tokio::{
    sync::{SemaphorePermit, oneshot},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use tracing::Span;

use super::relocation;
use super::slash_commands;
use crate::{
    limiter::TurnPermit,
    mailbox::{
        Command, FinishedRun, RunEnd, RunRequest, SessionLink, TurnContext, TurnKind, Write,
    },
};

/// How often a turn that must not be refused asks for a permit.
const ADMISSION_INTERVAL: Duration = Duration::from_millis(100);
/// Turns that have been through this many crashes are resumed one at a time.
const SUSPECT_CRASHES: u8 = 2;

pub struct TurnRun {
    pub cx: TurnContext,
    /// `None` for a compaction.
    pub id: Option<TurnId>,
    pub kind: TurnKind,
    pub expands_command: bool,
    /// Completes when the messages from before the prompt are stored.
    pub ready: Option<oneshot::Receiver<()>>,
    /// How many crashes it has been through, if it has waited or comes from another process.
    pub resumed_after: Option<u8>,
    /// Whether it is stored and resumable, and so has been promised to run.
    pub is_durable: bool,
    pub hand_over: CancellationToken,
}

impl TurnRun {
    fn waits_for_permit(&self) -> bool {
        self.is_durable || self.resumed_after.is_some()
    }
}

pub async fn run(turn: TurnRun) -> FinishedRun {
    let link = turn.cx.link.clone();
    let tenant = &link.tenant;
    let id = turn.id;
    let hand_over = turn.hand_over.clone();
    let permit = (!turn.waits_for_permit()).then(|| tenant.admit_turn()).transpose();
    let is_admitted = permit.is_ok();
    let end = match permit {
        Ok(_permit) => match hand_over.run_until_cancelled(run_agent(turn)).await {
            Some(end) if end.is_ok() || !hand_over.is_cancelled() => end,
            // Its agents have been stopped, which fails the run.
            _ => Ok(RunEnd::Suspended { usage: Usage::default(), seen: Seq::MAX }),
        },
        Err(refusal) => {
            tenant.metrics.turn_refused();
            Err(refusal)
        }
    };
    let Some(turn) = id else { return FinishedRun { end, unsaved: None } };
    let write = match &end {
        Ok(RunEnd::Suspended { .. })
            if hand_over.is_cancelled() || tenant.runtime.is_draining() =>
        {
            Write::SuspendTurn(turn)
        }
        Ok(RunEnd::Suspended { .. }) => return FinishedRun { end, unsaved: None },
        Ok(RunEnd::Finished(outcome)) => {
            let output = outcome.output.as_ref().map(|json| json.to_string().into());
            Write::EndTurn { turn, end: TurnEnd::Stopped(outcome.stop), output }
        }
        Err(error) => {
            if is_admitted {
                log_failure(&link, turn, error).await;
            }
            Write::EndTurn { turn, end: TurnEnd::of(Err(error)), output: None }
        }
    };
    FinishedRun { unsaved: link.write(write).await.err(), end }
}

async fn log_failure(link: &SessionLink, turn: TurnId, error: &Error) {
    link.tenant.metrics.turn_failed(error.code());
    let user = link.read(|view| Ok(view.state.info.header.user.clone())).await.ok().flatten();
    tracing::warn!(target: "onbook::turns", tenant = %link.tenant.id(), user, session = %link.id(), %turn, code = %error.code(), "the turn failed: {error}");
}

async fn run_agent(turn: TurnRun) -> Result<RunEnd> {
    let waits_for_permit = turn.waits_for_permit();
    let TurnRun { cx, id, kind, expands_command, ready, resumed_after, .. } = turn;
    let TurnContext { link, agent, cancel, options } = &cx;
    let tenant = &link.tenant;
    let mut _permits = None;
    if waits_for_permit {
        let crashes = resumed_after.unwrap_or(0);
        _permits = cancel.run_until_cancelled(Box::pin(wait_for_permits(link, crashes))).await;
    }
    if let Some(id) = id.filter(|_| resumed_after.is_some() && !cancel.is_cancelled()) {
        link.write(Write::ResumeTurn(id)).await?;
    }
    let mut timer = tenant.metrics.turn_started();
    if let Some(ready) = ready {
        // A cancelled prompt is never stored, so it need not wait.
        cancel.run_until_cancelled(ready).await;
    }
    relocation::follow_bounds(link).await?;
    let kind = match kind {
        TurnKind::Prompt(body, _) if expands_command => {
            let (body, loaded) = Box::pin(slash_commands::expand(link, body)).await?;
            TurnKind::Prompt(body, loaded)
        }
        kind => kind,
    };
    tenant.limiter.pace().await;
    // A run that is dropped here has been handed over, and has not ended.
    timer.has_ended = false;
    let request = |reply| RunRequest {
        kind,
        options: options.clone(),
        cancel: cancel.clone(),
        caller_span: Span::none(),
        reply,
    };
    let end = link.ask(|reply| Command::RunAgent(*agent, request(reply))).await;
    timer.has_ended = !matches!(end, Ok(RunEnd::Suspended { .. }));
    if let Ok(RunEnd::Finished(outcome)) = &end {
        timer.stop = Some(outcome.stop);
    }
    end
}

/// A turn that has been accepted is never refused for a limit. It waits.
async fn wait_for_permits(
    link: &SessionLink,
    crashes: u8,
) -> (TurnPermit, Option<SemaphorePermit<'_>>) {
    let tenant = &link.tenant;
    let alone = match crashes {
        SUSPECT_CRASHES.. => tenant.runtime.suspect_turn.acquire().await.ok(),
        _ => None,
    };
    loop {
        match tenant.limiter.admit_turn(tenant.snapshot().config.max_concurrent_turns) {
            Ok(permit) => return (permit, alone),
            Err(_) => sleep(ADMISSION_INTERVAL).await,
        }
    }
}

/// The error for the callers of a turn that this process has stopped running.
pub fn handed_over() -> Error {
    let message = "this process has stopped running the turn, and another will go on with it; follow \
                   the session, or send the prompt again with the same key";
    Error::new(ErrorCode::OwnerLost, message)
}
