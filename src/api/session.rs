use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

#[cfg(feature = "server")]
use onbook_actors::SessionStatus;
use onbook_actors::{ForkOptions, SessionHandle, Steered, ports::Editor};
use onbook_adapters::encode_by_recipe;
use onbook_protocol::{
    AgentId, ClientTool, ConversationItem, Inspection, McpServer, MessageId, ModelSettings,
    PluginUpdates, RebuiltRequest, RequestSummary, Result, Reverted, SessionId, SessionSummary,
    ToolDeclarer, TranscriptMessage, TurnId, TurnSummary, Usage,
};
#[cfg(feature = "server")]
use onbook_protocol::{Body, Effort, Message};

use super::{agent::Agent, prompt::Prompt, turn::Turn, updates::Updates};
#[cfg(feature = "server")]
use super::{turn::QueuedTurn, updates::Subscriber};

/// A durable conversation.
///
/// The handle does not keep the session in memory. An idle session is unloaded, and the next call
/// that changes it loads it again by replaying its log. Calls that only read never load the session
/// or take it from the process that owns it.
#[derive(Clone)]
pub struct Session {
    pub(super) handle: SessionHandle,
}

/// Turns and events.
impl Session {
    /// The session's id.
    pub fn id(&self) -> &SessionId {
        self.handle.id()
    }

    /// Queues a turn. When the turn starts, the prompt is stored and any staged revert is committed.
    pub async fn prompt(&self, prompt: impl Into<Prompt>) -> Result<Turn> {
        self.main_agent().prompt(prompt).await
    }

    /// Queues a turn for a line such as `/review main`. If a plugin's command or a skill has that
    /// name, its text is added, with the rest of the line as its arguments. Any other line is an
    /// ordinary prompt.
    pub async fn command(&self, line: impl Into<Prompt>) -> Result<Turn> {
        let (sender, events) = self.handle.event_channel();
        let (parts, options) = line.into().into_turn()?;
        let handle = self.handle.command(parts, options, Some(sender)).await?;
        Ok(Turn::new(handle, events))
    }

    /// Whether [`command`](Self::command) knows `name`, which is given without the `/`.
    pub async fn has_command(&self, name: &str) -> Result<bool> {
        self.handle.has_command(name).await
    }

    /// Stores a message that joins the running turn at its next step, or starts a turn.
    pub async fn steer(&self, prompt: impl Into<Prompt>) -> Result<Steered> {
        self.handle.steer(prompt.into().into_steering()?).await
    }

    /// Stores a message from the host, in the user's role. If `wake` is true, the model answers it.
    pub async fn synthetic(&self, text: &str, wake: bool) -> Result<MessageId> {
        self.handle.synthetic(text, wake, None).await
    }

    /// Like [`synthetic`](Self::synthetic), but stores nothing if one of the session's last 1,024
    /// keyed messages had the same `key`.
    pub async fn synthetic_once(&self, key: &str, text: &str, wake: bool) -> Result<MessageId> {
        self.handle.synthetic(text, wake, Some(key)).await
    }

    /// Cancels the running turn and all queued turns. If another process runs them, it is asked to
    /// through the store. Use [`cancel_turn`](Self::cancel_turn) to learn whether that has failed.
    pub async fn cancel(&self) {
        if let Err(error) = self.handle.cancel(None).await {
            tracing::debug!(session = %self.id(), "nothing was cancelled: {error}");
        }
    }

    /// Cancels one turn, whichever process runs it. A turn that has ended stays as it is.
    pub async fn cancel_turn(&self, id: TurnId) -> Result<()> {
        self.handle.cancel(Some(id)).await
    }

    /// Goes on with a turn that was interrupted, unless the session has had another since. For a turn
    /// that has not ended, this only follows it.
    pub async fn resume_turn(&self, id: TurnId) -> Result<Turn> {
        let (sender, events) = self.handle.event_channel();
        Ok(Turn::new(self.handle.resume_turn(id, Some(sender)).await?, events))
    }

    /// Subscribes to all future events of the session, whoever causes them.
    pub async fn subscribe(&self) -> Result<Updates> {
        let (sender, receiver) = self.handle.event_channel();
        self.handle.subscribe(Some(sender), None).await?;
        Ok(Updates { receiver })
    }

    /// Like [`subscribe`](Self::subscribe), for a client that may reconnect, such as a browser.
    ///
    /// The subscriber first gets what it has missed since an [`Update::cursor`](crate::Update::cursor),
    /// or, if `cursor` is 0, every message and failed turn, compacted or not. If it cannot catch up
    /// from the cursor, it gets [`Event::Reset`](crate::Event::Reset). Then come the unfinished answer
    /// and the open requests for permission. From now on, such requests keep waiting even while nobody
    /// is subscribed.
    pub async fn subscribe_after(&self, cursor: u64) -> Result<Updates> {
        let (sender, receiver) = self.handle.event_channel();
        self.handle.subscribe(Some(sender.may_reconnect()), Some(cursor)).await?;
        Ok(Updates { receiver })
    }
}

/// Settings.
impl Session {
    /// Switches the mode. The system prompt does not change: a reminder tells the model.
    pub async fn set_mode(&self, id: impl AsRef<str>) -> Result<()> {
        self.handle.set_mode(id.as_ref()).await
    }

    /// Switches to another of the tenant's [models](super::Tenant::models).
    pub async fn set_model(&self, name: &str) -> Result<()> {
        self.handle.set_model(name).await
    }

    /// Replaces the session's settings. They outrank those of its profile and its model. Fails if the
    /// model's API cannot take one of them.
    pub async fn set_settings(&self, settings: ModelSettings) -> Result<()> {
        self.handle.set_settings(settings).await
    }

    /// Gives the main agent another profile, and keeps its history. Its next request has that
    /// profile's system prompt and tools, even if the session is frozen.
    pub async fn set_profile(&self, name: &str) -> Result<()> {
        self.handle.set_profile(name).await
    }

    /// Replaces the session's [additional folders](super::SessionOptions::folder). The model is
    /// told before its next request.
    pub async fn set_folders(&self, folders: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        self.handle.set_folders(folders.into_iter().collect()).await
    }

    /// Moves the session to another working directory, which must be absolute. No file is moved. Fails if
    /// the session has no folder.
    pub async fn move_to(&self, cwd: impl Into<PathBuf>) -> Result<()> {
        self.handle.move_to(cwd.into()).await
    }

    /// Sets a named text, such as the customer's plan. The model gets it as a reminder before its next
    /// request, and again after a compaction or a revert. No client with the `user` role is shown it.
    ///
    /// A session may have 64 texts, with 64 KiB in all.
    pub async fn set_context(
        &self,
        name: impl Into<String>,
        text: impl Into<String>,
    ) -> Result<()> {
        self.handle.set_context(vec![(name.into(), Some(text.into()))]).await
    }

    /// Removes a named text. The model is told that it no longer holds.
    pub async fn remove_context(&self, name: impl Into<String>) -> Result<()> {
        self.handle.set_context(vec![(name.into(), None)]).await
    }

    /// Sets how plugin changes reach the session.
    pub async fn set_plugin_updates(&self, choice: PluginUpdates) -> Result<()> {
        self.handle.set_plugin_updates(choice).await
    }

    /// Replaces the MCP servers that only this session uses. A fork inherits them. They may hold
    /// secrets, so they are never stored: set them again after a restart.
    pub fn set_mcp_servers(&self, servers: impl IntoIterator<Item = McpServer>) {
        self.handle.set_servers(servers.into_iter().collect());
    }

    /// Replaces the session's [client tools](super::SessionOptions::client_tool).
    pub async fn set_client_tools(
        &self,
        tools: impl IntoIterator<Item = ClientTool>,
    ) -> Result<()> {
        self.handle.set_client_tools(tools.into_iter().collect(), ToolDeclarer::Admin).await
    }

    /// Replaces the title, which is at first the start of the first prompt. It is cut to 80 characters.
    pub async fn set_title(&self, title: &str) -> Result<()> {
        self.handle.set_title(title).await
    }

    /// Reads the project's files again, and renders the current version of each agent's profile.
    pub async fn reload(&self) -> Result<()> {
        self.handle.reload().await
    }
}

/// Changing history.
impl Session {
    /// Replaces older history with a summary, once the queued turns have run. If the summary fails,
    /// the history does not change.
    pub async fn compact(&self) -> Result<()> {
        self.main_agent().compact().await
    }

    /// Stages a revert to just before a user's message, even one that has been compacted away.
    ///
    /// The files that `write` and `edit` have changed since then are restored at once, except those
    /// that someone else has also changed. No message leaves the history until the revert is
    /// committed. During a turn, staging, clearing and committing all fail with `busy`.
    pub async fn revert(&self, message: MessageId) -> Result<Reverted> {
        self.handle.stage_revert(message, true).await
    }

    /// Stages a revert that does not restore files.
    pub async fn revert_history(&self, message: MessageId) -> Result<()> {
        self.handle.stage_revert(message, false).await?;
        Ok(())
    }

    /// Discards the staged revert, if there is one, and undoes its changes to files.
    pub async fn clear_revert(&self) -> Result<Reverted> {
        self.handle.clear_revert().await
    }

    /// Commits the staged revert: its message and all later ones leave the visible history. The
    /// mode does not change.
    pub async fn commit_revert(&self) -> Result<()> {
        self.handle.commit_revert().await
    }

    /// Stores a copy of the session. The copy's next request has the same context as this one's.
    pub async fn fork(&self) -> Result<Self> {
        self.fork_with(ForkOptions::default()).await
    }

    /// Like [`fork`](Self::fork), for a copy that works in the absolute path `cwd`. If this session has no
    /// folder, neither has the copy.
    pub async fn fork_in(&self, cwd: impl Into<PathBuf>) -> Result<Self> {
        self.fork_with(ForkOptions { cwd: Some(cwd.into()), ..ForkOptions::default() }).await
    }

    pub(crate) async fn fork_with(&self, options: ForkOptions) -> Result<Self> {
        Ok(Self { handle: self.handle.fork(options).await? })
    }
}

/// Agents.
impl Session {
    /// Adds an agent with this profile and an empty history.
    pub async fn start_agent(&self, profile: &str) -> Result<Agent> {
        Ok(self.agent(self.handle.start_agent(profile).await?))
    }

    /// Returns a handle to an agent, such as [`AgentId::MAIN`] or one that
    /// [`inspect`](Self::inspect) lists. It does not check that the agent exists.
    pub fn agent(&self, id: AgentId) -> Agent {
        Agent { session: self.handle.clone(), id }
    }

    fn main_agent(&self) -> Agent {
        self.agent(AgentId::MAIN)
    }
}

/// Reading. None of these loads the session.
impl Session {
    /// The session's title and settings.
    pub async fn summary(&self) -> Result<SessionSummary> {
        self.handle.summary().await
    }

    /// The session's [named texts](Self::set_context).
    pub async fn context(&self) -> Result<BTreeMap<String, String>> {
        let context = self.handle.context().await?;
        Ok(context.iter().map(|(name, text)| (name.clone(), text.as_str().to_owned())).collect())
    }

    /// Lists up to `limit` items of the conversation that people read, newest first. For the next
    /// page, pass the id of the last item as `before`. Each call reads the whole log once.
    ///
    /// A compaction does not shorten the conversation, and a committed revert does. It leaves out
    /// what is only for the model: reminders, hooks' text, and [synthetic](Self::synthetic) messages
    /// that neither wake it nor have a key.
    pub async fn messages(
        &self,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<ConversationItem>> {
        let newest_first = self.handle.conversation().await?.into_iter().rev();
        let is_older = |item: &ConversationItem| before.is_none_or(|before| item.id < before);
        Ok(newest_first.filter(is_older).take(limit).collect())
    }

    /// The history that the model can see.
    pub async fn transcript(&self) -> Result<Vec<TranscriptMessage>> {
        self.main_agent().transcript().await
    }

    /// Lists up to `limit` turns, newest first. For the next page, pass the id of the last turn as
    /// `before`. Each call reads the whole log once.
    pub async fn turns(&self, before: Option<TurnId>, limit: usize) -> Result<Vec<TurnSummary>> {
        let mut turns = self.handle.turns().await?;
        if let Some(id) = before {
            let position = turns.iter().position(|turn| turn.id == id);
            turns.truncate(position.ok_or_else(|| TurnId::not_found(&id.to_string()))?);
        }
        Ok(turns.into_iter().rev().take(limit).collect())
    }

    /// One turn, whether it has ended or not. Each call reads the whole log once.
    pub async fn turn(&self, id: TurnId) -> Result<TurnSummary> {
        self.handle.turn(id).await
    }

    /// The system prompt and the tools of each of the session's agents.
    pub async fn inspect(&self) -> Result<Inspection> {
        self.handle.inspect().await
    }

    /// The tokens that the session's model requests have used, including summaries and failed
    /// attempts.
    pub async fn usage(&self) -> Result<Usage> {
        self.handle.usage().await
    }

    /// The session's whole log as JSON Lines, for [`Sessions::import`](super::Sessions::import).
    pub async fn export(&self) -> Result<String> {
        self.handle.export().await
    }

    /// Lists up to `limit` past model requests, newest first. For the next page, pass the id of the
    /// last request as `before`. Each call reads the whole log once.
    ///
    /// The list includes summaries, retries, subagents' requests, and requests that a compaction or
    /// a revert has removed from the visible history. A fork also has the requests of its source.
    pub async fn requests(&self, before: Option<u64>, limit: usize) -> Result<Vec<RequestSummary>> {
        let newest_first = self.handle.requests().await?.into_iter().rev();
        let is_older = |request: &RequestSummary| before.is_none_or(|before| request.id < before);
        Ok(newest_first.filter(is_older).take(limit).collect())
    }

    /// Rebuilds one past model request as it was sent, with the source of each part and what had
    /// changed since the previous request. Each call reads the whole log once.
    pub async fn request(&self, id: u64) -> Result<RebuiltRequest> {
        self.handle.request(id, encode_by_recipe).await
    }
}

/// Unloading and deleting.
impl Session {
    /// Cancels the session's turns and removes it from memory, so that another process can own it.
    pub async fn unload(&self) {
        self.handle.unload().await;
    }

    /// Cancels the session's turns and deletes it from the store.
    pub async fn delete(&self) -> Result<()> {
        self.handle.delete().await
    }
}

/// For Onbook's own tests. Not part of the stable API.
#[doc(hidden)]
impl Session {
    /// Like [`subscribe`](Self::subscribe), and the file tools go through `editor` meanwhile.
    pub async fn subscribe_as(&self, editor: impl Editor) -> Result<Updates> {
        let (sender, receiver) = self.handle.event_channel();
        self.handle.subscribe(Some(sender.with_editor(Arc::new(editor))), None).await?;
        Ok(Updates { receiver })
    }
}

/// For ACP and the server.
#[cfg(feature = "server")]
impl Session {
    /// Returns a handle that acts for `subscriber`, whose own messages are not echoed back to it.
    pub(crate) fn on_behalf_of(self, subscriber: &Subscriber) -> Self {
        Self { handle: self.handle.on_behalf_of(&subscriber.sender) }
    }

    /// Loads the session and sends its events to `subscriber`. If `after` is given, the events
    /// since that cursor are replayed first, as in [`subscribe_after`](Self::subscribe_after).
    pub(crate) async fn add_subscriber(
        &self,
        subscriber: &Subscriber,
        after: Option<u64>,
    ) -> Result<SessionStatus> {
        self.handle.subscribe(Some(subscriber.sender.clone()), after).await
    }

    /// Ends the subscription of the subscriber in [`on_behalf_of`](Self::on_behalf_of), unless the session is
    /// in memory.
    pub(crate) fn unsubscribe_if_unloaded(&self) {
        self.handle.unsubscribe_if_unloaded();
    }

    /// Like [`command`](Self::command), for a caller that is already subscribed.
    pub(crate) async fn queue_command(&self, line: Prompt) -> Result<QueuedTurn> {
        let (parts, options) = line.into_turn()?;
        Ok(QueuedTurn { handle: self.handle.command(parts, options, None).await? })
    }

    /// Like [`resume_turn`](Self::resume_turn), for a caller that is already subscribed.
    pub(crate) async fn queue_resumption(&self, id: TurnId) -> Result<QueuedTurn> {
        Ok(QueuedTurn { handle: self.handle.resume_turn(id, None).await? })
    }

    /// The stored `message` if `prompt` is that without its files, and otherwise `prompt`.
    pub(crate) async fn with_stored_files(
        &self,
        prompt: Prompt,
        message: MessageId,
    ) -> Result<Prompt> {
        let messages = self.handle.messages(AgentId::MAIN).await?;
        Ok(match messages.iter().find(|stored| stored.id == message).map(|stored| &stored.body) {
            Some(Body::User(parts)) => prompt.with_files_of(parts),
            _ => prompt,
        })
    }

    /// Fails if the message itself would be refused, as for being empty or too large.
    pub(crate) fn check_prompt(&self, prompt: &Prompt) -> Result<()> {
        self.handle.check_prompt(prompt.clone().into_turn()?.0)
    }

    /// Like [`command`](Self::command), for a caller that may reconnect. With `is_stored_at_once`, the
    /// turn is in the log when this returns.
    pub(crate) async fn start_followed(
        &self,
        line: Prompt,
        is_stored_at_once: bool,
    ) -> Result<(QueuedTurn, Updates)> {
        let (parts, mut options) = line.into_turn()?;
        options.is_stored_at_once = is_stored_at_once;
        let (sender, receiver) = self.handle.event_channel();
        let handle = self.handle.command(parts, options, Some(sender.may_reconnect())).await?;
        Ok((QueuedTurn { handle }, Updates { receiver }))
    }

    /// Like [`resume_turn`](Self::resume_turn), for a caller that may reconnect.
    pub(crate) async fn resume_followed(&self, id: TurnId) -> Result<(QueuedTurn, Updates)> {
        let (sender, receiver) = self.handle.event_channel();
        let handle = self.handle.resume_turn(id, Some(sender.may_reconnect())).await?;
        Ok((QueuedTurn { handle }, Updates { receiver }))
    }

    /// Joins a turn, or repeats how it has ended. This never makes one run again.
    pub(crate) async fn follow_turn(&self, id: TurnId) -> Result<(QueuedTurn, Updates)> {
        let (sender, receiver) = self.handle.event_channel();
        let handle = self.handle.follow_turn(id, Some(sender.may_reconnect())).await?;
        Ok((QueuedTurn { handle }, Updates { receiver }))
    }

    /// Like [`subscribe_after`](Self::subscribe_after). Without a cursor, nothing past is sent.
    pub(crate) async fn subscribe_with_status(
        &self,
        after: Option<u64>,
    ) -> Result<(Updates, SessionStatus)> {
        let (sender, receiver) = self.handle.event_channel();
        let status = self.handle.subscribe(Some(sender.may_reconnect()), after).await?;
        Ok((Updates { receiver }, status))
    }

    /// Replaces the client tools that `by` may change.
    pub(crate) async fn declare_tools(
        &self,
        tools: Vec<ClientTool>,
        by: ToolDeclarer,
    ) -> Result<()> {
        self.handle.set_client_tools(tools, by).await
    }

    /// Like [`unload`](Self::unload), but leaves the turns that another process can go on with.
    pub(crate) async fn hand_over(&self) {
        self.handle.hand_over().await;
    }

    /// Like [`compact`](Self::compact), but returns once the compaction is queued.
    pub(crate) async fn queue_compaction(&self) -> Result<QueuedTurn> {
        Ok(QueuedTurn { handle: self.handle.compact(AgentId::MAIN).await? })
    }

    /// Replaces the settings that a client with the `user` role has chosen. The host's stay, and the
    /// cap and the step limit can only be lowered.
    pub(crate) async fn set_user_settings(&self, settings: ModelSettings) -> Result<()> {
        self.handle.set_user_settings(settings).await
    }

    /// Changes only the effort in those settings.
    pub(crate) async fn set_user_effort(&self, effort: Option<Effort>) -> Result<()> {
        self.handle.set_user_effort(effort).await
    }

    /// Fails if [`set_folders`](Self::set_folders) would refuse these folders.
    pub(crate) async fn check_folders(&self, folders: &[PathBuf]) -> Result<()> {
        self.handle.check_folders(folders).await
    }

    /// Like [`move_to`](Self::move_to), but only if the session's folder no longer exists or is out of bounds.
    pub(crate) async fn move_if_gone(&self, cwd: PathBuf) -> Result<()> {
        self.handle.move_if_gone(cwd).await
    }

    /// Confines the session to its user's folder from now on.
    pub(crate) async fn confine(&self) -> Result<()> {
        self.handle.confine().await
    }

    /// Changes several named texts at once. `None` removes one.
    pub(crate) async fn change_context(
        &self,
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<()> {
        self.handle.set_context(changes.into_iter().collect()).await
    }

    /// What a client with the `user` role may see of the [`transcript`](Self::transcript).
    pub(crate) async fn transcript_for_user(&self) -> Result<Vec<TranscriptMessage>> {
        let messages = self.handle.messages(AgentId::MAIN).await?;
        let shown = messages.iter().cloned().filter_map(Message::for_user);
        Ok(shown.map(|message| TranscriptMessage::of(&message)).collect())
    }

    /// Whether [`set_mcp_servers`](Self::set_mcp_servers) has given it servers in this process.
    pub(crate) fn has_mcp_servers(&self) -> bool {
        self.handle.has_servers()
    }

    /// The summary, and the first message that committing the staged revert would remove.
    pub(crate) async fn summary_and_staged_revert(
        &self,
    ) -> Result<(SessionSummary, Option<MessageId>)> {
        self.handle.summary_and_revert().await
    }

    /// Loads the session, which makes this process its owner.
    pub(crate) async fn load(&self) -> Result<SessionStatus> {
        self.handle.subscribe(None, None).await
    }

    /// Whether the session is in this process's memory.
    pub(crate) fn is_live(&self) -> bool {
        self.handle.is_live()
    }

    /// The session's state, or `None` if it is not in this process's memory. Fails while the lease
    /// is in doubt, since another process may own the session by now.
    pub(crate) async fn state_if_live(&self) -> Result<Option<SessionStatus>> {
        self.handle.state_if_live().await
    }
}
