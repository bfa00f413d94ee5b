//! The turn loop: ask, store, run the calls, and ask again while something waits for an answer.

use onbook_protocol::{
    AgentId, Answer, Body, Error, ErrorCode, Outcome, Prune, Record, Result, StopReason,
    WarningCode,
};

use super::{
    compaction::compact,
    messages::Task,
    refusal,
    requester::{Ask, Halt, Reply, Requester},
};
use crate::{
    calls::close_step,
    ports::{Failure, HookDecision, HookOutput, HookPayload, ModelError},
};

pub async fn run(mut requester: Requester, task: Task) -> Result<Outcome> {
    let mut text = String::new();
    let stop = match perform(&mut requester, task, &mut text).await {
        Ok(stop) => stop,
        Err(Halt::Cancelled) => StopReason::Cancelled,
        Err(halt) => {
            let error = explain(halt);
            // A prompt that a hook refused began no turn that could fail.
            if error.code() != ErrorCode::Forbidden {
                let (code, error) = (&error.code().to_string(), &error.to_string());
                report(&requester, HookPayload::StopFailure { code, error }).await;
            }
            return Err(error);
        }
    };
    if stop == StopReason::Cancelled {
        report(&requester, HookPayload::Interrupt).await;
    }
    Ok(Outcome::new(stop, text, requester.usage))
}

async fn perform(
    requester: &mut Requester,
    task: Task,
    text: &mut String,
) -> Result<StopReason, Halt> {
    let compacts = matches!(task, Task::Compact);
    if let Task::Prompt(prompt) = task {
        requester.prompt = Some(prompt);
        if requester.read(|session, _| session.staged.is_some())? {
            // Committing a revert cannot be undone, so a prompt that will be refused must not.
            requester.scope.realm.admit_request().await?;
            Box::pin(requester.screen_prompt()).await?;
        }
    }
    settle(requester).await?;
    if compacts {
        if compact(requester, "manual").await? {
            // The prompt cache is gone, so this is the time to fold in deferred changes.
            requester.catch_up(requester.deadline()).await?;
        }
        return Ok(StopReason::EndTurn);
    }
    let (start, mut held_back) = (requester.scope.journal.last_seq(), false);
    for _ in 0..requester.scope.settings().limits.turn_steps {
        let Reply { stop, answer } = step(requester).await?;
        *text = answer.as_ref().map(Answer::text).unwrap_or_default();
        let calls: Vec<_> = answer.iter().flat_map(Answer::calls).collect();
        if !calls.is_empty() {
            let halted = Box::pin(requester.dispatch(&calls)).await?;
            if requester.is_cancelled() {
                return Err(Halt::Cancelled);
            }
            if halted {
                return Ok(StopReason::EndTurn);
            }
        } else if stop != StopReason::EndTurn {
            if stop == StopReason::Refusal {
                Box::pin(refusal::take_back(requester, start)).await?;
            }
            return Ok(stop);
        } else if !requester.read(|_, agent| agent.awaited)? {
            if may_stop(requester, text, held_back).await? {
                return Ok(stop);
            }
            held_back = true;
        }
    }
    Ok(StopReason::MaxSteps)
}

/// Asks the hooks. If one wants the turn to go on, its reason is stored for the model.
async fn may_stop(requester: &Requester, answer: &str, again: bool) -> Result<bool, Halt> {
    let agent = requester.agent;
    let subagent =
        requester.read(|_, agent| agent.parent.map(|_| agent.binding.profile.clone()))?;
    let payload = match &subagent {
        Some(profile) => HookPayload::SubagentStop { profile, answer, again },
        None => HookPayload::Stop { answer, again },
    };
    let HookOutput { decision: HookDecision::Block(why), end_turn: None, .. } =
        requester.fire(payload).await?
    else {
        return Ok(true);
    };
    let reason =
        Body::Synthetic(format!("A plugin's hook says that you are not done: {why}").into());
    let mut pen = requester.scope.journal.pen().await?;
    requester.scope.commit(&mut pen, vec![Record::said(agent, reason)]).await?;
    Ok(false)
}

/// Tells the hooks how a turn has ended. A subagent's end is part of its parent's turn.
async fn report(requester: &Requester, payload: HookPayload<'_>) {
    if requester.read(|_, agent| agent.parent.is_none()).unwrap_or(false) {
        requester.scope.fire_briefly(requester.agent, payload).await;
    }
}

/// Leaves the history ready for a request: no step open, no revert staged, and no subagent left
/// over from a crash.
async fn settle(requester: &Requester) -> Result<()> {
    let mut pen = requester.scope.journal.pen().await?;
    let records = requester.read(|session, agent| match requester.prompt {
        _ if agent.id != AgentId::MAIN || session.staged.is_none() => Ok(close_step(agent)),
        Some(_) => Ok(vec![Record::RevertCommitted]),
        None => Err(Error::new(ErrorCode::Busy, "a revert is staged; commit or clear it first")),
    })??;
    let orphans = requester.read(|session, agent| {
        let orphans =
            session.agents().filter(|other| agent.parent.is_none() && other.parent.is_some());
        orphans
            .flat_map(|orphan| {
                close_step(orphan).into_iter().chain([Record::AgentEnded { agent: orphan.id }])
            })
            .collect()
    })?;
    requester.scope.commit(&mut pen, [orphans, records].concat()).await
}

/// One request, with at most one compaction before it and one after an overflow.
async fn step(requester: &mut Requester) -> Result<Reply, Halt> {
    let (mut make_room, mut may_overflow) = (true, true);
    fit_media(requester).await?;
    loop {
        let asked = match requester.ask(Ask::Step { make_room }).await {
            Err(Halt::Unfit(refusal)) => match lighten(requester, refusal).await {
                Ok(()) => continue,
                Err(halt) => Err(halt),
            },
            other => other,
        };
        match asked {
            Err(Halt::Crowded) => match compact(requester, "auto").await {
                Ok(_) => {}
                Err(Halt::Cancelled) => return Err(Halt::Cancelled),
                // The request may fit all the same.
                Err(halt) => {
                    requester.warn(WarningCode::CompactionFailed, explain(halt).to_string())
                }
            },
            Err(Halt::Overflow(refusal)) => {
                let compacted =
                    std::mem::take(&mut may_overflow) && compact(requester, "auto").await?;
                if !compacted {
                    // A file may cost far more tokens than its size suggests.
                    if !has_files(requester)? {
                        return Err(Halt::Overflow(refusal));
                    }
                    prune(requester, Prune::Files, &refusal).await?;
                }
            }
            done => return done,
        }
        make_room = false;
    }
}

/// Drops the oldest media of a request that would pass the limit in bytes. It frees half of the
/// room, since each time costs the prompt cache.
async fn fit_media(requester: &Requester) -> Result<()> {
    let limit = requester.scope.settings().limits.request_bytes;
    let (text, media) = requester.read(|_, agent| (agent.weight(), agent.transcript.media()))?;
    let coming = requester.prompt.as_ref().map_or(0, |new| new.body.weight() + new.body.media());
    let room = limit.saturating_sub(text + coming);
    if media <= room {
        return Ok(());
    }
    let why = format!("a request may have {limit} bytes");
    prune(requester, Prune::Media { keep: room / 2 }, &why).await
}

/// Takes out of the history what a provider has refused. Each time leaves less, so this ends.
async fn lighten(requester: &Requester, refusal: ModelError) -> Result<(), Halt> {
    let (media, is_sealed) = requester.read(|_, agent| {
        (agent.transcript.media(), agent.transcript.iter().any(|message| message.body.is_sealed()))
    })?;
    let what = match refusal.failure {
        Failure::TooLarge if media > 0 => Prune::Media { keep: media / 2 },
        Failure::TooLarge => return Err(Halt::Overflow(refusal.message)),
        Failure::BadMedia if has_files(requester)? => Prune::Files,
        Failure::BadMedia if media > 0 => Prune::Media { keep: 0 },
        Failure::BadSeal if is_sealed => Prune::Seals,
        _ => return Err(Halt::Unfit(refusal)),
    };
    Ok(prune(requester, what, &refusal.message).await?)
}

fn has_files(requester: &Requester) -> Result<bool> {
    requester.read(|_, agent| agent.transcript.iter().any(|message| message.body.has_files()))
}

async fn prune(requester: &Requester, what: Prune, why: &str) -> Result<()> {
    let pruned = Record::Pruned { agent: requester.agent, what };
    requester.scope.journal.pen().await?.commit(vec![pruned]).await?;
    if what != Prune::Seals {
        requester.warn(WarningCode::ImagesDropped, format!("media became placeholders: {why}"));
    }
    Ok(())
}

fn explain(halt: Halt) -> Error {
    match halt {
        Halt::Failed(error) => error,
        Halt::Unfit(refusal) => Error::new(ErrorCode::ModelError, refusal.message),
        Halt::Overflow(refusal) => Error::new(
            ErrorCode::LimitExceeded,
            format!(
                "compaction cannot make the request fit the model's context window; shorten the \
                 system prompt or the last message ({refusal})"
            ),
        ),
        Halt::Cancelled | Halt::Crowded => Error::new(ErrorCode::Internal, "the turn lost its way"),
    }
}
