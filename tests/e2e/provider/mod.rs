//! The model providers: the requests that they send and how they handle responses.

mod anthropic;
mod both_apis;
mod calls;
mod custom;
mod echo;
mod failures;
mod requests;
mod streams;

use onbook::{
    Effect, Error, Event, HookError, Outcome, Prompt, Runtime, Session, SessionOptions, Tenant,
    Tool, ToolContext, ToolOutput, WarningCode, async_trait, model::Model,
};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{
    env::TestEnv,
    mock::{Api, Mock, Reply},
};

/// A tenant whose model is served by a mock.
struct Fixture {
    mock: Mock,
    tenant: Tenant,
    folder: TempDir,
    _runtime: Runtime,
}

/// How the runtime handled a reply.
#[derive(Debug, PartialEq)]
enum ReplyOutcome {
    Answered(String),
    /// The retry warning's message.
    Retried(String),
    Compacted,
    Failed(String),
}

impl Fixture {
    async fn start() -> Self {
        Self::with(Mock::model).await
    }

    /// The tenant can also choose `other` or `other-anthropic`, at the same mock.
    async fn with<M: Model>(model: impl FnOnce(&Mock) -> M) -> Self {
        let mock = Mock::start().await;
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().join("tenants/default");
        std::fs::create_dir_all(&home).unwrap();
        std::fs::write(home.join("SYSTEM.md"), "Be \"brief\".").unwrap();
        let builder = Runtime::builder().home(folder.path()).model_retries(1).compaction_tail(1);
        let runtime = builder.start().await.unwrap();
        let tenant = runtime.tenant("default").model(model(&mock));
        let tenant = tenant.other_model(mock.anthropic().named("other-anthropic"));
        let tenant = tenant.other_model(mock.model().named("other")).open().await.unwrap();
        Self { mock, tenant, folder, _runtime: runtime }
    }

    async fn session(&self) -> Session {
        self.tenant.sessions().create(SessionOptions::new(self.folder.path())).await.unwrap()
    }

    /// Sends `reply` to a session with some history, and returns how it was handled. A retry is
    /// cancelled instead of awaited. The mock's address is replaced with `MOCK`.
    async fn outcome_of(&self, reply: Reply) -> ReplyOutcome {
        let session = self.session().await;
        ask(&session, "earlier").await.unwrap();
        self.mock.script([reply]);
        let short = |text: &str| {
            let address = |path| format!("the model server at {}/{path}", self.mock.url());
            text.replace(&address("chat/completions"), "MOCK").replace(&address("messages"), "MOCK")
        };
        let mut turn = session.prompt("now").await.unwrap();
        let mut reply_outcome = None;
        while let Some(event) = turn.next().await {
            match event {
                Event::Warning(warning) if warning.code == WarningCode::ModelRetry => {
                    reply_outcome = Some(ReplyOutcome::Retried(short(&warning.message)));
                    turn.cancel();
                }
                Event::Compacted => reply_outcome = Some(ReplyOutcome::Compacted),
                _ => {}
            }
        }
        match turn.finish().await {
            Ok(outcome) => reply_outcome.unwrap_or(ReplyOutcome::Answered(outcome.text)),
            Err(error) => ReplyOutcome::Failed(short(&error.to_string())),
        }
    }

    /// The cause given for retrying `reply`.
    async fn cause_of_retry(&self, reply: Reply) -> String {
        match self.outcome_of(reply).await {
            ReplyOutcome::Retried(message) => message.split_once(": ").unwrap().1.into(),
            other => panic!("not retried: {other:?}"),
        }
    }
}

/// A tool that returns `text` and an image for each size in `images`, as an error if `fails` is
/// set.
struct NoteTool;

#[async_trait]
impl Tool for NoteTool {
    type Args = Map<String, Value>;

    fn name(&self) -> &str {
        "note"
    }

    fn description(&self) -> &str {
        "Repeats \"text\"."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, args: Self::Args, _: &ToolContext) -> Result<ToolOutput, HookError> {
        let args = Value::from(args);
        let sizes = args["images"].as_array().into_iter().flatten().filter_map(Value::as_u64);
        let text = args["text"].as_str().unwrap_or_default();
        let text = if args["fails"] == true { ToolOutput::error(text) } else { text.into() };
        Ok(sizes.fold(text, |output, size| output.image("image/png", "A".repeat(size as usize))))
    }
}

fn note(text: &str) -> Value {
    json!({"text": text})
}

/// Starts a runtime with [`NoteTool`], whose compactions keep almost nothing.
async fn start_env(api: Api) -> TestEnv {
    TestEnv::on(api, |builder| builder.tool(NoteTool).compaction_tail(1)).await
}

async fn ask(session: &Session, prompt: impl Into<Prompt>) -> Result<Outcome, Error> {
    session.prompt(prompt).await?.finish().await
}

async fn history(session: &Session) -> Vec<String> {
    session.transcript().await.unwrap().into_iter().map(|message| message.text).collect()
}
