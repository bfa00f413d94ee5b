//! A runtime on a scratch home, with SQLite and the mock model.

use std::{path::PathBuf, sync::Arc};

use onbook::{
    Approval, Event, Runtime, RuntimeBuilder, Session, SessionOptions, Sqlite, Tenant, ToolEnd,
    Turn, Warning,
};
use serde_json::Value;

use super::{
    mock::{Api, Mock, RecordedRequest, Reply},
    scratch::ScratchDir,
};

type Setup = Arc<dyn Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync>;

pub struct TestEnv {
    pub runtime: Runtime,
    /// The `default` tenant.
    pub tenant: Tenant,
    pub mock: Arc<Mock>,
    pub files: Arc<ScratchDir>,
    setup: Setup,
}

/// Keeps only the generation in force, so that a change frees what it replaces.
pub fn keep_one(builder: RuntimeBuilder) -> RuntimeBuilder {
    builder.keep_generations(1.try_into().unwrap())
}

impl TestEnv {
    pub async fn start() -> Self {
        Self::with(|builder| builder).await
    }

    /// Applies `setup` last to the builder of every runtime, including after restarts.
    pub async fn with(
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        Self::on(Api::OpenAi, setup).await
    }

    /// Like [`with`](Self::with), with a model that uses `api`.
    pub async fn on(
        api: Api,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        Self::open(Mock::start_for(api).await.into(), ScratchDir::new().into(), Arc::new(setup))
            .await
    }

    /// Starts a second runtime on the same home and store, to stand in for another process.
    pub async fn second_process(&self) -> Self {
        Self::open(self.mock.clone(), self.files.clone(), self.setup.clone()).await
    }

    /// Simulates a crash and restart: starts a runtime on a copy of the store as it is now.
    pub async fn crash(&self) -> Self {
        let copy = self.files.path("crashed.db");
        let setup = self.setup.clone();
        let store = rusqlite::Connection::open(self.database()).unwrap();
        store.execute("VACUUM INTO ?", [copy.to_str()]).unwrap();
        let on_copy = move |builder| setup(builder).store(Sqlite::open(&copy).unwrap());
        Self::open(self.mock.clone(), self.files.clone(), Arc::new(on_copy)).await
    }

    /// Shuts down, and starts again on the same store.
    pub async fn restart(&mut self) {
        self.runtime.shutdown().await.unwrap();
        *self = self.second_process().await;
    }

    /// Restarts with a different `setup`, like a deploy of new host code.
    pub async fn restart_with(
        &mut self,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) {
        self.setup = Arc::new(setup);
        self.restart().await;
    }

    pub fn options(&self) -> SessionOptions {
        SessionOptions::new(self.files.project())
    }

    pub async fn session(&self) -> Session {
        self.create(self.options()).await
    }

    pub async fn create(&self, options: SessionOptions) -> Session {
        self.tenant.sessions().create(options).await.unwrap()
    }

    /// Opens the same session in this runtime.
    pub async fn reopen(&self, session: &Session) -> Session {
        self.tenant.sessions().open(session.id()).await.unwrap()
    }

    /// Writes a plugin with these instructions, and installs it.
    pub async fn install(&self, name: &str, instructions: &str) -> onbook::Report {
        self.tenant.plugins().install(self.files.plugin(name, instructions)).await.unwrap()
    }

    /// Runs a turn, and returns the last request that it made.
    pub async fn ask(&self, session: &Session, prompt: &str) -> RecordedRequest {
        session.prompt(prompt).await.unwrap().finish().await.unwrap();
        self.mock.last()
    }

    /// Makes the model call one tool, allows the call, and returns its result.
    pub async fn run_tool(&self, session: &Session, name: &str, arguments: Value) -> ToolEnd {
        self.mock.script([Reply::call(name, arguments)]);
        let mut turn = session.prompt("Use a tool").await.unwrap();
        let mut end = None;
        while let Some(event) = turn.next().await {
            match event {
                Event::Permission(permission) => permission.answer(Approval::AllowOnce),
                Event::ToolEnded(ended) => end = Some(*ended),
                _ => {}
            }
        }
        turn.finish().await.unwrap();
        end.expect("the tool call should have ended")
    }

    pub fn database(&self) -> PathBuf {
        self.files.home().join("onbook.db")
    }

    pub async fn open(mock: Arc<Mock>, files: Arc<ScratchDir>, setup: Setup) -> Self {
        let store = Sqlite::open(files.home().join("onbook.db")).unwrap();
        let builder =
            Runtime::builder().home(files.home()).store(store).model(mock.default_model());
        let runtime = setup(builder).start().await.unwrap();
        let tenant = runtime.tenant("default").open().await.unwrap();
        Self { runtime, tenant, mock, files, setup }
    }
}

/// Reads a turn to its end, and returns its warnings.
pub async fn warnings(turn: &mut Turn) -> Vec<Warning> {
    let mut warnings = Vec::new();
    while let Some(event) = turn.next().await {
        if let Event::Warning(warning) = event {
            warnings.push(warning);
        }
    }
    warnings
}
