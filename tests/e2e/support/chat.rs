//! A single-session fixture that reduces each request to an outline, a string that tests compare.

use std::ops::Deref;

use onbook::{
    ErrorCode, MessageId, Mode, Origin, Outcome, Result, RuntimeBuilder, Session, Sqlite, Turn,
};

use super::{
    env::TestEnv,
    faults::{FakeClock, Faults},
    mock::{DEFAULT_ANSWER, Gate, RecordedRequest, Reply},
};

/// What the mock writes when [`Chat::compact_with_summary`] asks it for a summary.
pub const SUMMARY: &str = "They talked.";

pub struct Chat {
    pub env: TestEnv,
    pub session: Session,
    pub clock: FakeClock,
    pub faults: Faults,
}

impl Deref for Chat {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Chat {
    /// Starts in `mode`: a built-in one, or the host's `review`.
    pub async fn start(mode: &str) -> Self {
        Self::with(mode, |builder| builder).await
    }

    /// Unless `setup` says otherwise, a compaction keeps no tail.
    pub async fn with(
        mode: &str,
        setup: impl Fn(RuntimeBuilder) -> RuntimeBuilder + Send + Sync + 'static,
    ) -> Self {
        let mut env = TestEnv::start().await;
        let clock = FakeClock::new();
        let faults = Faults::default();
        let database = env.database();
        let time = clock.clone();
        let plan = faults.clone();
        let restart = env.restart_with(move |builder| {
            let review = Mode::new("review", "Review").unwrap();
            let review = review.on_enter("Look for faults.").on_leave("The review is over.");
            let store = plan.wrap(Sqlite::open(&database).unwrap());
            setup(builder.store(store).clock(time.clone()).mode(review).compaction_tail(0))
        });
        restart.await;
        let session = env.create(env.options().mode(mode)).await;
        Self { env, session, clock, faults }
    }

    pub async fn restart(&mut self) {
        self.env.restart().await;
        self.session = self.env.reopen(&self.session).await;
    }

    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.env.mock.script(replies);
    }

    pub async fn turn(&self, prompt: &str) -> Result<Outcome> {
        self.prompt(prompt).await?.finish().await
    }

    /// Runs a turn, and returns the outline of its last request.
    pub async fn ask(&self, prompt: &str) -> String {
        self.ask_in(&self.session, prompt).await
    }

    pub async fn ask_in(&self, session: &Session, prompt: &str) -> String {
        self.outline(&self.env.ask(session, prompt).await)
    }

    /// Starts a turn, and waits until the mock has paused its answer in mid-stream.
    pub async fn start_held_turn(&self, prompt: &str) -> (Turn, Gate) {
        let gate = self.env.mock.hold();
        let turn = self.prompt(prompt).await.unwrap();
        gate.reached().await;
        (turn, gate)
    }

    pub async fn compact_with_summary(&self) {
        self.script([Reply::say(SUMMARY)]);
        self.compact().await.unwrap();
    }

    /// The id of the user's visible message with this text.
    pub async fn id_of(&self, prompt: &str) -> MessageId {
        let messages = self.transcript().await.unwrap();
        messages.iter().find(|m| m.origin == Origin::User && m.text == prompt).unwrap().id
    }

    /// Stages and commits a revert to just before `prompt`.
    pub async fn undo(&self, prompt: &str) {
        self.revert(self.id_of(prompt).await).await.unwrap();
        self.commit_revert().await.unwrap();
    }

    /// The outline of the visible history.
    pub async fn history_outline(&self) -> String {
        self.labels(self.transcript().await.unwrap().into_iter().map(|message| message.text))
    }

    /// The outlines of all requests so far.
    pub fn requests(&self) -> Vec<String> {
        self.env.mock.requests().iter().map(|sent| self.outline(sent)).collect()
    }

    pub fn last(&self) -> String {
        self.outline(&self.env.mock.last())
    }

    #[track_caller]
    pub fn assert_each_request_extends_the_last(&self) {
        for pair in self.env.mock.requests().windows(2) {
            assert!(pair[1].extends(&pair[0]), "{:#?}", self.requests());
        }
    }

    /// The exact reminder for a switch between two modes.
    pub fn reminder(&self, from: &str, to: &str) -> String {
        let modes = self.env.tenant.modes();
        let mode = |id| modes.iter().find(|mode| mode.id == id).unwrap();
        let lines = [&format!("Mode: {to}"), &mode(from).leave, &mode(to).enter];
        let lines: Vec<_> = lines.into_iter().filter(|line| !line.is_empty()).cloned().collect();
        format!("<system-reminder>\n{}\n</system-reminder>", lines.join("\n"))
    }

    /// Outlines a request's messages. `ok` is the mock's default answer, `[a>b]` the reminder for
    /// that mode switch, `<text>` any other reminder, and `[checkpoint]` a checkpoint with
    /// [`SUMMARY`].
    pub fn outline(&self, sent: &RecordedRequest) -> String {
        self.labels(sent.texts())
    }

    fn labels(&self, texts: impl IntoIterator<Item = String>) -> String {
        texts.into_iter().map(|text| self.label(text)).collect::<Vec<_>>().join(", ")
    }

    fn label(&self, text: String) -> String {
        let modes = self.env.tenant.modes();
        let ids = || modes.iter().map(|mode| mode.id.as_str());
        let mut switches = ids().flat_map(|from| ids().map(move |to| (from, to)));
        match switches.find(|(from, to)| self.reminder(from, to) == text) {
            Some((from, to)) => format!("[{from}>{to}]"),
            None if text == DEFAULT_ANSWER => "ok".into(),
            None if text.ends_with(SUMMARY) => "[checkpoint]".into(),
            None => text.replace("<system-reminder>\n", "<").replace("\n</system-reminder>", ">"),
        }
    }
}

/// Asserts that `result` is an error, and returns its code.
#[track_caller]
pub fn error_code<T>(result: Result<T>) -> ErrorCode {
    result.err().expect("expected an error").code()
}

/// Asserts that `result` is an error with this code and a message that contains `words`.
#[track_caller]
pub fn assert_error<T>(result: Result<T>, code: ErrorCode, words: &str) {
    let error = result.err().expect("expected an error");
    assert!(code == error.code() && error.to_string().contains(words), "{error:?}");
}

/// A 503 response that is retried immediately.
pub fn retryable_error() -> Reply {
    Reply::error(503, "Try later.").header("retry-after", 0)
}

pub fn context_overflow() -> Reply {
    Reply::error(400, "This model's maximum context length is 8 tokens.")
}
