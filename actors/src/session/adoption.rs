//! Decides what becomes of the unfinished turns that a session has when it returns to memory.

use onbook_protocol::{
    Moment, Result, StopReason, StoredTurn, TurnEnd, TurnId, Warning, WarningCode,
};

use super::{decide_request::finish_request, decide_turn::end_turn, log::SessionLog};
use crate::{
    config::Settings,
    mailbox::{SessionCache, SessionLink, SessionView},
    ports::INTERRUPT_KEY,
    state::{SessionState, UnfinishedTurns},
    store::Inbox,
};

/// A turn is interrupted once its process has crashed under it this often.
const MAX_CRASHES: u8 = 3;

pub const NOT_RESUMED: &str = "its process ended, and it was not resumed";
pub const WENT_BACK: &str = "the store went back in time, so its calls may have run already";

#[derive(Debug, PartialEq)]
enum TurnFate {
    Resume,
    /// It stays as it is, for a process that resumes turns.
    Leave,
    End(TurnEnd),
}

/// Ends the turns that will not go on, before anyone sees the session. Returns what to tell its listeners.
pub async fn end_abandoned_turns(link: &SessionLink, log: &mut SessionLog) -> Result<Vec<Warning>> {
    let tenant = &link.tenant;
    let id = link.id();
    // Also without an unfinished turn, since an interruption that stayed would hit a later one.
    let inbox = tenant.store.inboxes().read(id).await?;
    let fates = fates(&log.state.unfinished, &inbox, tenant.settings(), tenant.runtime.clock.now());
    let ends = fates.into_iter().filter_map(|(turn, fate)| match fate {
        TurnFate::End(end) => Some((turn.id, end)),
        TurnFate::Resume | TurnFate::Leave => None,
    });
    let mut warnings = Vec::new();
    for (turn, end) in Vec::from_iter(ends) {
        finish_requests(link, log, turn).await?;
        let decision = end_turn(&log.state, turn, end.clone(), None, !inbox.has_gone_back);
        log.commit(&tenant.store, id, decision).await?;
        warnings.extend(report_interruption(link, &log.state, turn, &end));
    }
    if inbox.has_gone_back {
        tenant.store.inboxes().clear(id, vec![INTERRUPT_KEY.to_owned()]).await?;
    }
    Ok(warnings)
}

/// Counts and logs the end of a turn, if it is an interruption.
pub fn report_interruption(
    link: &SessionLink,
    state: &SessionState,
    turn: TurnId,
    end: &TurnEnd,
) -> Option<Warning> {
    let TurnEnd::Interrupted(why) = end else { return None };
    link.tenant.metrics.turn_interrupted();
    let user = &state.info.header.user;
    tracing::warn!(target: "onbook::turns", tenant = %link.tenant.id(), user, session = %link.id(), %turn, "the turn was interrupted: {why}");
    let message = format!("turn {turn} was interrupted: {why}; resume it, or send a new prompt");
    Some(Warning::new(WarningCode::TurnInterrupted, message))
}

/// Charges for the turn's requests that were cut off.
async fn finish_requests(link: &SessionLink, log: &mut SessionLog, turn: TurnId) -> Result<()> {
    let tenant = &link.tenant;
    let Some(agent) = log.state.unfinished.started().filter(|it| it.id == turn).map(|it| it.agent)
    else {
        return Ok(());
    };
    let cache = SessionCache::default();
    loop {
        let view = SessionView::new(
            link.id(),
            &log.state,
            tenant.snapshot(),
            &cache,
            tenant.runtime.clock.now(),
        );
        let Some(request) = view.cut_off_requests(log.state.agent(agent)?).pop() else {
            return Ok(());
        };
        let decision = finish_request(&view, request)?;
        log.commit(&tenant.store, link.id(), decision).await?;
    }
}

/// The turns in the order in which they run.
fn fates<'a>(
    unfinished: &'a UnfinishedTurns,
    inbox: &Inbox,
    settings: &Settings,
    now: Moment,
) -> Vec<(&'a StoredTurn, TurnFate)> {
    let is_cancelled = |turn: &StoredTurn| inbox.cancels.contains(&turn.id);
    let is_waiting = unfinished.is_waiting();
    let age_ms = u128::try_from(now.unix_ms().saturating_sub(unfinished.updated_ms)).unwrap_or(0);
    let keeps_waiting =
        is_waiting && unfinished.started().is_some_and(|it| it.is_resumable && !is_cancelled(it));
    let fate = |turn: &StoredTurn| {
        let why = if is_cancelled(turn) {
            return TurnFate::End(TurnEnd::Stopped(StopReason::Cancelled));
        } else if inbox.has_gone_back {
            WENT_BACK
        } else if !turn.is_resumable {
            NOT_RESUMED
        } else if !settings.resumes_turns {
            if keeps_waiting {
                return TurnFate::Leave;
            }
            NOT_RESUMED
        } else if unfinished.crashes(turn) >= MAX_CRASHES {
            "its process crashed under it three times"
        } else if !is_waiting && age_ms > settings.resume_within.as_millis() {
            "its process ended, and no other found it within resume_within"
        } else {
            return TurnFate::Resume;
        };
        TurnFate::End(TurnEnd::Interrupted(why.into()))
    };
    unfinished.in_run_order().map(|turn| (turn, fate(turn))).collect()
}

#[cfg(test)]
mod tests {
    use onbook_protocol::Record;

    use super::*;
    use crate::fixtures::TestSession;

    fn fate(session: &TestSession, inbox: &Inbox, resumes_turns: bool, hours: i64) -> String {
        let settings = Settings { resumes_turns, ..Settings::default() };
        let now = Moment::new(session.state.unfinished.updated_ms + hours * 3_600_000, 0);
        format!("{:?}", fates(&session.state.unfinished, inbox, &settings, now)[0].1)
    }

    #[test]
    fn a_running_turn_is_resumed_unless_something_forbids_that() {
        let mut session = TestSession::new();
        let turn = session.start_turn(true);
        let empty = Inbox::default();
        let cases = [
            (empty.clone(), true, 1, "Resume"),
            (empty.clone(), true, 2, "resume_within"),
            (empty.clone(), false, 0, NOT_RESUMED),
            (Inbox { has_gone_back: true, ..empty.clone() }, true, 0, "went back"),
            (Inbox { cancels: vec![turn], ..empty.clone() }, true, 0, "Cancelled"),
        ];
        for (inbox, resumes, hours, expected) in cases {
            assert!(fate(&session, &inbox, resumes, hours).contains(expected), "{expected}");
        }
        for expected in ["Resume", "three times"] {
            session.apply(Record::TurnResumed { turn });
            assert!(fate(&session, &empty, true, 0).contains(expected), "{expected}");
        }
    }

    #[test]
    fn a_waiting_turn_has_no_age_and_outlasts_a_process_that_does_not_resume() {
        for (is_resumable, resumes, expected) in
            [(true, true, "Resume"), (true, false, "Leave"), (false, true, NOT_RESUMED)]
        {
            let mut session = TestSession::new();
            let turn = session.start_turn(is_resumable);
            let [call] = session.open_calls();
            session.open_input(turn, &call, i64::MAX);
            assert!(
                fate(&session, &Inbox::default(), resumes, 99).contains(expected),
                "{expected}"
            );
        }
    }
}
