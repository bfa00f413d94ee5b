//! The model providers, as a server and a user see them.

mod anthropic;
mod both;
mod calls;
mod echo;
mod failures;
mod own;
mod requests;
mod streams;

use onbook::{
    Effect, Error, Event, HookError, Outcome, Prompt, Runtime, Session, SessionOptions, Tenant,
    Tool, ToolContext, ToolOutput, WarningCode, async_trait, model::Model,
};
use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::support::{
    mock::{Api, Mock, Reply},
    world::World,
};

/// A tenant whose model is served by a mock.
struct Rig {
    mock: Mock,
    tenant: Tenant,
    folder: TempDir,
    _runtime: Runtime,
}

/// What the runtime did about a reply.
#[derive(Debug, PartialEq)]
enum Verdict {
    Answered(String),
    /// The announcement of the retry.
    Retried(String),
    Compacted,
    Failed(String),
}

impl Rig {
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

    /// Gives `reply` to a session that has some history. A retry is cancelled, not waited for.
    /// The mock's address reads `MOCK`.
    async fn verdict(&self, reply: Reply) -> Verdict {
        let session = self.session().await;
        ask(&session, "earlier").await.unwrap();
        self.mock.script([reply]);
        let short = |text: &str| {
            let address = |path| format!("the model server at {}/{path}", self.mock.url());
            text.replace(&address("chat/completions"), "MOCK").replace(&address("messages"), "MOCK")
        };
        let mut turn = session.prompt("now").await.unwrap();
        let mut verdict = None;
        while let Some(event) = turn.next().await {
            match event {
                Event::Warning(warning) if warning.code == WarningCode::ModelRetry => {
                    verdict = Some(Verdict::Retried(short(&warning.message)));
                    turn.cancel();
                }
                Event::Compacted => verdict = Some(Verdict::Compacted),
                _ => {}
            }
        }
        match turn.finish().await {
            Ok(outcome) => verdict.unwrap_or(Verdict::Answered(outcome.text)),
            Err(error) => Verdict::Failed(short(&error.to_string())),
        }
    }

    /// The cause given for retrying `reply`.
    async fn cause_of_retry(&self, reply: Reply) -> String {
        match self.verdict(reply).await {
            Verdict::Retried(message) => message.split_once(": ").unwrap().1.into(),
            other => panic!("not retried: {other:?}"),
        }
    }
}

/// Gives back its `text`, and an image for each size in `images`. It is an error if it has `fails`.
struct Note;

#[async_trait]
impl Tool for Note {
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

/// A world with [`Note`], whose compactions keep almost nothing.
async fn world(api: Api) -> World {
    World::on(api, |builder| builder.tool(Note).compaction_tail(1)).await
}

async fn ask(session: &Session, prompt: impl Into<Prompt>) -> Result<Outcome, Error> {
    session.prompt(prompt).await?.finish().await
}

async fn history(session: &Session) -> Vec<String> {
    session.transcript().await.unwrap().into_iter().map(|message| message.text).collect()
}
