//! The method that reports a tenant's counters.

use crate::acp::{
    client::Client,
    rpc::{Reply, RpcResult},
    wire::{StatsResult, TurnTimeBucket},
};

pub fn stats(client: &Client) -> RpcResult {
    let metrics = client.access.tenant.metrics();
    let bucket = |(bound, turns)| TurnTimeBucket {
        up_to_seconds: (bound < f64::MAX).then_some(bound),
        turns,
    };
    Reply::json(StatsResult {
        live_sessions: metrics.live_sessions,
        running_turns: metrics.running_turns,
        waiting_turns: metrics.waiting_turns,
        open_inputs: metrics.open_inputs,
        resumed_turns: metrics.resumed_turns,
        interrupted_turns: metrics.interrupted_turns,
        failed_turns: metrics
            .failed_turns
            .iter()
            .map(|(code, turns)| (code.as_str(), *turns))
            .collect(),
        turns: metrics.turns.into(),
        turn_times: metrics.turn_times.map(bucket).into(),
        turn_seconds: metrics.turn_seconds,
        refused_turns: metrics.refused_turns,
        model_requests: metrics.model_requests,
        tokens: metrics.tokens,
        convergences: metrics.convergences,
    })
}
