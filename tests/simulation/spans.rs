//! Tells the checks of convergence rounds and refreshes, which the runtime reports as spans.

use std::fmt::Debug;

use onbook::SessionId;
use onbook_protocol::Generation;
use tracing::{
    Metadata, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
    subscriber::DefaultGuard,
};
use tracing_subscriber::{
    Layer, Registry,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

use crate::{checks::rounds, world::reference};

/// Follows this thread's spans until the guard is dropped.
pub fn subscribe() -> DefaultGuard {
    tracing::subscriber::set_default(Registry::default().with(ConvergenceLayer))
}

struct ConvergenceLayer;

#[derive(Default)]
struct SpanFields {
    session: Option<SessionId>,
    generation: Generation,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ConvergenceLayer {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.is_span() && matches!(metadata.name(), "round" | "refresh")
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = SpanFields::default();
        attributes.record(&mut fields);
        let session = fields.session.expect("the span names its session");
        if attributes.metadata().name() == "refresh" {
            return reference(|reference| rounds::refresh_began(reference, &session));
        }
        reference(|reference| rounds::round_began(reference, &session, fields.generation));
        context.span(id).expect("the span is open").extensions_mut().insert(session);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let span = context.span(&id).expect("the span exists until this returns");
        if let Some(session) = span.extensions().get::<SessionId>() {
            reference(|reference| rounds::round_ended(reference, session));
        }
    }
}

impl Visit for SpanFields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "generation" {
            self.generation = value;
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "session" {
            self.session = format!("{value:?}").parse().ok();
        }
    }
}
