//! What a request of a web chat does to its session, whichever format it came in.

use std::sync::Arc;

use onbook_protocol::{
    Approver, ClientTool, ConversationItem, ConversationRole, Error, ErrorCode, Input, InputAnswer,
    InputKind, Result, ToolDeclarer, TurnId, TurnStatus, TurnSummary,
};

use super::history::{MessageIds, is_unfinished, message_id_of, read_items, read_turns, turn_key};
use crate::{
    access::{AliasTarget, SessionChoices},
    api::{Prompt, Session},
    server::v1::{
        call::ApiRequest,
        error::ApiResult,
        followed_turn::{FollowedTurn, cancel_and_wait},
    },
};

/// With the rest of a turn's key, this stays within the limit on keys.
const MAX_MESSAGE_ID_BYTES: usize = 200;

/// A session that this node may load, with its turns as they were when it was opened.
pub struct WebChatSession {
    pub call: Arc<ApiRequest>,
    pub session: Session,
    /// Oldest first.
    pub turns: Vec<TurnSummary>,
}

/// A user's message from a page.
pub struct PageMessage {
    pub id: String,
    pub prompt: Prompt,
    /// Replaces the tools that the page has declared.
    pub tools: Option<Vec<ClientTool>>,
}

/// Something in a page's history that may answer an open input.
pub struct PageAnswer {
    pub to: AnswerTarget,
    pub answer: InputAnswer,
}

pub enum AnswerTarget {
    /// An approval, by the input's id.
    Approval(String),
    /// A client tool's call, by the call's id.
    Call(String),
}

/// A turn that is being followed, and the conversation as it was a moment after that began.
pub struct JoinedTurn {
    pub turn: FollowedTurn,
    /// Empty for a turn that has only just been started.
    pub items: Vec<ConversationItem>,
}

impl WebChatSession {
    /// `None` if the client has no such session.
    pub async fn open(call: &Arc<ApiRequest>, id: &str) -> ApiResult<Option<Self>> {
        match call.access()?.look_up(id).await? {
            AliasTarget::Found(session) => Self::of(call, session).await.map(Some),
            AliasTarget::Free(_) => Ok(None),
        }
    }

    pub async fn open_or_create(call: &Arc<ApiRequest>, id: &str) -> ApiResult<Self> {
        let access = call.access()?;
        let unique = match access.look_up(id).await? {
            AliasTarget::Found(session) => return Self::of(call, session).await,
            AliasTarget::Free(unique) => unique,
        };
        let options =
            access.session_options(SessionChoices::default())?.alias(id.to_owned(), unique);
        match access.tenant.sessions().create(options).await {
            Ok(session) => Ok(Self { call: call.clone(), session, turns: Vec::new() }),
            // Another request has just created it.
            Err(error) if error.code() == ErrorCode::SessionExists => {
                Self::of(call, access.session_named(id).await?).await
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn of(call: &Arc<ApiRequest>, session: Session) -> ApiResult<Self> {
        call.prepare_to_load(&session).await?;
        Ok(Self { call: call.clone(), turns: read_turns(&session).await?, session })
    }

    /// The turn that runs or waits.
    pub fn unfinished_turn(&self) -> Option<TurnId> {
        self.turns.iter().find(|turn| is_unfinished(turn)).map(|turn| turn.id)
    }

    /// The turns that have answered a page's message, oldest first.
    pub fn attempts(&self, message_id: &str) -> impl Iterator<Item = &TurnSummary> {
        self.turns.iter().filter(move |turn| message_id_of(turn) == Some(message_id))
    }

    /// The open input that an answer is for.
    pub fn input_for(&self, target: &AnswerTarget) -> Option<&Input> {
        self.turns.iter().flat_map(|turn| &turn.inputs).find(|input| match (target, input.kind) {
            (AnswerTarget::Approval(id), InputKind::Approval) => input.id().to_string() == *id,
            (AnswerTarget::Call(id), InputKind::Tool) => input.call().id == id.as_str(),
            _ => false,
        })
    }

    /// Starts a turn for a message. If the conversation has that message, it is first reverted to just
    /// before it. If this `attempt` has been made already, its turn is only followed.
    pub async fn send(&self, message: PageMessage, attempt: &str) -> Result<JoinedTurn> {
        let PageMessage { id, mut prompt, tools } = message;
        if id.is_empty() || id.len() > MAX_MESSAGE_ID_BYTES {
            return Err(Error::invalid(format!(
                "a message's id must have 1 to {MAX_MESSAGE_ID_BYTES} bytes"
            )));
        }
        let key = turn_key(attempt, &id);
        if let Some(turn) = self.turns.iter().find(|turn| turn.key.as_ref() == Some(&key)) {
            return self.follow(turn.id, Vec::new()).await;
        }
        let access = self.call.access()?;
        let items = read_items(access, &self.session).await?;
        let mut ids = MessageIds::new(&self.turns);
        let mut prompts = items.iter().filter(|item| item.role == ConversationRole::User);
        let replaced = prompts.find(|item| ids.next(item) == id).and_then(|item| item.message_id);
        if let Some(message) = replaced {
            // A page that has loaded the history has the message without its files.
            prompt = self.session.with_stored_files(prompt, message).await?;
        }
        self.session.check_prompt(&prompt)?;
        if let Some(tools) = tools {
            self.session.declare_tools(tools, ToolDeclarer::Page).await?;
        }

        // A page's stop button only disconnects, so a new message is what ends the last answer. The last
        // turn is first, so that none starts when the one before it stops.
        for turn in self.turns.iter().rev().filter(|turn| is_unfinished(turn)) {
            if replaced.is_some() || !access.is_user() || !waits_only_for_admin(turn) {
                cancel_and_wait(&self.session, turn.id).await?;
            }
        }
        if let Some(message) = replaced {
            self.session.revert(message).await?;
        }
        let started = self.session.start_followed(prompt.key(key), true).await?;
        let turn = FollowedTurn::new(self.call.clone(), self.session.clone(), started);
        Ok(JoinedTurn { turn, items: Vec::new() })
    }

    /// Follows a turn, and gives it those `answers` for which it has an open input. The rest are old.
    pub async fn follow(&self, id: TurnId, answers: Vec<PageAnswer>) -> Result<JoinedTurn> {
        let access = self.call.access()?;
        // Joined first, so that nothing which the answers lead to is missed.
        let joined = self.session.follow_turn(id).await?;
        for PageAnswer { to, answer } in answers {
            let Some(input) = self.input_for(&to) else { continue };
            match access.answer_input(input.id(), answer).await {
                // The stream shows what became of the call.
                Err(error)
                    if matches!(
                        error.code(),
                        ErrorCode::InputAnswered | ErrorCode::InputExpired
                    ) => {}
                answered => answered?,
            }
        }
        let turn = FollowedTurn::new(self.call.clone(), self.session.clone(), joined);
        Ok(JoinedTurn { turn, items: read_items(access, &self.session).await? })
    }
}

/// A user cannot answer such a turn, so a new message does not take it back.
fn waits_only_for_admin(turn: &TurnSummary) -> bool {
    turn.state == TurnStatus::Waiting
        && turn.inputs.iter().all(|input| input.approver == Approver::Admin)
}
