//! The calls that wait for approval. Each is a pending input, answered by its call's id.

use std::{sync::Arc, time::Duration};

use onbook_protocol::{AgentId, Approval, CallId, InputAddress, Permission, ToolUse};
use tokio::{sync::oneshot, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::mailbox::{Command, InputAnswer, SessionAddress};

#[derive(Default)]
pub struct PendingInputs(Vec<PendingInput>);

struct PendingInput {
    id: CallId,
    agent: AgentId,
    /// Kept for listeners who come later. Without it, the input is abandoned once every listener
    /// has dropped its own.
    request: Option<Permission>,
    reply: oneshot::Sender<InputAnswer>,
    _timer: AbortOnDropHandle<()>,
}

/// What a [`Permission`] answers to.
struct InputHandle {
    session: Arc<SessionAddress>,
    id: CallId,
}

impl PendingInputs {
    /// Adds an input, and returns the request to send to listeners.
    pub fn open(
        &mut self,
        session: &Arc<SessionAddress>,
        (agent, call, reply): (AgentId, Arc<ToolUse>, oneshot::Sender<InputAnswer>),
        timeout: Duration,
        waits_for_listeners: bool,
    ) -> Permission {
        let id = call.id.clone();
        let request = Permission::new(
            call,
            Arc::new(InputHandle { session: session.clone(), id: id.clone() }),
        );
        let timed_out = Command::AnswerInput(id.clone(), InputAnswer::TimedOut);
        let session = session.clone();
        let timer = actix::spawn(async move {
            sleep(timeout).await;
            session.send(timed_out);
        });
        let kept = waits_for_listeners.then(|| request.clone());
        self.0.push(PendingInput {
            id,
            agent,
            request: kept,
            reply,
            _timer: AbortOnDropHandle::new(timer),
        });
        request
    }

    /// The first answer counts. A later one finds no input.
    pub fn answer(&mut self, id: &CallId, answer: InputAnswer) {
        for input in self.0.extract_if(.., |input| input.id == *id) {
            let _ = input.reply.send(answer);
        }
    }

    /// Drops the inputs whose calls have stopped waiting, as after a cancel.
    pub fn drop_closed(&mut self) {
        self.0.retain(|input| !input.reply.is_closed());
    }

    /// The requests for a listener who has just subscribed.
    pub fn requests(&self) -> impl Iterator<Item = (AgentId, Permission)> {
        let open = self.0.iter().filter(|input| !input.reply.is_closed());
        open.filter_map(|input| Some((input.agent, input.request.clone()?)))
    }
}

impl InputAddress for InputHandle {
    fn answer(&self, approval: Approval) {
        self.session.send(Command::AnswerInput(self.id.clone(), InputAnswer::Given(approval)));
    }
}

impl Drop for InputHandle {
    fn drop(&mut self) {
        self.session.send(Command::AnswerInput(self.id.clone(), InputAnswer::Abandoned));
    }
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{Effect, Preview, ToolKind};
    use tokio::task::LocalSet;

    use super::*;
    use crate::fixtures::{MAIN, TestMailbox, id, tool_call};

    fn open(
        inputs: &mut PendingInputs,
        mailbox: &TestMailbox,
        waits_for_listeners: bool,
    ) -> (Permission, oneshot::Receiver<InputAnswer>) {
        let call = ToolUse::new(
            &tool_call("write", "{}"),
            Effect::Write,
            Preview::new(ToolKind::Edit, "Write"),
        );
        let (reply, answer) = oneshot::channel();
        // The timer is spawned here and never runs.
        let tasks = LocalSet::new();
        let _entered = tasks.enter();
        (
            inputs.open(
                &mailbox.address,
                (MAIN, call.into(), reply),
                Duration::MAX,
                waits_for_listeners,
            ),
            answer,
        )
    }

    /// Handles the session's commands as its actor does.
    fn deliver(inputs: &mut PendingInputs, mailbox: &mut TestMailbox) {
        while let Some(Command::AnswerInput(id, answer)) = mailbox.take() {
            inputs.answer(&id, answer);
        }
    }

    #[test]
    fn the_first_answer_to_the_right_call_counts() {
        let mut mailbox = TestMailbox::new();
        let mut inputs = PendingInputs::default();
        let (request, mut answer) = open(&mut inputs, &mailbox, true);
        inputs.answer(&id("other"), InputAnswer::TimedOut);
        request.answer(Approval::Reject);
        request.answer(Approval::AllowOnce);
        deliver(&mut inputs, &mut mailbox);
        assert_eq!(answer.try_recv(), Ok(InputAnswer::Given(Approval::Reject)));
        assert_eq!(inputs.requests().count(), 0);
    }

    #[test]
    fn a_request_that_every_listener_drops_is_abandoned_unless_one_may_return() {
        for (waits, expected) in [(false, Some(InputAnswer::Abandoned)), (true, None)] {
            let mut mailbox = TestMailbox::new();
            let mut inputs = PendingInputs::default();
            let (request, mut answer) = open(&mut inputs, &mailbox, waits);
            drop(request);
            deliver(&mut inputs, &mut mailbox);
            assert_eq!(answer.try_recv().ok(), expected);
            assert_eq!(inputs.requests().count(), usize::from(waits));
        }
    }

    #[test]
    fn a_call_that_has_stopped_waiting_is_shown_to_nobody() {
        let mut inputs = PendingInputs::default();
        let (_request, answer) = open(&mut inputs, &TestMailbox::new(), true);
        drop(answer);
        assert_eq!(inputs.requests().count(), 0);
        inputs.drop_closed();
        assert!(inputs.0.is_empty());
    }
}
