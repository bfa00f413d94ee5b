use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::Stream;
use onbook_actors::{EventReceiver, SessionHandle, Steered};
use onbook_protocol::{
    AgentId, Inspection, McpServer, MessageId, PluginUpdates, Result, Reverted, SessionId,
    SessionSummary, TranscriptMessage, Update, Usage,
};

use super::{
    agent::Agent,
    turn::{Prompt, Turn},
};

/// A durable conversation.
///
/// The handle does not keep the session in memory: an idle one leaves, and returns by replay on
/// the next call that changes it. Calls that only read never wake it or take it from its owner.
#[derive(Clone)]
pub struct Session(pub(crate) SessionHandle);

/// Conversing.
impl Session {
    /// Its id.
    pub fn id(&self) -> &SessionId {
        self.0.id()
    }

    /// Queues a turn. The prompt is stored when its turn starts, and commits a staged revert.
    pub async fn prompt(&self, prompt: impl Into<Prompt>) -> Result<Turn> {
        self.main().prompt(prompt).await
    }

    /// Queues a turn for a line such as `/review main`. If a plugin's command or a skill has that
    /// name, its text is added, with the rest of the line as its arguments. Any other line is an
    /// ordinary prompt.
    pub async fn command(&self, line: impl Into<Prompt>) -> Result<Turn> {
        let (sink, events) = self.0.feed();
        let running = self.0.typed(line.into().0, Some(sink)).await?;
        Ok(Turn { agent: AgentId::MAIN, running, events })
    }

    /// Whether [`command`](Self::command) knows this name, which has no `/`.
    pub async fn has_command(&self, name: &str) -> Result<bool> {
        self.0.has_command(name).await
    }

    /// Stores a message that joins the running turn at its next step, or starts a turn.
    pub async fn steer(&self, prompt: impl Into<Prompt>) -> Result<Steered> {
        self.0.steer(prompt.into().0).await
    }

    /// Stores a message of the host's, in the user's role. If `wake`, the model answers it.
    pub async fn synthetic(&self, text: &str, wake: bool) -> Result<MessageId> {
        self.0.synthetic(text, wake, None).await
    }

    /// The same, unless one of the session's last 1,024 keyed messages had this `key`.
    pub async fn synthetic_once(&self, key: &str, text: &str, wake: bool) -> Result<MessageId> {
        self.0.synthetic(text, wake, Some(key)).await
    }

    /// Stops the running turn and all that wait behind it. It does not reach another process.
    pub async fn cancel(&self) {
        self.0.cancel().await;
    }

    /// Follows everything that happens in the session from now on, whoever causes it.
    pub async fn subscribe(&self) -> Result<Updates> {
        let (sink, feed) = self.0.feed();
        self.0.attach(Some(sink), None).await?;
        Ok(Updates(feed))
    }

    /// The same for a listener who comes and goes, such as a browser.
    ///
    /// It first gets what it has missed since an [`Update::cursor`], or the visible history for 0,
    /// or else [`Event::Reset`](crate::Event::Reset). Then come the unfinished answer and the
    /// open requests for permission, which from now on wait even while nobody listens.
    pub async fn subscribe_after(&self, cursor: u64) -> Result<Updates> {
        let (sink, feed) = self.0.feed();
        self.0.attach(Some(sink.returning()), Some(cursor)).await?;
        Ok(Updates(feed))
    }

    /// Like [`subscribe`](Self::subscribe), and has the file tools go through `editor` meanwhile.
    #[doc(hidden)]
    pub async fn subscribe_as(&self, editor: impl onbook_actors::ports::Editor) -> Result<Updates> {
        let (sink, feed) = self.0.feed();
        self.0.attach(Some(sink.with_editor(std::sync::Arc::new(editor))), None).await?;
        Ok(Updates(feed))
    }
}

/// Changing what the model is told.
impl Session {
    /// Switches the mode. The system prompt stays, and a reminder tells the model.
    pub async fn set_mode(&self, id: impl AsRef<str>) -> Result<()> {
        self.0.set_mode(id.as_ref()).await
    }

    /// Switches to another of the tenant's [models](super::Tenant::models).
    pub async fn set_model(&self, name: &str) -> Result<()> {
        self.0.set_model(name).await
    }

    /// Replaces its [further folders](super::SessionOptions::folder). The model is told before its
    /// next request.
    pub async fn set_folders(
        &self,
        folders: impl IntoIterator<Item = std::path::PathBuf>,
    ) -> Result<()> {
        self.0.set_folders(folders.into_iter().collect()).await
    }

    /// Changes how the session follows plugins.
    pub async fn set_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        self.0.set_plugin_updates(choice).await
    }

    /// Replaces the MCP servers that are this session's alone. They may hold keys, so they are
    /// never stored: set them again after a restart. A fork gets them too.
    pub fn set_mcp_servers(&self, servers: impl IntoIterator<Item = McpServer>) {
        self.0.set_servers(servers.into_iter().collect());
    }

    /// Reads the project's files again and renders each agent's profile as it now stands.
    pub async fn reload(&self) -> Result<()> {
        self.0.reload().await
    }
}

/// Changing history.
impl Session {
    /// Replaces older history with a summary, after the turns that are queued. If the summary
    /// fails, history stays as it was.
    pub async fn compact(&self) -> Result<()> {
        self.main().compact().await
    }

    /// Stages a revert to just before a user's message, which may lie behind a checkpoint.
    ///
    /// The files that `write` and `edit` changed since are restored at once, but for those that
    /// someone else has changed too. Nothing leaves the history until the revert is committed.
    /// Staging, clearing and committing are all `busy` during a turn.
    pub async fn revert(&self, message: MessageId) -> Result<Reverted> {
        self.0.stage_revert(message, true).await
    }

    /// Stages a revert that leaves files as they are.
    pub async fn revert_history(&self, message: MessageId) -> Result<()> {
        self.0.stage_revert(message, false).await.map(drop)
    }

    /// Drops the staged revert, if there is one, and puts back the files that it restored.
    pub async fn clear_revert(&self) -> Result<Reverted> {
        self.0.clear_revert().await
    }

    /// Takes the staged message and all after it out of view. The mode stays.
    pub async fn commit_revert(&self) -> Result<()> {
        self.0.commit_revert().await
    }

    /// Stores a new session whose next request has the same context as this one's would.
    pub async fn fork(&self) -> Result<Self> {
        self.0.fork().await.map(Self)
    }
}

/// Agents.
impl Session {
    /// Adds an agent with this profile and an empty history.
    pub async fn start_agent(&self, profile: &str) -> Result<Agent> {
        Ok(self.agent(self.0.start_agent(profile).await?))
    }

    /// Names one of its agents, such as [`AgentId::MAIN`] or one from [`inspect`](Self::inspect).
    pub fn agent(&self, id: AgentId) -> Agent {
        Agent { session: self.0.clone(), id }
    }

    fn main(&self) -> Agent {
        self.agent(AgentId::MAIN)
    }
}

/// Reading.
impl Session {
    /// Its title and settings.
    pub async fn summary(&self) -> Result<SessionSummary> {
        self.0.summary().await
    }

    /// The history that the model can see.
    pub async fn transcript(&self) -> Result<Vec<TranscriptMessage>> {
        self.main().transcript().await
    }

    /// What each of its agents is being told.
    pub async fn inspect(&self) -> Result<Inspection> {
        self.0.inspect().await
    }

    /// The tokens of all its requests, those of summaries and failed attempts included.
    pub async fn usage(&self) -> Result<Usage> {
        self.0.usage().await
    }

    /// Its whole log as JSON Lines, for [`Sessions::import`](super::Sessions::import).
    pub async fn export(&self) -> Result<String> {
        self.0.export().await
    }
}

/// Letting go.
impl Session {
    /// Cancels its turns and takes it out of memory, so that another process can own it.
    pub async fn unload(&self) {
        self.0.unload().await;
    }

    /// Cancels its turns and deletes it from the store.
    pub async fn delete(&self) -> Result<()> {
        self.0.delete().await
    }
}

/// A session's events. It goes on when the session leaves memory and returns.
///
/// A reader who falls too far behind stalls nobody: it misses events, and gets a
/// [`Lagged`](crate::WarningCode::Lagged) warning in their place.
#[derive(Debug)]
pub struct Updates(EventReceiver);

impl Updates {
    /// The next event, or `None` once the session is deleted or the runtime has stopped.
    pub async fn next(&mut self) -> Option<Update> {
        poll_fn(|cx| self.0.poll_next(cx)).await
    }
}

impl Stream for Updates {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Update>> {
        self.0.poll_next(cx)
    }
}
