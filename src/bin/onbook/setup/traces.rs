//! OpenTelemetry traces of turns, model requests and tool calls, by OTLP over HTTP.

use onbook::{Error, Result};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tracing::Subscriber;
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

const ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
/// The only spans that are exported. Other spans, and events, may hold what users wrote.
const SPANS: [&str; 3] = ["turn", "request", "call"];

/// Exports spans in batches. Dropping it sends those that are still queued.
pub struct TraceExporter(SdkTracerProvider);

impl TraceExporter {
    /// Starts the exporter, or returns `None` if the environment names no collector.
    pub fn start() -> Result<Option<Self>> {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        if !ENDPOINTS.into_iter().any(is_set) {
            return Ok(None);
        }
        // The exporter's HTTP client uses the process-wide TLS provider, which a program may set.
        #[allow(deprecated, reason = "it is the provider that model requests use")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let exporter = SpanExporter::builder().with_http().build().map_err(|error| {
            Error::invalid(format!("cannot send traces ({error}); check the OTEL_ variables"))
        })?;
        let mut resource = Resource::builder();
        if !is_set("OTEL_SERVICE_NAME") {
            resource = resource.with_service_name("onbook");
        }
        let provider = SdkTracerProvider::builder().with_resource(resource.build());
        Ok(Some(Self(provider.with_batch_exporter(exporter).build())))
    }

    pub fn layer<S>(&self) -> impl Layer<S> + use<S>
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("onbook"));
        layer.with_location(false).with_filter(filter_fn(|metadata| {
            metadata.is_span()
                && metadata.target().starts_with("onbook")
                && SPANS.contains(&metadata.name())
        }))
    }
}

impl Drop for TraceExporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!("the last traces were not sent: {error}");
        }
    }
}
