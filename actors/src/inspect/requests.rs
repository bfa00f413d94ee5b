//! Finds requests in a log, and replays it up to them.

use std::collections::BTreeMap;

use onbook_protocol::{
    AgentId, Entry, Error, ErrorCode, MessageId, Moment, PrefixBreak, RebuiltRequest, Record,
    RequestSummary, Result, Seq, SessionId,
};

use super::{change, past_request::PastRequest, prefix};
use crate::{
    ports::Request,
    state::{OutgoingRequest, replay_with},
    store::session_damaged,
};

/// Gives a request's bytes from its model's name and recipe.
pub type BodyEncoder<'a> = dyn Fn(&str, &str, Request<'_>) -> Option<String> + 'a;

/// Every request in a whole log, oldest first.
pub fn list(log: &[Entry]) -> Vec<RequestSummary> {
    let mut requests = Vec::new();
    // An agent makes one request at a time, so these records are about its latest.
    let mut latest = BTreeMap::new();
    for (seq, entry) in (1..).zip(log) {
        match &entry.data {
            Record::RequestStarted { agent, purpose, model, catalog, .. } => {
                latest.insert(agent, requests.len());
                let at = Moment::new(entry.at, 0);
                let model = model.to_string();
                let generation = catalog.generation;
                requests.push(RequestSummary::new(
                    seq, at, *agent, *purpose, model, generation, None, None,
                ));
            }
            Record::RequestFinished { agent, answer, usage } if latest.contains_key(agent) => {
                let request = &mut requests[latest[agent]];
                request.usage = *usage;
                request.answer = answer.as_ref().map(|_| MessageId::at(seq));
            }
            Record::Compacted { agent, .. } if latest.contains_key(agent) => {
                requests[latest[agent]].answer = Some(MessageId::at(seq));
            }
            _ => {}
        }
    }
    requests
}

/// The request whose record is at `id` in a whole log.
pub fn rebuild(
    session: &SessionId,
    mut log: Vec<Entry>,
    id: Seq,
    encode: &BodyEncoder<'_>,
) -> Result<RebuiltRequest> {
    let unknown = || {
        let message =
            format!("session {session} has no request {id}; list its requests to see their ids");
        Error::new(ErrorCode::RequestNotFound, message)
    };
    let summary = list(&log).into_iter().find(|request| request.id == id).ok_or_else(unknown)?;
    log.truncate(id as usize);
    let (previous, history_change) = previous_request(&log[..log.len() - 1], summary.agent);

    let mut before = None;
    let mut sent = None;
    let replayed = replay_with(1, log, |state, seq, record| {
        if seq == id {
            sent = PastRequest::new(state, record);
        } else if Some(seq) == previous {
            before = PastRequest::new(state, record);
        }
    });
    replayed.map_err(session_damaged(session))?;
    let before = before.as_ref();
    let sent = sent.ok_or_else(unknown)?;

    let (messages, change) = change::between(previous, before, &sent);
    let has_trial = |it: &PastRequest| !it.spec.params.trial.is_empty();
    let is_trial = has_trial(&sent) || before.is_some_and(has_trial);
    let history_change = history_change.or(is_trial.then_some(PrefixBreak::Eviction));
    let cache = prefix::shared(before, &sent, history_change);
    let request = OutgoingRequest::new(&sent.agent, &sent.spec);
    let body = encode(&sent.spec.model, &sent.spec.recipe, request.for_model(session));
    let tools = sent.tool_views();
    Ok(RebuiltRequest::new(summary, sent.pieces, tools, messages, change, cache, body))
}

/// The agent's last request in `log`, and what has rewritten its history since.
fn previous_request(log: &[Entry], mut id: AgentId) -> (Option<Seq>, Option<PrefixBreak>) {
    let mut compacted = None;
    let mut reverted = None;
    let mut pruned = None;
    for (index, entry) in log.iter().enumerate().rev() {
        let seq = index as Seq + 1;
        match entry.data {
            Record::RequestStarted { agent, .. } if agent == id => {
                return (Some(seq), compacted.or(reverted).or(pruned));
            }
            Record::AgentForked { source } if AgentId::at(seq) == id => id = source,
            Record::Compacted { agent, .. } if agent == id => {
                compacted = Some(PrefixBreak::Compaction);
            }
            Record::RevertCommitted if id == AgentId::MAIN => reverted = Some(PrefixBreak::Revert),
            Record::Retracted { agent, .. } if agent == id => reverted = Some(PrefixBreak::Revert),
            Record::RolledBack { agent, ref reminders, .. }
                if agent == id && !reminders.is_empty() =>
            {
                reverted = Some(PrefixBreak::Rollback);
            }
            Record::Pruned { agent, .. } | Record::ResultShortened { agent, .. } if agent == id => {
                pruned = Some(PrefixBreak::Eviction);
            }
            _ => {}
        }
    }
    (None, None)
}
