//! How an open session learns of answers and cancels, and tells its listeners of inputs.

use onbook_protocol::{Error, ErrorCode, Result};

use super::OpenSession;
use crate::{
    mailbox::{Reply, SessionLink, TaskEnd, Write},
    store::Inbox,
};

impl OpenSession {
    /// Call this after each record.
    pub(super) fn update_inputs(&mut self) {
        if self.unresumed_turns.is_some() {
            return;
        }
        let unfinished = &self.log.state.unfinished;
        for (agent, event) in
            self.inputs.update(self.link.id(), unfinished, self.subscribers.expects_reconnect)
        {
            self.subscribers.publish(agent, event);
        }
        let is_over = |(seen, reply): &mut (_, Reply<()>)| {
            unfinished.last_answer > *seen || reply.is_closed()
        };
        for (_, reply) in self.answer_waiters.extract_if(.., is_over) {
            let _ = reply.send(Ok(()));
        }
    }

    pub(super) fn check_inbox(&mut self, reply: Reply<()>) {
        let link = self.link.clone();
        let takes_answers = self.unresumed_turns.is_none();
        let end = |result: &Result<Inbox>| match result {
            Ok(inbox) => TaskEnd::InboxRead(inbox.clone().into()),
            Err(_) => TaskEnd::Plain,
        };
        self.spawn_task(tokio::sync::oneshot::channel().0, end, async move {
            let inbox = read_inbox(&link, takes_answers).await;
            let _ = reply.send(inbox.as_ref().map(drop).map_err(Clone::clone));
            inbox
        });
    }

    /// An error unloads the session, which then ends its turns when it returns.
    pub(super) fn follow_inbox(&mut self, inbox: &Inbox) -> Result<()> {
        if inbox.has_gone_back {
            return Err(Error::new(ErrorCode::Interrupted, "the store has gone back in time"));
        }
        for turn in &inbox.cancels {
            self.cancel_turns(Some(*turn));
        }
        if let Some(turns) = &mut self.unresumed_turns {
            turns.has_answer = !inbox.answers.is_empty();
        }
        Ok(())
    }
}

/// Adds the answers to the log, and removes the rows that are of no more use. A cancel stays until its
/// turn has ended, so that a crash cannot lose it.
async fn read_inbox(link: &SessionLink, takes_answers: bool) -> Result<Inbox> {
    let inboxes = link.tenant.store.inboxes();
    let mut inbox = inboxes.read(link.id()).await?;
    // A row may be about a commit that the store has and the session has not applied. This waits for that.
    link.write(Write::AnswerInputs(Vec::new())).await?;
    let unfinished = link.read(|view| Ok(view.state.unfinished.clone())).await?;
    let is_closed = |key: &&String| unfinished.open_inputs().all(|input| input.key() != **key);
    let mut unused =
        Vec::from_iter(inbox.answers.iter().map(|(key, _)| key).filter(is_closed).cloned());
    unused.extend(
        inbox
            .cancels
            .iter()
            .filter(|turn| unfinished.get(**turn).is_none())
            .map(ToString::to_string),
    );
    if takes_answers && !inbox.has_gone_back {
        link.write(Write::AnswerInputs(std::mem::take(&mut inbox.answers))).await?;
    }
    if !unused.is_empty() {
        inboxes.clear(link.id(), unused).await?;
    }
    Ok(inbox)
}
