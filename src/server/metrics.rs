//! `/metrics`. Every label comes from a fixed set, so no client can add a series.

use std::{collections::BTreeMap, fmt};

use axum::{
    extract::{Request, State},
    http::header,
    response::{IntoResponse, Response},
};
use onbook_actors::MetricsSnapshot;
use onbook_protocol::{Error, ErrorCode};
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

use super::{Server, auth, origin, refusal::Refusal};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What was turned away before it reached the protocol, by code.
#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<&'static str, u64>>);

impl Refusals {
    pub fn count(&self, refusal: &Refusal) {
        let (status, code) = (refusal.status.as_u16(), refusal.error.code().as_str());
        tracing::info!(status, code, "a request was refused: {}", refusal.error);
        *self.0.lock().entry(code).or_default() += 1;
    }
}

pub async fn guarded(server: State<Server>, request: Request) -> Result<Response, Refusal> {
    match server.options.metrics_secret {
        Some(secret) if !auth::bears(request.headers(), secret) => Err(Refusal::unauthorized()),
        None if !origin::is_local(&request) => {
            let message = "metrics are served to loopback only; give them a secret or an address";
            Err(Error::new(ErrorCode::Forbidden, message).into())
        }
        _ => open(server).await,
    }
}

pub async fn open(State(server): State<Server>) -> Result<Response, Refusal> {
    let shared = &server.shared;
    let refusals = shared.refusals.0.lock().clone().into_iter().collect();
    let statements = shared.runtime.cluster().map(|cluster| cluster.statements());
    let scrape = Scrape {
        runtime: shared.runtime.meter(),
        connections: shared.seats.taken(),
        refusals,
        statements,
    };
    let (mut registry, mut page) = (Registry::with_prefix("onbook"), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode(&mut page, &registry)
        .map_err(|_| Error::new(ErrorCode::Internal, "the metrics could not be written"))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], page).into_response())
}

#[derive(Debug)]
struct Scrape {
    runtime: MetricsSnapshot,
    connections: usize,
    refusals: Vec<(&'static str, u64)>,
    statements: Option<u64>,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let Self { runtime: it, connections, refusals, statements } = self;
        for (name, help, value) in [
            ("connections", "Open ACP connections.", *connections as u64),
            ("live_sessions", "Sessions in memory.", it.live_sessions),
            ("running_turns", "Turns that are running.", it.running_turns),
        ] {
            let metric = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(value).encode(metric)?;
        }
        for (name, help, value) in [
            ("model_requests", "Requests to models, failed ones included.", it.model_requests),
            (
                "refused_turns",
                "Turns that a quota or a drain kept from starting.",
                it.refused_turns,
            ),
            ("convergences", "Times that a session took up a plugin change.", it.convergences),
        ] {
            let metric = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            ConstCounter::new(value).encode(metric)?;
        }
        if let Some(statements) = statements {
            let (name, help) = ("store_statements", "Statements sent to PostgreSQL.");
            let metric = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            ConstCounter::new(*statements).encode(metric)?;
        }
        let tokens = [
            ("input", it.tokens.input),
            ("cached", it.tokens.cached),
            ("output", it.tokens.output),
        ];
        for (name, help, label, values) in [
            ("turns", "Turns that have ended.", "outcome", &it.turns[..]),
            ("tokens", "Model tokens. Input includes cached.", "kind", &tokens),
            ("refused_requests", "Requests that the transport refused.", "code", refusals),
        ] {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (key, value) in values {
                ConstCounter::new(*value).encode(family.encode_family(&[(label, *key)])?)?;
            }
        }
        let (name, help) = ("turn_duration_seconds", "How long turns took.");
        let count = it.turn_times.iter().map(|(_, turns)| turns).sum();
        out.encode_descriptor(name, help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(it.turn_seconds, count, &it.turn_times, None)
    }
}
