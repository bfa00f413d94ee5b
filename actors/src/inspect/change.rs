//! How a request differs from the one before.

use std::collections::{BTreeMap, HashMap};

use onbook_protocol::{
    Body, Difference, Message, MessageId, PieceChange, PromptPiece, RequestCall, RequestChange,
    RequestMessage, Seq, ToolCall, TranscriptMessage,
};

use super::past_request::PastRequest;

/// The request's messages, each marked if it is new, and the whole difference.
pub fn between(
    previous: Option<Seq>,
    before: Option<&PastRequest>,
    sent: &PastRequest,
) -> (Vec<RequestMessage>, RequestChange) {
    let earlier = before.map_or(&[][..], |before| &before.messages);
    let messages = messages(earlier, &sent.messages);
    let kept = messages.iter().filter(|message| !message.added).count();

    let old: BTreeMap<_, _> = before
        .into_iter()
        .flat_map(PastRequest::tools)
        .map(|tool| (tool.name.as_str(), tool))
        .collect();
    let new: BTreeMap<_, _> = sent.tools().map(|tool| (tool.name.as_str(), tool)).collect();
    let lacking = |these: &BTreeMap<&str, _>, others: &BTreeMap<&str, _>| {
        these.keys().filter(|name| !others.contains_key(*name)).map(|&it| it.into()).collect()
    };
    let changed = new.values().filter(|tool| old.get(&*tool.name).is_some_and(|old| old != *tool));

    let change = RequestChange::new(
        previous,
        system(before.map_or(&[], |before| &before.pieces), &sent.pieces),
        lacking(&new, &old),
        lacking(&old, &new),
        changed.map(|tool| tool.name.to_owned()).collect(),
        kept,
        earlier.len().saturating_sub(kept),
        messages.len() - kept,
    );
    (messages, change)
}

fn messages(before: &[Message], now: &[Message]) -> Vec<RequestMessage> {
    // The messages that exist only for a summary request all have one id.
    let mut known = BTreeMap::<MessageId, Vec<&Body>>::new();
    for message in before {
        known.entry(message.id).or_default().push(&message.body);
    }
    let call = |ToolCall { id, name, arguments }: &ToolCall| {
        RequestCall::new(id.clone(), name.to_string(), arguments.to_string())
    };
    let describe = |message: &Message| {
        let calls = match &message.body {
            Body::Model(answer) => answer.calls().map(call).collect(),
            _ => Vec::new(),
        };
        let is_kept = known.get(&message.id).is_some_and(|bodies| bodies.contains(&&message.body));
        RequestMessage::new(TranscriptMessage::of(message), calls, !is_kept)
    };
    now.iter().map(describe).collect()
}

/// The changes in the order of the new prompt, and then what has gone.
fn system(before: &[PromptPiece], now: &[PromptPiece]) -> Vec<PieceChange> {
    let mut texts = HashMap::<_, [Option<String>; 2]>::new();
    for (side, pieces) in [before, now].into_iter().enumerate() {
        for PromptPiece { source, name, text, .. } in pieces {
            texts.entry((source, name)).or_default()[side].get_or_insert_default().push_str(text);
        }
    }
    let changes = now.iter().chain(before).filter_map(|PromptPiece { source, name, .. }| {
        let (change, before) = match texts.remove(&(source, name))? {
            [before, now] if before == now => return None,
            [None, _] => (Difference::Added, None),
            [before, None] => (Difference::Removed, before),
            [before, _] => (Difference::Changed, before),
        };
        Some(PieceChange::new(*source, name.clone(), change, before))
    });
    changes.collect()
}
