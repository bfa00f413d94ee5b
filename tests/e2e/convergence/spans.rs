//! The tracing spans of a plugin change.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use onbook::OnStale;
use parking_lot::Mutex;
use tracing::{
    Dispatch, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry};

use super::paused::PausedEnv;

type Fields = BTreeMap<&'static str, String>;
type Span = (Id, &'static str, Fields);

#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<Span>>>);

impl<S: Subscriber> Layer<S> for Spans {
    fn on_new_span(&self, span: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        self.0.lock().push((id.clone(), span.metadata().name(), Fields::new()));
        self.on_record(id, &Record::new(span.values()), context);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        let mut spans = self.0.lock();
        let (.., fields) = spans.iter_mut().rfind(|(known, ..)| known == id).unwrap();
        values.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
    }
}

#[tokio::test(start_paused = true)]
async fn mutation_round_and_refresh_spans_carry_tenant_session_and_generation() {
    // With only one subscriber, another test's thread can permanently disable a callsite.
    let _second = Dispatch::new(registry());
    let spans = Spans::default();
    let _guard = tracing::subscriber::set_default(registry().with(spans.clone()));

    PausedEnv::run(OnStale::Proceed, async |env| {
        env.install_test_plugin(1).await;
        let session = env.session().await;
        spans.0.lock().clear();
        env.install_test_plugin(2).await;

        let spans = spans.0.lock();
        let found = spans.iter().map(|(_, name, fields)| {
            (*name, ["tenant", "session", "generation"].map(|key| fields.get(key).map(|v| &**v)))
        });
        let in_session = [Some("default"), Some(session.id().as_str()), Some("2")];
        let in_tenant = [Some("default"), None, Some("2")];
        assert_eq!(
            found.collect::<Vec<_>>(),
            [("mutation", in_tenant), ("round", in_session), ("refresh", in_session)]
        );
    })
    .await;
}
