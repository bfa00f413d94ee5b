//! A chat's turns and conversation, under the ids that its page knows.
//!
//! A page chooses the id of each user's message. That id is kept in the key of the message's turn.

use std::collections::HashMap;

use onbook_protocol::{ConversationItem, Result, TurnId, TurnStatus, TurnSummary};

use crate::{access::ClientAccess, api::Session};

/// The idempotency key of one attempt to answer a message. A regenerated answer is another attempt.
pub fn turn_key(attempt: &str, message_id: &str) -> String {
    format!("ui:{attempt}:{message_id}")
}

/// The page's id of the message that a turn answers.
pub fn message_id_of(turn: &TurnSummary) -> Option<&str> {
    Some(turn.key.as_deref()?.strip_prefix("ui:")?.split_once(':')?.1)
}

pub fn is_unfinished(turn: &TurnSummary) -> bool {
    matches!(turn.state, TurnStatus::Queued | TurnStatus::Running | TurnStatus::Waiting)
}

/// All of a session's turns, oldest first.
pub async fn read_turns(session: &Session) -> Result<Vec<TurnSummary>> {
    let mut turns = session.turns(None, usize::MAX).await?;
    turns.reverse();
    Ok(turns)
}

/// All that the client may see of a session's conversation, oldest first.
pub async fn read_items(access: &ClientAccess, session: &Session) -> Result<Vec<ConversationItem>> {
    let mut items = access.shown_items(session.messages(None, usize::MAX).await?);
    items.reverse();
    Ok(items)
}

/// Gives each user's message the id that a page knows it by.
pub struct MessageIds<'a>(HashMap<TurnId, &'a str>);

impl<'a> MessageIds<'a> {
    pub fn new(turns: &'a [TurnSummary]) -> Self {
        Self(turns.iter().filter_map(|turn| Some((turn.id, message_id_of(turn)?))).collect())
    }

    /// Call this for each user's message in order. Only a turn's first has the page's id: any other has come
    /// from another client, and goes by its own.
    pub fn next(&mut self, message: &ConversationItem) -> String {
        match message.turn_id.and_then(|turn| self.0.remove(&turn)) {
            Some(id) => id.to_owned(),
            None => message.message_id.map(|id| id.to_string()).unwrap_or_default(),
        }
    }
}
