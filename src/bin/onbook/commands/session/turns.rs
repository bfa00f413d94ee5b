//! `onbook session turns` and `onbook session cancel`. Neither loads the session.

use onbook::{Session, TurnStatus, TurnSummary};
use serde_json::json;

use crate::{
    error::CliResult,
    output::{Output, excerpt, table},
};

pub async fn list(session: &Session, output: Output) -> CliResult {
    let turns = session.turns(None, usize::MAX).await?;
    let row = |turn: &TurnSummary| {
        let TurnSummary { id, created, state, .. } = turn;
        [id.to_string(), created.to_string(), state.to_string(), excerpt(&detail(turn))]
    };
    output.result(&json!({ "turns": turns }), || match &turns[..] {
        [] => vec!["The session has no turns.".to_owned()],
        all => table(["TURN", "ACCEPTED", "STATE", "DETAIL"], all.iter().map(row).collect()),
    })
}

/// Why a turn failed, what it waits for, or else its answer.
fn detail(turn: &TurnSummary) -> String {
    if let Some(error) = &turn.error {
        return format!("{}: {error}", error.code());
    }
    if turn.inputs.is_empty() {
        return turn.text.clone();
    }
    let inputs = turn.inputs.iter().map(|input| format!("{} ({})", input.id(), input.tool));
    format!("waits for {}", Vec::from_iter(inputs).join(", "))
}

/// Stores a request to cancel one turn, or all that have not ended, for whoever runs them.
pub async fn cancel(session: &Session, only: Option<&str>, output: Output) -> CliResult {
    // The newest is first, so that no queued turn starts when the one before it stops.
    let turns = match only {
        Some(id) => vec![session.turn(id.parse()?).await?],
        None => session.turns(None, usize::MAX).await?,
    };
    let mut cancelled = Vec::new();
    for turn in turns {
        if matches!(turn.state, TurnStatus::Queued | TurnStatus::Running | TurnStatus::Waiting) {
            session.cancel_turn(turn.id).await?;
            cancelled.push(turn.id);
        }
    }
    output.result(&json!({ "sessionId": session.id(), "turns": cancelled }), || {
        match (&cancelled[..], only) {
            ([], Some(id)) => vec![format!("Turn {id} has already ended.")],
            ([], None) => vec!["The session has no turn to cancel.".to_owned()],
            (all, _) => all.iter().map(|id| format!("Asked to cancel turn {id}.")).collect(),
        }
    })
}
