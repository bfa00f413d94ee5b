//! Starting, following, listing and cancelling a session's turns.

use std::{fmt, pin::pin};

use onbook_protocol::{
    AgentId, Body, ChosenSettings, Error, ErrorCode, Event, Fingerprint, MessageId, Outcome, Part,
    Result, StopReason, StoredTurn, TurnEnd, TurnId, TurnProgress, TurnStatus, TurnSummary,
    TurnWork, Update,
};
use tokio::sync::oneshot;

use super::SessionHandle;
use crate::{
    event_channel::EventSender,
    inspect::{PastTurn, list_turns},
    mailbox::{
        ClientCommand, NewMessage, Steered, TurnCanceller, TurnIntent, TurnOptions, TurnReceipt,
        TurnRequest,
    },
    ports::InputQuery,
    session::{
        adoption::{NOT_RESUMED, WENT_BACK},
        answers::tell_session,
        turn_queue::with_id,
        turn_task::handed_over,
    },
    tenant::shut_down,
};

/// The longest idempotency key, in bytes.
const MAX_KEY: usize = 256;

/// A turn that has been accepted. Dropping this does not cancel it.
pub struct TurnHandle {
    id: TurnId,
    agent: AgentId,
    /// `None` if this process does not run it.
    canceller: Option<TurnCanceller>,
    is_resumable: bool,
    outcome: oneshot::Receiver<Result<Outcome>>,
}

impl TurnHandle {
    /// A compaction is not stored, so its id means nothing.
    pub fn id(&self) -> TurnId {
        self.id
    }

    pub fn agent(&self) -> AgentId {
        self.agent
    }

    pub fn cancel(&self) {
        self.canceller.iter().for_each(TurnCanceller::cancel);
    }

    pub async fn outcome(self) -> Result<Outcome> {
        // The runtime has stopped at once, which may leave the turn in the log.
        self.outcome.await.map_err(|_| match self.is_resumable {
            true => handed_over().with_turn(self.id),
            false => shut_down(),
        })?
    }

    /// Cancels the turn if `signal` comes first.
    pub async fn outcome_or_cancel(self, signal: impl Future) -> Result<Outcome> {
        let canceller = self.canceller.clone();
        let mut outcome = pin!(self.outcome());
        tokio::select! {
            biased;
            outcome = &mut outcome => return outcome,
            _ = signal => canceller.iter().for_each(TurnCanceller::cancel),
        }
        outcome.await
    }
}

impl fmt::Debug for TurnHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TurnHandle").field(&self.id).finish()
    }
}

impl SessionHandle {
    pub async fn prompt(
        &self,
        agent: AgentId,
        parts: Vec<Part>,
        options: TurnOptions,
        events: Option<EventSender>,
    ) -> Result<TurnHandle> {
        let work = TurnWork::Prompt { body: self.user_message(parts)?, expands_command: false };
        self.queue_turn(
            agent,
            Some(self.new_turn(agent, work, &options)?),
            TurnIntent::New,
            options,
            events,
        )
        .await
    }

    /// A prompt for the main agent in which a leading `/name` invokes a command, if there is one.
    pub async fn command(
        &self,
        parts: Vec<Part>,
        options: TurnOptions,
        events: Option<EventSender>,
    ) -> Result<TurnHandle> {
        let work = TurnWork::Prompt { body: self.user_message(parts)?, expands_command: true };
        let turn = self.new_turn(AgentId::MAIN, work, &options)?;
        self.queue_turn(AgentId::MAIN, Some(turn), TurnIntent::New, options, events).await
    }

    pub async fn compact(&self, agent: AgentId) -> Result<TurnHandle> {
        self.queue_turn(agent, None, TurnIntent::New, TurnOptions::default(), None).await
    }

    /// Goes on with an interrupted turn, or follows one that has not ended.
    pub async fn resume_turn(&self, id: TurnId, events: Option<EventSender>) -> Result<TurnHandle> {
        // Waking the session stores which of its turns are interrupted.
        let seen = self.subscribe(None, None).await?.last_seq;
        let turn = self.past_turn(id).await?;
        let resumes_turns = self.deps.tenant.settings().resumes_turns;
        if turn.summary.state != TurnStatus::Interrupted && !turn.is_unfinished() {
            return Err(Error::invalid(format!(
                "turn {id} is {}; only an interrupted turn can be resumed",
                turn.summary.state
            )));
        }
        let intent =
            if turn.is_unfinished() { TurnIntent::Follow } else { TurnIntent::Resume { seen } };
        let progress = TurnProgress { is_active: false, crashes: 0, ..turn.stored.progress };
        let stored = StoredTurn { progress, is_resumable: resumes_turns, ..turn.stored };
        let options = TurnOptions::of(&stored)?;
        self.queue_turn(stored.agent, Some(stored), intent, options, events).await
    }

    /// Joins a turn, or repeats how it has ended. This never makes one run again.
    pub async fn follow_turn(&self, id: TurnId, events: Option<EventSender>) -> Result<TurnHandle> {
        let stored = self.past_turn(id).await?.stored;
        let options = TurnOptions::default();
        self.queue_turn(stored.agent, Some(stored), TurnIntent::Follow, options, events).await
    }

    pub async fn has_command(&self, name: &str) -> Result<bool> {
        self.ask(|reply| ClientCommand::HasCommand(name.to_owned(), reply)).await
    }

    pub async fn steer(&self, parts: Vec<Part>) -> Result<Steered> {
        Ok(self.send_message(self.user_message(parts)?, true, None).await?.1)
    }

    pub async fn synthetic(&self, text: &str, wakes: bool, key: Option<&str>) -> Result<MessageId> {
        self.user_message(vec![Part::Text(text.into())])?;
        if key.is_some_and(|key| key.len() > MAX_KEY) {
            return Err(Error::invalid(format!("a message's id may have {MAX_KEY} bytes")));
        }
        Ok(self.send_message(Body::Synthetic(text.into()), wakes, key).await?.0)
    }

    /// Cancels one turn, or all. A turn that has ended stays as it is. The request is stored too, for
    /// another process that runs the turn, or that would resume it if this one crashed now.
    pub async fn cancel(&self, only: Option<TurnId>) -> Result<()> {
        let cancelled = self.ask_if_live(|reply| ClientCommand::Cancel(only, reply)).await;
        if let Some(resumable) = cancelled.flatten() {
            return self.store_cancels(&resumable).await;
        }
        let unfinished = self.deps.tenant.store.replay(&self.id).await?.unfinished;
        let turns = unfinished.turns.iter().map(|turn| turn.id);
        let turns = Vec::from_iter(turns.filter(|id| only.is_none_or(|only| only == *id)));
        if !turns.is_empty() {
            self.store_cancels(&turns).await?;
            tell_session(&self.deps, &self.id);
        } else if let Some(id) = only {
            self.past_turn(id).await?;
        }
        Ok(())
    }

    /// Cancels the turns of a session that has left memory while it waits, and that no process has.
    pub(super) async fn cancel_if_waiting_in_store(&self) -> Result<()> {
        if self.is_live() {
            return Ok(());
        }
        let inboxes = self.deps.tenant.store.inboxes();
        let query =
            InputQuery { session: Some(self.id.clone()), user: None, after: None, limit: 1 };
        if inboxes.open_inputs(query).await?.is_empty() || inboxes.is_owned(&self.id).await? {
            return Ok(());
        }
        self.cancel(None).await
    }

    /// The last turn is first, so that none starts when the one before it stops.
    async fn store_cancels(&self, turns: &[TurnId]) -> Result<()> {
        for turn in turns.iter().rev() {
            self.deps.tenant.store.inboxes().request_cancel(&self.id, *turn).await?;
        }
        Ok(())
    }

    /// Oldest first. This does not wake the session.
    pub async fn turns(&self) -> Result<Vec<TurnSummary>> {
        Ok(self.past_turns().await?.into_iter().map(|turn| turn.summary).collect())
    }

    pub async fn turn(&self, id: TurnId) -> Result<TurnSummary> {
        Ok(self.past_turn(id).await?.summary)
    }

    pub(crate) async fn check_inbox(&self) -> Result<()> {
        self.ask(ClientCommand::CheckInbox).await
    }

    /// The turns of a session that nobody owns are shown as its next owner will end them.
    async fn past_turns(&self) -> Result<Vec<PastTurn>> {
        let store = &self.deps.tenant.store;
        let was_owned = store.inboxes().is_owned(&self.id).await?;
        let mut turns = list_turns(&self.id, &store.whole_log(&self.id).await?);
        for turn in turns.iter_mut().filter(|turn| !turn.summary.inputs.is_empty()) {
            self.drop_answered_inputs(&mut turn.summary).await?;
        }
        if was_owned
            || !turns.iter().any(PastTurn::is_unfinished)
            || store.inboxes().is_owned(&self.id).await?
        {
            return Ok(turns);
        }
        let inbox = store.inboxes().read(&self.id).await?;
        for turn in turns.iter_mut().filter(|turn| turn.is_unfinished()) {
            if inbox.cancels.contains(&turn.stored.id) {
                turn.end(&TurnEnd::Stopped(StopReason::Cancelled));
            } else if inbox.has_gone_back {
                turn.end(&TurnEnd::Interrupted(WENT_BACK.into()));
            } else if !turn.stored.is_resumable {
                turn.end(&TurnEnd::Interrupted(NOT_RESUMED.into()));
            }
        }
        Ok(turns)
    }

    /// An answer is in the store a moment before it is in the log.
    async fn drop_answered_inputs(&self, turn: &mut TurnSummary) -> Result<()> {
        let asked = turn.inputs.len();
        let session = Some(self.id.clone());
        let query = InputQuery { session, user: None, after: None, limit: asked };
        let open = self.deps.tenant.store.inboxes().open_inputs(query).await?;
        turn.inputs.retain(|input| open.iter().any(|open| open.id() == input.id()));
        if turn.inputs.len() < asked {
            turn.state = TurnStatus::Running;
        }
        Ok(())
    }

    async fn past_turn(&self, id: TurnId) -> Result<PastTurn> {
        let found = self.past_turns().await?.into_iter().rfind(|turn| turn.summary.id == id);
        found.ok_or_else(|| TurnId::not_found(&id.to_string()))
    }

    fn new_turn(
        &self,
        agent: AgentId,
        work: TurnWork,
        options: &TurnOptions,
    ) -> Result<StoredTurn> {
        options.settings.by_host.validate()?;
        options.settings.by_user.validate()?;
        if options.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY) {
            return Err(Error::invalid(format!("a prompt's key must have 1 to {MAX_KEY} bytes")));
        }
        let is_resumable = self.deps.tenant.settings().resumes_turns;
        let output_schema = options.output.as_ref().map(|schema| schema.text().clone());
        let may_be_repeated = work != TurnWork::Wake && (is_resumable || options.key.is_some());
        let json = || serde_json::to_string(&(agent, &work, &output_schema)).unwrap_or_default();
        Ok(StoredTurn {
            id: TurnId::from_bits(self.deps.tenant.runtime.ids.random()),
            agent,
            prompt_hash: may_be_repeated.then(|| Fingerprint::of(&json()).0),
            work,
            key: options.key.as_deref().map(Into::into),
            settings: (options.settings != ChosenSettings::default())
                .then(|| options.settings.into()),
            output_schema,
            is_resumable,
            start: None,
            progress: TurnProgress::default(),
        })
    }

    async fn queue_turn(
        &self,
        agent: AgentId,
        stored: Option<StoredTurn>,
        intent: TurnIntent,
        options: TurnOptions,
        events: Option<EventSender>,
    ) -> Result<TurnHandle> {
        let (reply, outcome) = oneshot::channel();
        let author = self.author.clone();
        let is_resumable = stored.as_ref().is_some_and(|turn| turn.is_resumable);
        let turn =
            TurnRequest { agent, stored, intent, options: options.into(), events, author, reply };
        let receipt = match self.ask(|reply| ClientCommand::QueueTurn(turn.into(), reply)).await {
            // A session that stopped while it was storing the turn knows better what became of that.
            Err(error) if error.code() == ErrorCode::ShutDown => {
                return Err(outcome.await.ok().and_then(Result::err).unwrap_or(error));
            }
            receipt => receipt?,
        };
        match receipt {
            TurnReceipt::Unfinished(id, canceller) => {
                let id = id.unwrap_or(TurnId::from_bits(0));
                Ok(TurnHandle { id, agent, canceller: Some(canceller), is_resumable, outcome })
            }
            TurnReceipt::Known(id, request) => {
                self.repeat_outcome(Box::pin(self.turn(id)).await?, *request);
                Ok(TurnHandle { id, agent, canceller: None, is_resumable, outcome })
            }
        }
    }

    /// Answers a request with what its first sender was told.
    fn repeat_outcome(&self, turn: TurnSummary, request: TurnRequest) {
        let result = match (turn.stop_reason, turn.error) {
            (Some(stop), _) => {
                let mut outcome = Outcome::new(stop, turn.text, turn.usage);
                outcome.output = turn.output;
                Ok(outcome)
            }
            (None, error) => Err(error.unwrap_or_else(handed_over)),
        };
        let result = with_id(result, Some(turn.id));
        if let Some(sender) = request.events {
            let text = result
                .iter()
                .filter(|it| !it.text.is_empty())
                .map(|it| Event::Text(it.text.clone()));
            for event in text.chain([Event::Ended(result.clone().map(|it| it.stop))]) {
                sender.replay(Update::new(self.id.clone(), turn.agent, 0, event));
            }
        }
        let _ = request.reply.send(result);
    }

    async fn send_message(
        &self,
        body: Body,
        wakes: bool,
        key: Option<&str>,
    ) -> Result<(MessageId, Steered)> {
        let turn =
            wakes.then(|| self.new_turn(AgentId::MAIN, TurnWork::Wake, &TurnOptions::default()));
        let turn = turn.transpose()?.map(Box::new);
        let message =
            NewMessage { body, wakes, key: key.map(Into::into), author: self.author.clone(), turn };
        self.ask(|reply| ClientCommand::SendMessage(message, reply)).await
    }

    /// Fails if [`prompt`](Self::prompt) would refuse this message.
    pub fn check_prompt(&self, parts: Vec<Part>) -> Result<()> {
        self.user_message(parts).map(drop)
    }

    /// Providers refuse blank text, so it is dropped here and never stored.
    fn user_message(&self, mut parts: Vec<Part>) -> Result<Body> {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_blank()));
        if parts.is_empty() {
            return Err(Error::invalid("the message is empty; give it some text"));
        }
        let limit = self.deps.tenant.settings().limits.message_bytes;
        if parts.iter().map(Part::bytes).sum::<usize>() > limit {
            let message = format!("a message may have {limit} bytes; send a shorter one");
            return Err(Error::too_large(message));
        }
        let normalise =
            |part| if let Part::Media(media) = part { media.normalise() } else { Ok(part) };
        parts.into_iter().map(normalise).collect::<Result<_>>().map(Body::User)
    }
}
