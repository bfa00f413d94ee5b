//! A custom provider, written with only the public API.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures_util::{StreamExt, stream};
use onbook::{
    Prompt, Role, Runtime, SessionOptions, StopReason, Usage, WarningCode,
    model::{Delta, DeltaStream, Model, ModelError, PartView, Request},
};
use parking_lot::Mutex;

use super::{NoteTool, note};
use crate::support::env::warnings;

/// Fails once, then calls `note` with the prompt, then repeats the tool's result.
#[derive(Default)]
struct CustomModel {
    has_failed_once: AtomicBool,
    received: Arc<Mutex<Vec<String>>>,
}

impl Model for CustomModel {
    fn name(&self) -> &str {
        "own/parrot"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        if !self.has_failed_once.swap(true, Ordering::Relaxed) {
            return stream::iter([Err(ModelError::transient("asleep"))]).boxed();
        }
        *self.received.lock() = describe(request);
        let last = request.messages().next_back().unwrap();
        let content = match last.role() {
            Role::Tool => Delta::Text(format!("Noted: {}", last.text())),
            _ => {
                let name = request.tools().find(|tool| tool.name == "note").unwrap().name.into();
                Delta::Call {
                    index: 0,
                    name,
                    arguments: note(last.text().lines().next().unwrap()).to_string(),
                }
            }
        };
        let thought = Delta::Reasoning("hm".into());
        let seal = Delta::Seal("wax".into());
        let deltas = [
            thought,
            seal,
            content,
            Delta::Usage(Usage::new(5, 0, 1)),
            Delta::Stop(StopReason::EndTurn),
        ];
        stream::iter(deltas.map(Ok)).boxed()
    }
}

/// Describes each message of a request on one line, using the public accessors.
fn describe(request: Request<'_>) -> Vec<String> {
    assert!(request.system().collect::<String>().contains("Working directory"));
    let mut last_call = None;
    let lines = request.messages().map(|message| {
        assert_eq!(message.call(), last_call.take());
        let parts = Vec::from_iter(message.parts().map(|part| match part {
            PartView::Text(text) => text.lines().next().unwrap().to_owned(),
            PartView::Media { media_type, base64, .. } => format!("{media_type} {base64}"),
            PartView::Reasoning { text, seal, .. } => format!("{text} under {}", seal.unwrap()),
            PartView::Call { id, name, .. } => {
                last_call = Some(id);
                format!("call {name}")
            }
            other => panic!("{other:?}"),
        }));
        let author = message.model().unwrap_or(message.origin().as_str());
        format!("{} by {author}, {}: {}", message.role(), message.is_error(), parts.join(", "))
    });
    lines.collect()
}

#[tokio::test]
async fn a_custom_provider_gets_every_part_tools_retries_and_usage() {
    let folder = tempfile::tempdir().unwrap();
    let model = CustomModel::default();
    let received = model.received.clone();
    let runtime = Runtime::builder().model(model).tool(NoteTool).start().await.unwrap();
    let tenant = runtime.tenant("default").open().await.unwrap();
    let session =
        tenant.sessions().create(SessionOptions::new(folder.path()).mode("plan")).await.unwrap();
    let mut turn = session.prompt(Prompt::from("milk").image("image/png", "AAAA")).await.unwrap();
    let codes: Vec<_> = warnings(&mut turn).await.into_iter().map(|one| one.code).collect();
    assert_eq!(codes, [WarningCode::ModelRetry]);
    let outcome = turn.finish().await.unwrap();
    assert_eq!((&*outcome.text, outcome.usage), ("Noted: milk", Usage::new(10, 0, 2)));
    let expected = [
        "user by reminder, false: <system-reminder>",
        "user by user, false: milk, image/png AAAA",
        "assistant by own/parrot, false: hm under wax, call note",
        "tool by tool, false: milk",
    ];
    assert_eq!(*received.lock(), expected);
}
