//! The methods that report a tenant's counters and token usage.

use onbook_protocol::{Error, ErrorCode, UsageQuery};

use crate::acp::{
    client::Client,
    rpc::{Reply, RpcResult},
    wire::{StatsResult, TurnTimeBucket, UsageResult},
};

pub fn stats(client: &Client) -> RpcResult {
    let metrics = client.tenant.metrics();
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

/// A client with the `user` role gets only its own usage.
pub async fn usage(client: &Client, mut query: UsageQuery) -> RpcResult {
    if let Some(own_name) = client.identity.confined_to() {
        if query.user.as_deref().is_some_and(|user| user != own_name) {
            let message = "another user's usage needs the admin role";
            return Err(Error::new(ErrorCode::Forbidden, message).into());
        }
        query.user = Some(own_name.to_owned());
    }
    Reply::json(UsageResult { totals: client.tenant.usage(query).await? })
}
