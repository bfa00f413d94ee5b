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

#[cfg(test)]
mod tests {
    use onbook_protocol::Body;

    use super::*;
    use crate::fixtures::{
        TestSession, answer_of, history, media, model_text, sealed_reasoning, user,
    };

    fn agent(bodies: Vec<Body>) -> AgentState {
        AgentState { transcript: history(bodies).into(), ..TestSession::new().state.main }
    }

    #[test]
    fn each_failure_removes_what_can_help() {
        let image = || media("image/png", 100);
        let audio = || media("audio/wav", 100);
        let sealed = || Body::Model(answer_of([sealed_reasoning()]));
        let cases = [
            (Failure::TooLarge, vec![image(), audio()], Some(Prune::Media { keep: 100 })),
            (Failure::TooLarge, vec![user("text")], None),
            (Failure::BadMedia, vec![image(), audio()], Some(Prune::Files)),
            (Failure::BadMedia, vec![image()], Some(Prune::Media { keep: 0 })),
            (Failure::BadMedia, vec![user("text")], None),
            (Failure::Overflow, vec![audio()], Some(Prune::Files)),
            (Failure::Overflow, vec![image()], None),
            (Failure::BadSeal, vec![sealed()], Some(Prune::Seals)),
            (Failure::BadSeal, vec![model_text("text")], None),
            (Failure::Permanent, vec![audio(), sealed()], None),
        ];
        for (failure, bodies, expected) in cases {
            assert_eq!(after_failure(&agent(bodies), failure), expected, "{failure:?}");
        }
    }

    #[test]
    fn media_over_the_byte_limit_are_cut_to_half_of_the_room() {
        let agent = agent(vec![media("image/png", 1000)]);
        let limit = agent.size().weight() + 1000;
        for (incoming, keep) in [(0, None), (200, Some(400)), (5000, Some(0))] {
            assert_eq!(
                for_byte_limit(&agent, incoming, limit),
                keep.map(|keep| Prune::Media { keep })
            );
        }
    }
}
