//! Lists the turns in a log.

use std::collections::BTreeSet;

use onbook_protocol::{
    Entry, Input, Moment, Record, SessionId, StopReason, StoredTurn, TurnEnd, TurnId, TurnStatus,
    TurnSummary,
};

use crate::state::UnfinishedTurns;

pub struct PastTurn {
    pub summary: TurnSummary,
    /// As it was at its end, or as it is now.
    pub stored: StoredTurn,
}

/// Every turn in a whole log, oldest first.
pub fn list_turns(session: &SessionId, log: &[Entry]) -> Vec<PastTurn> {
    let mut turns: Vec<PastTurn> = Vec::new();
    let mut seen = BTreeSet::new();
    let mut unfinished = UnfinishedTurns::default();
    for (seq, entry) in (1..).zip(log) {
        match &entry.data {
            // A turn that is resumed by hand is accepted again.
            Record::TurnAccepted(stored) if seen.insert(stored.id) => {
                let mut summary = TurnSummary::new(
                    stored.id,
                    session.clone(),
                    stored.agent,
                    Moment::new(entry.at, 0),
                );
                summary.key = stored.key.as_ref().map(ToString::to_string);
                turns.push(PastTurn { summary, stored: StoredTurn::clone(stored) });
            }
            Record::RequestFinished { agent, answer: Some(answer), .. } => {
                let own = unfinished.started().filter(|turn| turn.agent == *agent);
                if let Some(turn) = own.and_then(|own| find(&mut turns, own.id)) {
                    turn.summary.text = answer.text();
                }
            }
            Record::TurnEnded { turn: id, end, output } => {
                if let Some((turn, stored)) = find(&mut turns, *id).zip(unfinished.get(*id)) {
                    turn.set_stored(stored);
                    turn.end(end);
                    turn.summary.output =
                        output.as_ref().and_then(|json| serde_json::from_str(json).ok());
                }
            }
            // A fork or an import starts with a snapshot that has no unfinished turn.
            Record::Snapshot(snapshot)
                if snapshot.unfinished.is_none() && !unfinished.turns.is_empty() =>
            {
                turns.retain(|turn| unfinished.get(turn.summary.id).is_none());
            }
            _ => {}
        }
        unfinished.apply(seq, entry);
    }
    for stored in &unfinished.turns {
        let Some(turn) = find(&mut turns, stored.id) else { continue };
        turn.set_stored(stored);
        let inputs = unfinished.open_inputs().filter(|input| input.turn == stored.id);
        turn.summary.inputs = inputs.map(|input| Input::new(session, input)).collect();
        turn.summary.error = None;
        turn.summary.state = match stored.start {
            None => TurnStatus::Queued,
            Some(_) if unfinished.is_waiting() => TurnStatus::Waiting,
            Some(_) => TurnStatus::Running,
        };
    }
    turns
}

/// Searches from the end, since a record is nearly always about one of the latest turns.
fn find(turns: &mut [PastTurn], id: TurnId) -> Option<&mut PastTurn> {
    turns.iter_mut().rfind(|turn| turn.summary.id == id)
}

impl PastTurn {
    pub fn is_unfinished(&self) -> bool {
        matches!(self.summary.state, TurnStatus::Queued | TurnStatus::Running | TurnStatus::Waiting)
    }

    pub fn end(&mut self, end: &TurnEnd) {
        let result = end.result().map_err(|error| error.with_turn(self.summary.id));
        self.summary.state = match end {
            TurnEnd::Stopped(StopReason::Cancelled) => TurnStatus::Cancelled,
            TurnEnd::Stopped(_) => TurnStatus::Done,
            TurnEnd::Failed(_) => TurnStatus::Failed,
            TurnEnd::Interrupted(_) => TurnStatus::Interrupted,
        };
        self.summary.stop_reason = result.as_ref().ok().copied();
        self.summary.error = result.err();
        self.summary.inputs.clear();
    }

    fn set_stored(&mut self, stored: &StoredTurn) {
        self.summary.usage = stored.progress.usage;
        self.stored = stored.clone();
    }
}
