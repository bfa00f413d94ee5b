//! What the runtime does with any model: settings, windows, retries, structured output, usage, and
//! recovery from a model or a server that misbehaves.

mod answers;
mod compaction;
mod errors;
mod outages;
mod output;
mod recovery;
mod refusals;
mod settings;
mod usage;
mod windows;

use onbook::{
    Approval, ConfiguredModel, Event, FailureKind, Outcome, Prompt, Result, Session, Turn,
    UsageUpdate, Warning, WarningCode, model::Model,
};
use serde_json::json;

use crate::support::{
    chat::{Chat, SUMMARY},
    mock::{Mock, RecordedRequest, Reply, finish_frame, text_frame},
};

/// What a turn showed, and how it ended.
#[derive(Debug)]
struct FinishedTurn {
    warnings: Vec<Warning>,
    usage_updates: Vec<UsageUpdate>,
    result: Result<Outcome>,
}

impl FinishedTurn {
    /// Reads `turn` to its end, and allows its calls.
    async fn of(mut turn: Turn) -> Self {
        let mut warnings = Vec::new();
        let mut usage_updates = Vec::new();
        while let Some(event) = turn.next().await {
            match event {
                Event::Warning(warning) => warnings.push(warning),
                Event::Usage(update) => usage_updates.push(update),
                Event::Permission(permission) => permission.answer(Approval::AllowOnce),
                _ => {}
            }
        }
        Self { warnings, usage_updates, result: turn.finish().await }
    }

    #[track_caller]
    fn outcome(&self) -> &Outcome {
        self.result.as_ref().unwrap()
    }

    #[track_caller]
    fn failure_kind(&self) -> FailureKind {
        self.result.as_ref().unwrap_err().model_failure().unwrap().kind
    }

    fn warning_codes(&self) -> Vec<WarningCode> {
        self.warnings.iter().map(|warning| warning.code).collect()
    }

    #[track_caller]
    fn assert_warned(&self, code: WarningCode, words: &str) {
        let mut warnings = self.warnings.iter();
        assert!(warnings.any(|it| it.code == code && it.message.contains(words)), "{self:#?}");
    }
}

async fn run_turn(session: &Session, prompt: impl Into<Prompt>) -> FinishedTurn {
    FinishedTurn::of(session.prompt(prompt).await.unwrap()).await
}

/// The chat's usual model, ready to be given options.
fn configured(chat: &Chat) -> ConfiguredModel {
    ConfiguredModel::new(chat.env.mock.model())
}

async fn set_tenant_model(chat: &Chat, model: impl Model) {
    chat.env.runtime.tenant("default").model(model).open().await.unwrap();
}

/// Starts a second server, whose model `backup` is the fallback of the chat's model.
async fn add_fallback(chat: &Chat) -> Mock {
    let backup = Mock::start().await;
    set_tenant_model(chat, configured(chat).fallback(backup.model().named("backup"))).await;
    backup
}

fn is_summary(sent: &RecordedRequest) -> bool {
    sent.text().contains("write a summary of the conversation so far")
}

/// Makes the mock answer every summary request, without advancing its script.
fn answer_summaries(mock: &Mock) {
    mock.intercept(|sent| is_summary(sent).then(|| Reply::say(SUMMARY)));
}

/// Makes the mock give `reply` to every request that has `words`.
fn reply_to(mock: &Mock, words: &'static str, reply: Reply) {
    mock.intercept(move |sent| sent.text().contains(words).then(|| reply.clone()));
}

/// An answer that stops for `reason`, in the words of Chat Completions.
fn stopped(text: &str, reason: &str) -> Reply {
    Reply::frames([text_frame(text), finish_frame(reason), "[DONE]".to_owned()])
}

fn refusal() -> Reply {
    stopped("", "content_filter")
}

fn read(path: &str) -> Reply {
    Reply::call("read", json!({ "path": path }))
}

fn request_count(chat: &Chat) -> usize {
    chat.env.mock.requests().len()
}

/// The reminders in the last request, joined.
fn last_reminders(chat: &Chat) -> String {
    chat.env.mock.last().reminders().join("\n")
}

/// Lines of ordinary words, of about this many bytes.
fn prose(bytes: usize) -> String {
    "the cat sat on the mat and saw the dog run off to the old red barn\n".repeat(bytes / 67)
}

/// Asserts that the inspector gives the bytes of every request that these servers received.
async fn assert_rebuilt_exactly(session: &Session, servers: &[&Mock]) {
    let mut rebuilt = Vec::new();
    for summary in session.requests(None, usize::MAX).await.unwrap() {
        rebuilt.push(session.request(summary.id).await.unwrap().body.unwrap());
    }
    let received = servers.iter().flat_map(|mock| mock.requests());
    let mut received = Vec::from_iter(received.map(|sent| sent.text().to_owned()));
    rebuilt.sort();
    received.sort();
    assert_eq!(rebuilt, received);
}
