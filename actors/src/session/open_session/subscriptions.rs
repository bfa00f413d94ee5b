//! How listeners join an open session.

use onbook_protocol::{Entry, Event, Seq};

use super::OpenSession;
use crate::{
    event_channel::EventSender,
    mailbox::{Reply, SessionStatus, Subscription},
    session::{
        catch_up,
        write_queue::{Preparation, QueuedWrite},
    },
};

impl OpenSession {
    pub(super) fn subscribe(&mut self, subscription: Subscription, reply: Reply<SessionStatus>) {
        let needs_log = |after| after > 0 || catch_up::has_hidden_history(&self.log.state);
        match (&subscription.sender, subscription.after) {
            (Some(sender), Some(after)) if needs_log(after) => {
                self.subscribers.unsubscribe(sender.listener());
                return self
                    .writes
                    .push(QueuedWrite::NeedsIo(Preparation::CatchUp(subscription, reply)));
            }
            (Some(sender), Some(0)) => {
                let mut missed = catch_up::visible_history(&self.log.state);
                missed.extend(self.interrupted_calls());
                self.add_subscriber(sender.clone(), missed);
            }
            (Some(sender), None) if !self.subscribers.has(sender.listener()) => {
                self.add_subscriber(sender.clone(), Vec::new());
            }
            _ => {}
        }
        let _ = reply.send(Ok(self.view(&self.log.state).status()));
    }

    pub(super) fn finish_catch_up(
        &mut self,
        Subscription { sender, after }: Subscription,
        entries: Option<Vec<Entry>>,
    ) -> SessionStatus {
        let after = after.unwrap_or_default();
        let state = &self.log.state;
        let missed = if after == 0 {
            // Damage before the last snapshot must not keep a client from its session.
            let whole = entries.and_then(|log| catch_up::whole_history(log, state));
            Some(whole.unwrap_or_else(|| catch_up::visible_history(state)))
        } else {
            entries.and_then(|it| catch_up::missed_events(self.link.id(), state, after, &it))
        };
        let is_reset = missed.is_none();
        let missed = missed
            .map_or(vec![(0, Event::Reset)], |missed| [missed, self.interrupted_calls()].concat());
        if let Some(sender) = sender {
            self.add_subscriber(sender, missed);
        }
        SessionStatus { is_reset, ..self.view(&self.log.state).status() }
    }

    fn interrupted_calls(&self) -> Vec<(Seq, Event)> {
        if self.turns.current().is_some() || self.log.state.unfinished.started().is_some() {
            Vec::new()
        } else {
            catch_up::interrupted_calls(&self.log.state)
        }
    }

    pub(super) fn add_subscriber(&mut self, sender: EventSender, missed: Vec<(Seq, Event)>) {
        self.subscribers.subscribe(sender, missed, self.log.state.last_seq, self.inputs.events());
    }
}
