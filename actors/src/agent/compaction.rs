//! Replaces older history with a summary that the model writes.

use onbook_protocol::{
    AgentId, Answer, Body, Error, ErrorCode, Event, Message, Record, StopReason, SummaryRequest,
    Text, Usage,
};

use super::{
    requester::{Ask, Halt, Requester},
    window,
};
use crate::ports::{Failure, HookPayload, ModelError};

const INSTRUCTION: &str = "Stop here and write a summary of the conversation so far. It will \
    replace the conversation, so keep all that is needed to carry on: what the user wants, what \
    has been decided and done, names, paths and figures, and what is still open. Leave out the \
    host's reminders, which will be repeated. Reply with the summary alone and call no tools.";
const INSISTENCE: &str = "No tool will run. Write the summary from what is above.";
const CHECKPOINT_OPENING: &str = "The earlier conversation was replaced by this summary of it.";
/// How often the provider may find a summary request too large before we give up.
const MAX_OVERFLOWS: usize = 6;
const MAX_SUMMARY_TOKENS: u64 = 16_000;

/// Compacts the agent's history. `false` if there was nothing to summarise. A failure changes
/// nothing that the model can see.
pub async fn compact(requester: &mut Requester, trigger: &str) -> Result<bool, Halt> {
    let settings = requester.scope.settings();
    let tail = window::weight(settings.compaction_tail.unwrap_or(settings.context_window / 8));
    let older = requester.read(|_, agent| {
        let cut = window::cut(&agent.transcript, tail, requester.prompt.is_some());
        cut.map(|cut| agent.transcript[..cut].to_vec())
    })?;
    let Some(older @ [.., last]) = older.as_deref() else { return Ok(false) };

    requester.fire(HookPayload::PreCompact { trigger }).await?;
    let summary = summarise(requester, older).await?;
    let compacted =
        Record::Compacted { agent: requester.agent, summary: summary.clone(), through: last.id };
    requester.scope.journal.pen().await?.commit(vec![compacted]).await?;
    requester.scope.emit(requester.agent, Event::Compacted);
    requester.report_usage(Usage::default())?;
    if requester.agent == AgentId::MAIN {
        requester.scope.greet_again();
    }
    requester.fire(HookPayload::PostCompact { trigger, summary: &summary }).await?;
    Ok(true)
}

/// History that is too long for one request is summarised in pieces, each on top of the
/// summary so far, so that none of it is dropped unread.
async fn summarise(requester: &mut Requester, older: &[Message]) -> Result<Text, Halt> {
    let window = requester.scope.settings().context_window;
    let max_output_tokens = (window / 8).clamp(1, MAX_SUMMARY_TOKENS);
    let system = requester.read(|_, agent| agent.fixed_weight())?;
    let mut budget =
        window::weight(window.saturating_sub(max_output_tokens)).saturating_sub(system);
    if budget < window::weight(max_output_tokens) {
        return Err(requester.read(|_, agent| window::does_not_fit(agent, 0, window))?.into());
    }

    let (mut summary, mut done) = (None::<Text>, 0);
    let (mut overflows, mut unsealed, mut insisted) = (0, false, false);
    loop {
        let carried = INSTRUCTION.len() + summary.as_ref().map_or(0, |summary| summary.len());
        let room = budget.saturating_sub(carried).max(budget / 2);
        let piece = &older[done..done + window::fitting(&older[done..], room)];
        let fits = window::weigh(piece) <= room;
        let stand_in = (!fits).then(|| Body::Synthetic(excerpt(piece, room)));
        let closing = [INSTRUCTION].into_iter().chain(insisted.then_some(INSISTENCE));
        let brief = SummaryRequest {
            opening: summary.clone().map(Body::Checkpoint).into_iter().chain(stand_in).collect(),
            covers: done..done + if fits { piece.len() } else { 0 },
            unsealed,
            closing: closing.map(|text| Body::Synthetic(text.into())).collect(),
            max_output_tokens,
        };
        match requester.ask(Ask::Summary(&brief)).await {
            Ok(reply) if reply.stop == StopReason::Cancelled => return Err(Halt::Cancelled),
            // What a model says before a call is no summary.
            Ok(reply) if reply.answer.iter().flat_map(Answer::calls).next().is_some() => {
                if std::mem::replace(&mut insisted, true) {
                    return Err(no_summary().into());
                }
            }
            Ok(reply) => {
                let answer = reply.answer.filter(|_| reply.stop != StopReason::Refusal);
                let checkpoint =
                    checkpoint(&answer.map(|answer| answer.text()).unwrap_or_default())?;
                done += piece.len();
                if done == older.len() {
                    return Ok(checkpoint);
                }
                summary = Some(checkpoint);
            }
            Err(Halt::Unfit(ModelError { failure: Failure::BadSeal, .. })) if !unsealed => {
                unsealed = true
            }
            Err(Halt::Overflow(_) | Halt::Unfit(ModelError { failure: Failure::TooLarge, .. }))
                if overflows < MAX_OVERFLOWS =>
            {
                overflows += 1;
                budget = budget.min(window::weigh(piece)) / 2;
            }
            Err(halt) => return Err(halt),
        }
    }
}

/// The start and end of one step that is too large for any request.
fn excerpt(step: &[Message], budget: usize) -> Text {
    let text = step.iter().map(|message| message.body.text()).collect::<Vec<_>>().join("\n");
    let start = text.floor_char_boundary(budget / 2);
    let end = text.ceil_char_boundary(text.len().saturating_sub(budget / 2)).max(start);
    format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..]).into()
}

fn checkpoint(summary: &str) -> Result<Text, Error> {
    match summary.trim() {
        "" => Err(no_summary()),
        summary => Ok(format!("{CHECKPOINT_OPENING}\n\n{summary}").into()),
    }
}

fn no_summary() -> Error {
    let message = "the model wrote no summary, so the history stays as it was; try again";
    Error::new(ErrorCode::ModelError, message)
}
