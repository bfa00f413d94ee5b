//! The model providers: the requests that they send and how they handle responses.

mod all_apis;
mod anthropic;
mod calls;
mod culprits;
mod custom;
mod echo;
mod failures;
mod native_updates;
mod requests;
mod responses;
mod sdk;
mod settings;
mod streams;
mod vendors;
mod windows;

use std::marker::PhantomData;

use onbook::{
    Effect, Error, Event, HookError, Outcome, Prompt, Runtime, Session, SessionOptions, Tenant,
    Tool, ToolContext, ToolOutput, WarningCode, async_trait, model::Model,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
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
            let paths = ["chat/completions", "responses", "messages"];
            paths
                .into_iter()
                .fold(text.to_owned(), |text, path| text.replace(&address(path), "MOCK"))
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

/// A tool with this name and description, which takes the arguments `A`.
struct IdleTool<A>(&'static str, &'static str, PhantomData<A>);

#[async_trait]
impl<A: DeserializeOwned + JsonSchema + Send + Sync + 'static> Tool for IdleTool<A> {
    type Args = A;

    fn name(&self) -> &str {
        self.0
    }

    fn description(&self) -> &str {
        self.1
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, _: A, _: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok("done".into())
    }
}

fn idle_tool(name: &'static str, description: &'static str) -> IdleTool<Map<String, Value>> {
    IdleTool(name, description, PhantomData)
}

/// The mock's model for `api`, after the same builder calls on either provider.
macro_rules! model_with {
    ($mock:expr, $api:expr, |$model:ident| $build:expr) => {{
        use crate::support::mock::Api;
        let built: Box<dyn onbook::model::Model> = match $api {
            Api::Anthropic => {
                let $model = $mock.anthropic();
                Box::new($build)
            }
            api => {
                let $model = if api == Api::Responses { $mock.responses() } else { $mock.model() };
                Box::new($build)
            }
        };
        built
    }};
}
use model_with;

/// Checks that the inspector rebuilds each of the session's requests, which must be the mock's last.
async fn assert_rebuilt(session: &Session, mock: &Mock) {
    let mut bodies = Vec::new();
    for request in session.requests(None, 100).await.unwrap().into_iter().rev() {
        bodies.push(session.request(request.id).await.unwrap().body.unwrap());
    }
    let sent = Vec::from_iter(mock.requests().iter().map(|sent| sent.text().to_owned()));
    assert_eq!(bodies, sent[sent.len() - bodies.len()..]);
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
