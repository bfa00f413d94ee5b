//! Fixtures for the targets that need files or a runtime.

use std::{
    fs,
    num::NonZeroUsize,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use onbook::{
    Anthropic, OpenAi, Profile, Runtime, StopReason, Tenant,
    model::{Delta, DeltaStream, Model, Request},
};
use onbook_protocol::Body;
use tempfile::TempDir;

/// A scratch folder, with a Tokio runtime for blocking on futures.
pub struct ScratchDir {
    pub root: PathBuf,
    executor: tokio::runtime::Runtime,
    _folder: TempDir,
}

impl ScratchDir {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), executor, _folder: folder }
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let with_timeout = async { tokio::time::timeout(Duration::from_secs(60), work).await };
        self.executor.block_on(with_timeout).expect("timed out")
    }
}

/// A tenant in memory, which can reach nothing but its scratch folder.
pub struct TestTenant {
    pub tenant: Tenant,
    pub model: RecordingModel,
    _runtime: Runtime,
    pub scratch: ScratchDir,
}

impl TestTenant {
    /// A profile that keeps exports short.
    pub const PROFILE: &str = "brief";

    pub fn new() -> Self {
        let scratch = ScratchDir::new();
        let model = RecordingModel::default();
        let profile = Profile::new(Self::PROFILE, "Be brief.").tools(["glob"]);
        let runtime = Runtime::builder().workers(NonZeroUsize::MIN).model(model.clone());
        let runtime =
            scratch.block_on(runtime.profile(profile).compaction_tail(1).start()).unwrap();
        let tenant = runtime.tenant("fuzz").workspace(&scratch.root);
        let tenant =
            scratch.block_on(tenant.allow_commands(false).allowed_hosts([""; 0]).open()).unwrap();
        Self { tenant, model, _runtime: runtime, scratch }
    }
}

/// A model that records its requests, and calls a tool when prompted with [`Self::CALL`].
#[derive(Clone, Default)]
pub struct RecordingModel(Arc<Mutex<Vec<RecordedRequest>>>);

pub struct RecordedRequest {
    pub openai: String,
    pub responses: String,
    pub anthropic: String,
}

impl RecordingModel {
    pub const CALL: &str = "Call a tool";

    pub fn take(&self) -> Vec<RecordedRequest> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Model for RecordingModel {
    fn name(&self) -> &str {
        "recorder"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let model = OpenAi::new("m").named(self.name());
        let responses = model.body(request).unwrap();
        let openai = model.api(onbook::OpenAiApi::ChatCompletions).body(request).unwrap();
        let anthropic = Anthropic::new("m").named(self.name()).body(request).unwrap();
        self.0.lock().unwrap().push(RecordedRequest { openai, responses, anthropic });
        let mut deltas = match request.messages.last().map(|last| &last.body) {
            Some(body @ Body::User(_)) if body.text() == Self::CALL => vec![
                Delta::Reasoning("Hm".into()),
                Delta::Seal("signed:c2ln".into()),
                Delta::Call {
                    index: 0,
                    name: "glob".into(),
                    arguments: r#"{"pattern":"x"}"#.into(),
                },
            ],
            _ => vec![Delta::Text("ok".into())],
        };
        deltas.push(Delta::Stop(StopReason::EndTurn));
        stream::iter(deltas).map(Ok).boxed()
    }
}
