//! One turn's events, up to the points at which a client is answered: when it waits, and when it has ended.

use std::sync::Arc;

use onbook_protocol::{
    AgentId, Error, Event, Outcome, Result, TurnId, TurnStatus, TurnSummary, Update,
};

use super::call::ApiRequest;
use crate::api::{QueuedTurn, Session, Updates};

/// Dropping this does not cancel the turn.
pub struct FollowedTurn {
    pub call: Arc<ApiRequest>,
    pub session: Session,
    pub id: TurnId,
    /// `None` once its outcome has been taken.
    turn: Option<QueuedTurn>,
    updates: Updates,
}

/// What has happened in a turn, as the client may see it.
pub enum TurnStep {
    Update(Update),
    /// It can go on only when one of its inputs is answered. More steps follow then.
    Waiting(Box<TurnSummary>),
    Ended(Result<Outcome>),
}

impl FollowedTurn {
    pub fn new(
        call: Arc<ApiRequest>,
        session: Session,
        (turn, updates): (QueuedTurn, Updates),
    ) -> Self {
        Self { call, session, id: turn.id(), turn: Some(turn), updates }
    }

    pub async fn next(&mut self) -> TurnStep {
        let step = self.next_step().await;
        step.unwrap_or_else(|error| TurnStep::Ended(Err(self.call.shown_error(error))))
    }

    async fn next_step(&mut self) -> Result<TurnStep> {
        while let Some(mut update) = self.updates.next().await {
            match update.event {
                Event::Waiting => {
                    // An answer may be in the store that the session has not seen yet.
                    let turn = Box::pin(self.stored()).await?;
                    if turn.state == TurnStatus::Waiting {
                        return Ok(TurnStep::Waiting(turn.into()));
                    }
                }
                Event::Ended(_) if update.agent == AgentId::MAIN => {}
                event if update.agent == AgentId::MAIN || event.concerns_parent() => {
                    if let Some(shown) = self.call.access()?.shown_event(&update.session, event) {
                        update.event = shown;
                        return Ok(TurnStep::Update(update));
                    }
                }
                _ => {}
            }
        }
        let turn = self.turn.take().ok_or_else(|| Error::invalid("the turn has ended"))?;
        Ok(TurnStep::Ended(Ok(turn.finish().await?)))
    }

    /// The turn as the store has it.
    pub async fn stored(&self) -> Result<TurnSummary> {
        Ok(self.call.access()?.shown_turn(self.session.turn(self.id).await?))
    }
}

/// Cancels a turn, and waits until its end is stored.
pub async fn cancel_and_wait(session: &Session, id: TurnId) -> Result<()> {
    session.cancel_turn(id).await?;
    let (turn, _) = session.follow_turn(id).await?;
    // How it has ended is in the store.
    let _ = turn.finish().await;
    Ok(())
}
