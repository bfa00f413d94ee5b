//! What the targets that need files or a runtime share.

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

/// A scratch folder, and a place to wait.
pub struct Site {
    pub root: PathBuf,
    threads: tokio::runtime::Runtime,
    _folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let threads = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { root: folder.path().canonicalize().unwrap(), threads, _folder: folder }
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let in_time = async { tokio::time::timeout(Duration::from_secs(60), work).await };
        self.threads.block_on(in_time).expect("it hangs")
    }
}

/// A tenant in memory, which can reach nothing but its scratch folder.
pub struct Host {
    pub tenant: Tenant,
    pub model: Recorder,
    _runtime: Runtime,
    pub site: Site,
}

impl Host {
    /// A profile that keeps exports short.
    pub const PROFILE: &str = "brief";

    pub fn new() -> Self {
        let site = Site::new();
        let model = Recorder::default();
        let profile = Profile::new(Self::PROFILE, "Be brief.").tools(["glob"]);
        let runtime = Runtime::builder().workers(NonZeroUsize::MIN).model(model.clone());
        let runtime = site.wait(runtime.profile(profile).compaction_tail(1).start()).unwrap();
        let tenant = runtime.tenant("fuzz").workspace(&site.root);
        let tenant = site.wait(tenant.allow_commands(false).allowed_hosts([""; 0]).open()).unwrap();
        Self { tenant, model, _runtime: runtime, site }
    }
}

/// A model that keeps its requests. It calls a tool if it is told to.
#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<Sent>>>);

pub struct Sent {
    pub openai: String,
    pub anthropic: String,
}

impl Recorder {
    pub const CALL: &str = "Call a tool";

    pub fn take(&self) -> Vec<Sent> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Model for Recorder {
    fn name(&self) -> &str {
        "recorder"
    }

    fn stream(&self, request: Request<'_>) -> DeltaStream {
        let openai = OpenAi::new("m").named(self.name()).body(request).unwrap();
        let anthropic = Anthropic::new("m").named(self.name()).body(request).unwrap();
        self.0.lock().unwrap().push(Sent { openai, anthropic });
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
