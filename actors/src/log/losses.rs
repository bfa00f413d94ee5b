//! Notes which reminders a compaction or a revert takes away, so that those which take their place
//! can say why they are there.

use onbook_protocol::{AgentState, Reminder, ReminderReason, RemovedReminder, Topic, Transcript};

/// Rewrites the agent's history, and blames `to` for each belief that this changes.
pub fn rewrite(agent: &mut AgentState, to: ReminderReason, change: impl FnOnce(&mut Transcript)) {
    let before = agent.transcript.told().to_vec();
    change(&mut agent.transcript);
    let mut lost = std::mem::take(&mut agent.lost).into_vec();
    for Reminder { topic, state, .. } in before {
        let stands = |told: &Reminder| told.topic == topic && told.state == state;
        if !agent.transcript.told().iter().any(stands) {
            lost.retain(|earlier| earlier.topic != topic || earlier.state != state);
            lost.push(RemovedReminder { topic, state, to });
        }
    }
    agent.lost = lost.into();
}

/// A step's request has made good all that was needed, unless a hook of the host's was skipped.
pub fn settle(agent: &mut AgentState) {
    let mut lost = std::mem::take(&mut agent.lost).into_vec();
    let is_told = |topic: &Topic| agent.transcript.told().iter().any(|told| told.topic == *topic);
    lost.retain(|lost| matches!(lost.topic, Topic::Host(_)) && !is_told(&lost.topic));
    agent.lost = lost.into();
}
