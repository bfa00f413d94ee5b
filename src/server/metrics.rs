//! `/metrics`. Every label comes from a fixed set, so no client can add a series.

use std::fmt;

use axum::{
    extract::{Request, State},
    http::header,
    response::{IntoResponse, Response},
};
use onbook_protocol::{Error, ErrorCode};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use super::{credentials::has_bearer_token, error::HttpError, origin, state::ServerState};
use crate::api::MetricsSnapshot;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves the metrics to a caller that has their secret or, if there is no secret, is local.
pub async fn protected(state: State<ServerState>, request: Request) -> Result<Response, HttpError> {
    match state.options.metrics_secret_hash {
        Some(hash) if !has_bearer_token(request.headers(), hash) => Err(HttpError::unauthorized()),
        None if !origin::is_local(&request) => {
            let message = "metrics are served to loopback only; give them a secret or an address";
            Err(Error::new(ErrorCode::Forbidden, message).into())
        }
        _ => unprotected(state).await,
    }
}

pub async fn unprotected(State(state): State<ServerState>) -> Result<Response, HttpError> {
    let shared = &state.shared;
    let mut registry = Registry::with_prefix("onbook");
    registry.register_collector(Box::new(ServerMetrics {
        runtime: shared.runtime.metrics(),
        connections: shared.quotas.open_connections(),
        refused_requests: shared.refused_requests.counts(),
        store_statements: shared.runtime.cluster().map(|cluster| cluster.statement_count()),
    }));
    let mut body = String::new();
    text::encode(&mut body, &registry)
        .map_err(|_| Error::new(ErrorCode::Internal, "the metrics could not be written"))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response())
}

/// The values of one scrape.
#[derive(Debug)]
struct ServerMetrics {
    runtime: MetricsSnapshot,
    connections: usize,
    refused_requests: Vec<(&'static str, u64)>,
    store_statements: Option<u64>,
}

impl Collector for ServerMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let runtime = &self.runtime;
        let out = &mut encoder;
        gauge(out, "connections", "Open ACP connections.", self.connections as u64)?;
        gauge(out, "live_sessions", "Sessions in memory.", runtime.live_sessions)?;
        gauge(out, "running_turns", "Turns that are running.", runtime.running_turns)?;
        let help = "Turns that only wait for inputs, in sessions that are in memory.";
        gauge(out, "waiting_turns", help, runtime.waiting_turns)?;
        let help = "Unanswered inputs of the sessions in memory.";
        gauge(out, "open_inputs", help, runtime.open_inputs)?;

        let help = "Requests to models, failed ones included.";
        counter(out, "model_requests", help, runtime.model_requests)?;
        let help =
            "Requests whose tokens were estimated, because the provider did not report them.";
        counter(out, "estimated_requests", help, runtime.estimated_requests)?;
        let help = "Turns that a quota or a drain kept from starting.";
        counter(out, "refused_turns", help, runtime.refused_turns)?;
        let help = "Turns that were taken from the store and run on.";
        counter(out, "resumed_turns", help, runtime.resumed_turns)?;
        let help = "Turns that lost their process and were not resumed.";
        counter(out, "interrupted_turns", help, runtime.interrupted_turns)?;
        let help = "Times that a session took up a plugin change.";
        counter(out, "convergences", help, runtime.convergences)?;
        if let Some(statements) = self.store_statements {
            counter(out, "store_statements", "Statements sent to PostgreSQL.", statements)?;
        }

        counter_family(out, "turns", "Turns that have ended.", "outcome", &runtime.turns)?;
        let failed = runtime.failed_turns.iter().map(|(code, turns)| (code.as_str(), *turns));
        let failed = Vec::from_iter(failed);
        counter_family(out, "failed_turns", "Turns that have failed.", "code", &failed)?;
        let usage = runtime.tokens;
        let tokens = [
            ("input", usage.input),
            ("cached", usage.cached),
            ("cache_write", usage.cache_write),
            ("output", usage.output),
            ("reasoning", usage.reasoning),
        ];
        let help = "Model tokens. Input includes cached and cache_write, and output reasoning.";
        counter_family(out, "tokens", help, "kind", &tokens)?;
        let help = "Requests that the transport refused.";
        counter_family(out, "refused_requests", help, "code", &self.refused_requests)?;

        let help = "How long turns took.";
        let count = runtime.turn_times.iter().map(|(_, turns)| turns).sum();
        out.encode_descriptor("turn_duration_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(runtime.turn_seconds, count, &runtime.turn_times, None)
    }
}

fn gauge(out: &mut DescriptorEncoder, name: &str, help: &str, value: u64) -> fmt::Result {
    ConstGauge::new(value).encode(out.encode_descriptor(name, help, None, MetricType::Gauge)?)
}

fn counter(out: &mut DescriptorEncoder, name: &str, help: &str, value: u64) -> fmt::Result {
    ConstCounter::new(value).encode(out.encode_descriptor(name, help, None, MetricType::Counter)?)
}

/// Writes one counter for each value of `label`.
fn counter_family(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    counts: &[(&str, u64)],
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
    for (label_value, count) in counts {
        ConstCounter::new(*count).encode(family.encode_family(&[(label, *label_value)])?)?;
    }
    Ok(())
}
