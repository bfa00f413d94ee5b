//! Finds the running turn's own messages in its agent's history.

use onbook_protocol::{Body, Message, MessageId, Seq, ToolCall};

use super::agent::AgentState;

const SHOWN_ARGUMENT_BYTES: usize = 200;

pub struct TurnMessages<'a> {
    history: &'a [Message],
    /// The index of the turn's prompt. For a turn that a stored message woke, it is that message's.
    pub first: Option<usize>,
}

impl<'a> TurnMessages<'a> {
    /// For the turn that began after record `start`.
    pub fn new(agent: &'a AgentState, start: Seq) -> Self {
        let history = &agent.transcript[..];
        let is_conversation =
            |it: &Message| !matches!(it.body, Body::Reminder(_) | Body::Checkpoint(_));
        let own = history.iter().position(|it| it.id > MessageId::at(start) && is_conversation(it));
        // A message that came during the last request has not been sent, so it is no prompt.
        let is_sent = |index: &usize| agent.sent == 0 || *index < agent.sent;
        // The host's messages can be stored while the prompt waits for its first request.
        let before_answer = (own.unwrap_or(history.len())..history.len())
            .take_while(|index| !matches!(history[*index].body, Body::Model(_)));
        let prompt = before_answer
            .filter(is_sent)
            .find(|index| matches!(history[*index].body, Body::User(_)));
        let waking = history[..own.unwrap_or(history.len())].iter().rposition(is_conversation);
        let waking = waking.filter(|index| is_request(&history[*index]));
        Self { history, first: prompt.or(waking) }
    }

    /// What the user or the host has asked for in this turn.
    pub fn requests(&self) -> impl Iterator<Item = &'a Message> {
        self.all().iter().filter(|message| is_request(message))
    }

    pub fn has_answer(&self) -> bool {
        self.all().iter().any(|message| matches!(message.body, Body::Model(_)))
    }

    pub fn calls(&self) -> impl Iterator<Item = &'a ToolCall> {
        let answers = self.all().iter().filter_map(|message| match &message.body {
            Body::Model(answer) => Some(answer),
            _ => None,
        });
        answers.flat_map(|answer| answer.calls())
    }

    /// The start of each call that the turn has made, on one line. `None` if it has made none.
    pub fn describe_calls(&self) -> Option<String> {
        let describe = |ToolCall { name, arguments, .. }: &ToolCall| {
            format!(
                "`{name}` with {}",
                &arguments[..arguments.floor_char_boundary(SHOWN_ARGUMENT_BYTES)]
            )
        };
        let calls = Vec::from_iter(self.calls().map(describe));
        (!calls.is_empty()).then(|| calls.join(", "))
    }

    fn all(&self) -> &'a [Message] {
        self.first.map_or(&[], |first| &self.history[first..])
    }
}

fn is_request(message: &Message) -> bool {
    matches!(message.body, Body::User(_) | Body::Synthetic(_))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestSession, synthetic, user};

    #[test]
    fn a_message_between_the_start_of_a_turn_and_its_prompt_does_not_hide_the_prompt() {
        let mut session = TestSession::new();
        session.turn("one", "1");
        let start = session.state.last_seq;
        session.say(synthetic("note"));
        session.say(user("prompt"));
        session.request();
        let turn = TurnMessages::new(&session.state.main, start);
        assert_eq!(Vec::from_iter(turn.requests().map(|it| it.body.text())), ["prompt"]);
    }

    #[test]
    fn a_turn_starts_at_its_prompt_or_else_at_the_message_that_woke_it() {
        for (prompt, expected) in [(Some("prompt"), &["prompt", "late"]), (None, &["note", "late"])]
        {
            let mut session = TestSession::new();
            session.turn("one", "1");
            session.say(synthetic("note"));
            let start = session.state.last_seq;
            if let Some(prompt) = prompt {
                session.say(user(prompt));
            }
            session.request();
            session.say(user("late"));
            session.answer([]);
            let turn = TurnMessages::new(&session.state.main, start);
            assert_eq!(Vec::from_iter(turn.requests().map(|it| it.body.text())), expected);
        }
    }
}
