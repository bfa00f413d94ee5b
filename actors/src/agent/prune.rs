//! Decides what leaves the history when a provider will not take a request.

use onbook_protocol::Prune;

use crate::{
    ports::{Failure, ModelError},
    state::AgentState,
};

#[derive(Clone, Debug, PartialEq)]
pub enum PruneCause {
    Refused(ModelError),
    /// The request overflows the window even after compaction. With the provider's message.
    Overflow(String),
}

/// What to remove, if anything can help. Each removal leaves less, so the attempts end.
pub fn after_failure(agent: &AgentState, failure: Failure) -> Option<Prune> {
    let media = agent.transcript.media_bytes();
    let mut bodies = agent.transcript.iter().map(|message| &message.body);
    match failure {
        Failure::TooLarge if media > 0 => Some(Prune::Media { keep: media / 2 }),
        Failure::Overflow | Failure::BadMedia if bodies.clone().any(|body| body.has_files()) => {
            Some(Prune::Files)
        }
        Failure::BadMedia if media > 0 => Some(Prune::Media { keep: 0 }),
        Failure::BadSeal if bodies.any(|body| body.has_sealed_reasoning()) => Some(Prune::Seals),
        _ => None,
    }
}

/// Drops the oldest media if a request with `incoming` more bytes would be over `limit`. It frees
/// half of the room, because each removal costs the prompt cache.
pub fn for_byte_limit(agent: &AgentState, incoming: usize, limit: usize) -> Option<Prune> {
    let room = limit.saturating_sub(agent.size().weight() + incoming);
    (agent.transcript.media_bytes() > room).then_some(Prune::Media { keep: room / 2 })
}
