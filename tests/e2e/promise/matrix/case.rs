//! One session of the matrix, which makes one kind of request across each change.

use onbook::{AgentId, Event, PluginUpdates, Result, Turn};

use super::{
    super::*,
    Fixture, MARKERS, RequestParts, SourceVersion,
    sources::{Audience, DefinedIn, LoadedBy, Source},
};
use crate::support::{
    mock::{Api, Gate, Reply},
    program::with_timeout,
};

/// How a subagent's prompt starts.
const SUBTASK: &str = "A subtask";

/// The kind of the first request after the change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestKind {
    FirstStep,
    LaterStep,
    Retry,
    Wake,
    /// The first step of a subagent that copies its parent's binding.
    NewSubagent,
    /// A later step of a subagent that was started on a profile.
    RunningSubagent,
    SecondAgent,
    Summary,
}

pub const KINDS: [RequestKind; 8] = [
    RequestKind::FirstStep,
    RequestKind::LaterStep,
    RequestKind::Retry,
    RequestKind::Wake,
    RequestKind::NewSubagent,
    RequestKind::RunningSubagent,
    RequestKind::SecondAgent,
    RequestKind::Summary,
];

/// How the session comes to be in memory. If the change falls within a turn, that happens just
/// before the turn. Otherwise the change finds the session in the store, and it happens afterwards.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionOrigin {
    Live,
    Restored,
    Forked,
}

pub const ORIGINS: [SessionOrigin; 3] =
    [SessionOrigin::Live, SessionOrigin::Restored, SessionOrigin::Forked];

impl RequestKind {
    pub fn agent(self) -> Audience {
        match self {
            Self::NewSubagent | Self::RunningSubagent => Audience::Subagent,
            Self::SecondAgent => Audience::SecondAgent,
            _ => Audience::MainAgent,
        }
    }

    fn is_within_a_turn(self) -> bool {
        matches!(self, Self::LaterStep | Self::Retry | Self::NewSubagent | Self::RunningSubagent)
    }
}

impl SessionOrigin {
    pub fn is_possible_for(self, source: &Source) -> bool {
        self != Self::Live || !source.needs_restart()
    }
}

pub struct Case {
    /// It is in every prompt, so that it tells this case's requests from the others'.
    pub label: String,
    kind: RequestKind,
    origin: SessionOrigin,
    updates: PluginUpdates,
    session: Session,
    agent: AgentId,
    has_history: bool,
    /// The turn that waits for the change, with the model's answer that it waits on.
    held: Option<(Turn, Gate)>,
}

impl Case {
    pub async fn new(
        fixture: &Fixture,
        kind: RequestKind,
        origin: SessionOrigin,
        updates: PluginUpdates,
        version: &SourceVersion,
    ) -> Self {
        let Fixture { env, source, .. } = fixture;
        let options = env.options().plugin_updates(updates);
        let session = env.create(options.profile(source.profile).mode(source.mode)).await;
        fixture.set_session_source(&session, Some(version)).await;
        let agent = match kind {
            RequestKind::SecondAgent => session.start_agent(source.profile).await.unwrap().id(),
            _ => AgentId::MAIN,
        };
        let label = format!("[{kind:?} {origin:?} {updates}]");
        Self { label, kind, origin, updates, session, agent, has_history: false, held: None }
    }

    pub async fn before_change(&mut self, fixture: &Fixture, old: &SourceVersion) {
        let source = &fixture.source;
        let holds_a_turn = self.kind.is_within_a_turn() && !source.needs_restart();
        let has_seen_source = self.has_history || holds_a_turn;
        if !has_seen_source || source.load.is_some() || self.kind == RequestKind::Summary {
            self.show_source(fixture).await;
            self.assert_model_has(fixture, old);
        }
        if holds_a_turn {
            match self.origin {
                SessionOrigin::Live => {}
                SessionOrigin::Restored => self.session.unload().await,
                SessionOrigin::Forked => self.session = self.session.fork().await.unwrap(),
            }
            self.start_held_turn(fixture).await;
            self.assert_model_has(fixture, old);
        } else if self.origin != SessionOrigin::Live {
            self.session.unload().await;
        }
    }

    pub async fn after_change(&mut self, fixture: &Fixture, new: Option<&SourceVersion>) {
        let Fixture { env, source, .. } = fixture;
        let is_refused = source.refuses_turns_at(new);
        self.session = env.tenant.sessions().get(self.session.id()).unwrap();
        fixture.set_session_source(&self.session, new).await;
        let is_in_memory = self.origin == SessionOrigin::Live || self.held.is_some();
        if is_in_memory && matches!(source.place, DefinedIn::ProjectFile(..)) {
            assert_eq!(self.session.reload().await.is_err(), is_refused, "{}", self.label);
        }
        if !is_in_memory && self.origin == SessionOrigin::Forked {
            self.session = self.session.fork().await.unwrap();
        }
        // No turn spans a restart, so the whole turn comes after it.
        if self.kind.is_within_a_turn() && source.needs_restart() && !is_refused {
            self.start_held_turn(fixture).await;
        }
    }

    /// Makes the case's request, and waits for the end of its turn.
    pub async fn finish(&mut self) -> Result<()> {
        with_timeout(async {
            if let Some((turn, gate)) = self.held.take() {
                gate.release();
                return turn.finish().await.map(drop);
            }
            match self.kind {
                RequestKind::Summary => self.session.compact().await,
                RequestKind::Wake => self.wake().await,
                _ => self.prompt().await.finish().await.map(drop),
            }
        })
        .await
    }

    /// Judges how the turn ended, and those of `requests` that are this case's.
    pub fn judge(
        &self,
        source: &Source,
        new: Option<&SourceVersion>,
        result: Result<()>,
        requests: &[RequestParts],
    ) -> Result<(), String> {
        let own: Vec<_> = requests.iter().filter(|sent| sent.label == self.label).collect();
        match (result, source.refuses_turns_at(new)) {
            (Err(error), true) if error.code() == ErrorCode::StaleBinding && own.is_empty() => {
                return Ok(());
            }
            (Ok(()), false) if own.iter().any(|sent| self.is_of_its_kind(sent)) => {}
            (result, _) => return Err(format!("{result:?} after {} requests", own.len())),
        }
        let new = new.map(|version| version.marker);
        for (index, sent) in own.iter().enumerate() {
            for old in MARKERS.into_iter().filter(|marker| Some(*marker) != new) {
                let should_be_rebound = self.updates == PluginUpdates::Live;
                if sent.has_in_force(old, source) || (should_be_rebound && sent.head.contains(old))
                {
                    return Err(format!("request {index} still has {old}: {:?}", sent.messages));
                }
            }
            if let Some(new) = new
                && source.load.is_none()
                && !sent.has_in_force(new, source)
            {
                return Err(format!("request {index} lacks {new}: {:?}", sent.messages));
            }
        }
        Ok(())
    }

    fn is_of_its_kind(&self, sent: &RequestParts) -> bool {
        let has = |start: &str| sent.messages.iter().any(|text| text.starts_with(start));
        has(SUBTASK) == (self.kind.agent() == Audience::Subagent)
            && has("Stop here and write a summary") == (self.kind == RequestKind::Summary)
    }

    /// Runs a turn in which the model sees the source's text.
    async fn show_source(&mut self, Fixture { env, source, .. }: &Fixture) {
        env.mock.script(loading_reply(source));
        let turn = match source.load {
            Some(LoadedBy::Command) => {
                self.session.command(format!("/go {}", self.label)).await.unwrap()
            }
            _ => self.prompt().await,
        };
        with_timeout(turn.finish()).await.unwrap();
        self.has_history = true;
    }

    #[track_caller]
    fn assert_model_has(&self, Fixture { env, source, .. }: &Fixture, version: &SourceVersion) {
        let sent = RequestParts::of(&env.mock.last());
        let is_in_force = sent.has_in_force(version.marker, source);
        assert!(is_in_force, "{} lacks {}: {:?}", self.label, version.marker, sent.messages);
    }

    /// Starts a turn, and holds the answer that leads to the case's request.
    async fn start_held_turn(&mut self, Fixture { env, source, .. }: &Fixture) {
        let glob = Reply::call("glob", json!({"pattern": "notes"}));
        let prompt = format!("{SUBTASK} {}", self.label);
        let replies = match self.kind {
            RequestKind::Retry => vec![Reply::say("Half an answer").start_only(Api::OpenAi).cut()],
            RequestKind::NewSubagent => vec![Reply::call("task", json!({"prompt": prompt}))],
            RequestKind::RunningSubagent => {
                let task =
                    Reply::call("task", json!({"prompt": prompt, "profile": source.profile}));
                [task].into_iter().chain(loading_reply(source)).chain([glob]).collect()
            }
            _ => vec![glob],
        };
        for _ in 1..replies.len() {
            env.mock.hold().release();
        }
        let gate = env.mock.hold();
        env.mock.script(replies);
        let turn = self.prompt().await;
        with_timeout(gate.reached()).await;
        self.held = Some((turn, gate));
    }

    async fn prompt(&self) -> Turn {
        self.session.agent(self.agent).prompt(&self.label).await.unwrap()
    }

    async fn wake(&self) -> Result<()> {
        let mut updates = self.session.subscribe().await?;
        self.session.synthetic(&self.label, true).await?;
        loop {
            if let Event::Ended(result) = updates.next().await.unwrap().event {
                return result.map(drop);
            }
        }
    }
}

/// The model's reply that brings the source's text into the history, if that takes one.
fn loading_reply(source: &Source) -> Option<Reply> {
    match source.load? {
        LoadedBy::Skill => Some(Reply::call("skill", json!({"name": "lint"}))),
        LoadedBy::ReadCall => Some(Reply::call("read", json!({"path": "notes"}))),
        LoadedBy::Answer => Some(Reply::say("Finished")),
        LoadedBy::Command | LoadedBy::AnyPrompt => None,
    }
}
