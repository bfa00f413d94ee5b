//! A tenant's counters, as clients get them.

use onbook_actors::MetricsSnapshot;
use onbook_protocol::methods::{Bucket, Stats};

pub fn of(reading: &MetricsSnapshot) -> Stats {
    let bucket =
        |(bound, turns)| Bucket { up_to_seconds: (bound < f64::MAX).then_some(bound), turns };
    Stats {
        live_sessions: reading.live_sessions,
        running_turns: reading.running_turns,
        turns: reading.turns.into(),
        turn_times: reading.turn_times.map(bucket).into(),
        turn_seconds: reading.turn_seconds,
        refused_turns: reading.refused_turns,
        model_requests: reading.model_requests,
        tokens: reading.tokens,
        convergences: reading.convergences,
    }
}
