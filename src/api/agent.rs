use onbook_actors::SessionHandle;
use onbook_protocol::{AgentId, Result, TranscriptMessage};

use super::{prompt::Prompt, turn::Turn};

/// One of a session's agents, with its own profile and history.
///
/// A session's agents share its mode and its queue, so only one of them runs a turn at a time.
#[derive(Clone)]
pub struct Agent {
    pub(super) session: SessionHandle,
    pub(super) id: AgentId,
}

impl Agent {
    /// The agent's id.
    pub fn id(&self) -> AgentId {
        self.id
    }

    /// Queues a turn, as [`Session::prompt`](super::Session::prompt) does for the main agent.
    pub async fn prompt(&self, prompt: impl Into<Prompt>) -> Result<Turn> {
        let (sender, events) = self.session.event_channel();
        let (parts, options) = prompt.into().into_turn()?;
        let handle = self.session.prompt(self.id, parts, options, Some(sender)).await?;
        Ok(Turn::new(handle, events))
    }

    /// The history that the agent's model can see.
    pub async fn transcript(&self) -> Result<Vec<TranscriptMessage>> {
        Ok(self.session.messages(self.id).await?.iter().map(TranscriptMessage::of).collect())
    }

    /// Replaces the agent's older history with a summary, once the queued turns have run.
    pub async fn compact(&self) -> Result<()> {
        self.session.compact(self.id).await?.outcome().await?;
        Ok(())
    }

    /// Adds an agent to the session, with a copy of this one's profile, system prompt and history.
    pub async fn fork(&self) -> Result<Self> {
        Ok(Self { id: self.session.fork_agent(self.id).await?, session: self.session.clone() })
    }

    /// Removes the agent from its session. The main agent ends only with the session.
    pub async fn end(&self) -> Result<()> {
        self.session.end_agent(self.id).await
    }
}
