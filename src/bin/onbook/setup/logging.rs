//! Logs on standard error, for people or as JSON.

use std::io::stderr;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::global::GlobalOptions;

/// Crates whose logs are always off, because they log whole messages or headers, secrets included.
const SILENCED_TARGETS: [&str; 4] = ["rmcp", "h2", "hyper", "tungstenite"];
/// Where the runtime logs each turn that fails or is interrupted.
const TURNS_TARGET: &str = "onbook::turns";

/// Flushes traces when it is dropped, so it must live until the program ends.
pub struct LoggingGuard {
    #[cfg(feature = "otel")]
    _traces: Option<super::traces::TraceExporter>,
}

/// If the command `prints_turn_failures` itself, they are logged only when a log level is given.
pub fn start(global: &GlobalOptions, prints_turn_failures: bool) -> onbook::Result<LoggingGuard> {
    let mut targets = Targets::new()
        .with_default(global.log.unwrap_or(LevelFilter::WARN))
        .with_targets(SILENCED_TARGETS.map(|target| (target, LevelFilter::OFF)));
    if prints_turn_failures && global.log.is_none() {
        targets = targets.with_target(TURNS_TARGET, LevelFilter::OFF);
    }
    let lines = fmt::layer().with_writer(stderr);
    let lines = if global.json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    let subscriber = tracing_subscriber::registry().with(lines.with_filter(targets));
    #[cfg(feature = "otel")]
    let traces = super::traces::TraceExporter::start()?;
    #[cfg(feature = "otel")]
    let subscriber = subscriber.with(traces.as_ref().map(super::traces::TraceExporter::layer));
    subscriber.init();
    Ok(LoggingGuard {
        #[cfg(feature = "otel")]
        _traces: traces,
    })
}
