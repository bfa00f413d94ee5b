//! Keeps steering, synthetic messages and prompts in the order in which they arrived.
//!
//! Hooks may take minutes over a message, and a prompt is stored only with its first request. So
//! these wait here, where they delay each other but not a switch of mode.

use std::collections::VecDeque;

use onbook_protocol::{Error, MessageId};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::mailbox::{NewMessage, Reply, Steered};

#[derive(Default)]
pub struct MessageQueue {
    waiting: VecDeque<MessageEntry>,
    current: Option<CurrentEntry>,
    /// Shared by the messages that have arrived since the last cancel.
    cancel: Option<CancellationToken>,
}

enum MessageEntry {
    Message(Box<QueuedMessage>),
    /// The running turn's prompt. The sender tells the turn when it may go on.
    Prompt(oneshot::Sender<()>),
}

#[derive(PartialEq)]
enum CurrentEntry {
    Message,
    Prompt,
}

pub struct QueuedMessage {
    pub message: NewMessage,
    pub steered: Steered,
    /// A cancel ends the hooks that the message waits for, and keeps it from starting a turn.
    pub cancel: CancellationToken,
    pub reply: Reply<(MessageId, Steered)>,
}

impl MessageQueue {
    pub fn push_message(
        &mut self,
        message: NewMessage,
        steered: Steered,
        reply: Reply<(MessageId, Steered)>,
    ) {
        let cancel = self.cancel.get_or_insert_default().clone();
        self.waiting.push_back(MessageEntry::Message(
            QueuedMessage { message, steered, cancel, reply }.into(),
        ));
    }

    /// The receiver completes once every earlier message is stored.
    pub fn push_prompt(&mut self) -> oneshot::Receiver<()> {
        let (sender, ready) = oneshot::channel();
        self.waiting.push_back(MessageEntry::Prompt(sender));
        ready
    }

    /// Moves on to the next entry if none is under way. A message is returned, to be stored.
    pub fn next(&mut self) -> Option<QueuedMessage> {
        if self.current.is_some() {
            return None;
        }
        let next = self.waiting.pop_front();
        if self.waiting.is_empty() {
            // An idle session keeps no buffer.
            self.waiting = VecDeque::new();
        }
        match next? {
            MessageEntry::Message(message) => {
                self.current = Some(CurrentEntry::Message);
                Some(*message)
            }
            MessageEntry::Prompt(ready) => {
                self.current = Some(CurrentEntry::Prompt);
                let _ = ready.send(());
                None
            }
        }
    }

    pub fn finish_message(&mut self) {
        self.current = None;
    }

    /// The running turn has stored its prompt, or never will.
    pub fn finish_prompt(&mut self) {
        self.current.take_if(|current| *current == CurrentEntry::Prompt);
        self.waiting.retain(|entry| matches!(entry, MessageEntry::Message(_)));
    }

    pub fn cancel(&mut self) {
        if let Some(cancel) = self.cancel.take() {
            cancel.cancel();
        }
    }

    pub fn fail_all(&mut self, cause: &Error) {
        for entry in self.waiting.drain(..) {
            if let MessageEntry::Message(message) = entry {
                let _ = message.reply.send(Err(cause.clone()));
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::user;

    fn push(
        queue: &mut MessageQueue,
        text: &str,
    ) -> oneshot::Receiver<Result<(MessageId, Steered), Error>> {
        let (reply, answer) = oneshot::channel();
        let message =
            NewMessage { body: user(text), wakes: true, key: None, author: None, turn: None };
        queue.push_message(message, Steered::Joined, reply);
        answer
    }

    fn next_text(queue: &mut MessageQueue) -> Option<String> {
        queue.next().map(|queued| queued.message.body.text())
    }

    #[test]
    fn messages_and_a_prompt_are_stored_one_at_a_time_in_order() {
        let mut queue = MessageQueue::default();
        push(&mut queue, "before");
        let mut ready = queue.push_prompt();
        push(&mut queue, "after");

        assert_eq!(next_text(&mut queue).as_deref(), Some("before"));
        assert_eq!(next_text(&mut queue), None);
        assert!(ready.try_recv().is_err());
        queue.finish_message();

        assert_eq!(next_text(&mut queue), None);
        assert_eq!(ready.try_recv(), Ok(()));
        assert_eq!(next_text(&mut queue), None);
        queue.finish_prompt();
        assert_eq!(next_text(&mut queue).as_deref(), Some("after"));
        assert!(queue.is_empty());
    }

    #[test]
    fn a_prompt_that_ends_while_it_waits_neither_blocks_nor_reorders_messages() {
        let mut queue = MessageQueue::default();
        push(&mut queue, "before");
        let _ready = queue.push_prompt();
        push(&mut queue, "after");
        next_text(&mut queue).unwrap();
        queue.finish_prompt();
        assert_eq!(next_text(&mut queue), None);
        queue.finish_message();
        assert_eq!(next_text(&mut queue).as_deref(), Some("after"));
    }

    #[test]
    fn a_cancel_reaches_only_the_messages_that_came_before_it() {
        let mut queue = MessageQueue::default();
        push(&mut queue, "before");
        queue.cancel();
        push(&mut queue, "after");
        for is_cancelled in [true, false] {
            assert_eq!(queue.next().unwrap().cancel.is_cancelled(), is_cancelled);
            queue.finish_message();
        }
    }

    #[test]
    fn a_failure_reaches_the_messages_that_wait() {
        let mut queue = MessageQueue::default();
        let mut answer = push(&mut queue, "waiting");
        queue.fail_all(&Error::invalid("gone"));
        assert_eq!(answer.try_recv(), Ok(Err(Error::invalid("gone"))));
    }
}
