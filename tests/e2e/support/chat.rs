//! One session, with each request reduced to an outline that a test can compare whole.

use std::ops::Deref;

use onbook::{
    ErrorCode, MessageId, Mode, Origin, Outcome, Result, RuntimeBuilder, Session, Sqlite, Turn,
};

use super::{
    faults::{Faults, SetClock},
    mock::{DEFAULT_ANSWER, Gate, Reply, Sent},
    world::World,
};

/// What the mock writes when [`Chat::summarise`] asks it for a summary.
pub const SUMMARY: &str = "They talked.";

pub struct Chat {
    pub world: World,
    pub session: Session,
    pub clock: SetClock,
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
        let mut world = World::start().await;
        let clock = SetClock::new();
        let faults = Faults::default();
        let database = world.database();
        let time = clock.clone();
        let plan = faults.clone();
        let restart = world.restart_with(move |builder| {
            let review = Mode::new("review", "Review").unwrap();
            let review = review.on_enter("Look for faults.").on_leave("The review is over.");
            let store = plan.wrap(Sqlite::open(&database).unwrap());
            setup(builder.store(store).clock(time.clone()).mode(review).compaction_tail(0))
        });
        restart.await;
        let session = world.create(world.options().mode(mode)).await;
        Self { world, session, clock, faults }
    }

    pub async fn restart(&mut self) {
        self.world.restart().await;
        self.session = self.world.reopen(&self.session).await;
    }

    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.world.mock.script(replies);
    }

    pub async fn turn(&self, prompt: &str) -> Result<Outcome> {
        self.prompt(prompt).await?.finish().await
    }

    /// Takes a turn, and gives the outline of its last request.
    pub async fn ask(&self, prompt: &str) -> String {
        self.ask_in(&self.session, prompt).await
    }

    pub async fn ask_in(&self, session: &Session, prompt: &str) -> String {
        self.outline(&self.world.ask(session, prompt).await)
    }

    /// Starts a turn, and waits until its answer is held in mid-stream.
    pub async fn begin(&self, prompt: &str) -> (Turn, Gate) {
        let gate = self.world.mock.hold();
        let turn = self.prompt(prompt).await.unwrap();
        gate.reached().await;
        (turn, gate)
    }

    pub async fn summarise(&self) {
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
    pub async fn stored(&self) -> String {
        self.labels(self.transcript().await.unwrap().into_iter().map(|message| message.text))
    }

    /// The outlines of all requests so far.
    pub fn requests(&self) -> Vec<String> {
        self.world.mock.requests().iter().map(|sent| self.outline(sent)).collect()
    }

    pub fn last(&self) -> String {
        self.outline(&self.world.mock.last())
    }

    #[track_caller]
    pub fn assert_each_request_extends_the_last(&self) {
        for pair in self.world.mock.requests().windows(2) {
            assert!(pair[1].extends(&pair[0]), "{:#?}", self.requests());
        }
    }

    /// The whole reminder for a switch, from the words that the runtime holds for the two modes.
    pub fn reminder(&self, from: &str, to: &str) -> String {
        let modes = self.world.tenant.modes();
        let mode = |id| modes.iter().find(|mode| mode.id == id).unwrap();
        let lines = [&format!("Mode: {to}"), &mode(from).leave, &mode(to).enter];
        let lines: Vec<_> = lines.into_iter().filter(|line| !line.is_empty()).cloned().collect();
        format!("<system-reminder>\n{}\n</system-reminder>", lines.join("\n"))
    }

    /// The messages of a request. `ok` is the mock's usual answer, `[a>b]` the exact reminder for
    /// that switch, `<text>` any other reminder, and `[checkpoint]` one that holds [`SUMMARY`].
    pub fn outline(&self, sent: &Sent) -> String {
        self.labels(sent.texts())
    }

    fn labels(&self, texts: impl IntoIterator<Item = String>) -> String {
        texts.into_iter().map(|text| self.label(text)).collect::<Vec<_>>().join(", ")
    }

    fn label(&self, text: String) -> String {
        let modes = self.world.tenant.modes();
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

/// The code of a failure.
#[track_caller]
pub fn code<T>(result: Result<T>) -> ErrorCode {
    result.err().expect("this should have failed").code()
}

/// Checks a failure's code, and that its message has these words.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, code: ErrorCode, words: &str) {
    let error = result.err().expect("this should have failed");
    assert!(code == error.code() && error.to_string().contains(words), "{error:?}");
}

/// A failure that is tried again at once.
pub fn hiccup() -> Reply {
    Reply::error(503, "Try later.").header("retry-after", 0)
}

pub fn overflow() -> Reply {
    Reply::error(400, "This model's maximum context length is 8 tokens.")
}
