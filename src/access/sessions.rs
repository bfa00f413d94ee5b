//! Finds, creates, changes and reads sessions within a client's role.

use std::{collections::BTreeMap, path::PathBuf, str::FromStr};

use onbook_protocol::{
    ClientTool, ConversationItem, ErrorCode, Metadata, ModelSettings, Result, Reverted, SessionId,
    SessionSummary, TurnSummary,
};
use serde_json::Value;

use super::{
    client::ClientAccess,
    paging::{Page, PageRequest, invalid_cursor},
};
use crate::api::{Prompt, Session, SessionOptions, SessionQuery};

/// What a client asks of a new session.
#[derive(Default)]
pub struct SessionChoices {
    pub cwd: Option<PathBuf>,
    pub user: Option<String>,
    pub title: Option<String>,
    pub profile: Option<String>,
    pub mode: Option<String>,
    pub model: Option<String>,
    pub metadata: Option<Metadata>,
    pub settings: Option<ModelSettings>,
    pub tools: Option<Vec<ClientTool>>,
    pub context: Option<BTreeMap<String, Option<String>>>,
}

/// What a client asks of one turn.
pub struct TurnChoices {
    /// An idempotency key.
    pub key: Option<String>,
    /// A JSON Schema for the answer.
    pub output: Option<Value>,
    pub settings: Option<ModelSettings>,
}

/// Which sessions to list.
pub struct SessionFilter {
    pub user: Option<String>,
    pub cwd: Option<PathBuf>,
    /// Text that the title must contain.
    pub search: Option<String>,
}

/// The last session of a page: when it was last used, in Unix ms, and its id.
struct SessionCursor(i64, SessionId);

impl FromStr for SessionCursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (unix_ms, id) = text.split_once('.').ok_or(())?;
        Ok(Self(unix_ms.parse().map_err(drop)?, id.parse().map_err(drop)?))
    }
}

impl ClientAccess {
    /// The session with this unique id, if it exists and the client may use it.
    pub async fn find_session(&self, id: &str) -> Result<Session> {
        let session = self.tenant.sessions().get(id)?;
        self.authorize(session.id()).await?;
        if !session.is_live() {
            self.tenant.sessions().check_exists(session.id()).await?;
        }
        Ok(session)
    }

    /// Fails if the client may not make one of the choices.
    pub fn session_options(&self, choices: SessionChoices) -> Result<SessionOptions> {
        if choices.cwd.is_some() {
            self.check_paths_allowed()?;
        }
        let (user, confinement) = self.new_owner(choices.user)?;
        let mut options = (choices.cwd)
            .map_or_else(SessionOptions::default, SessionOptions::with_absolute_cwd)
            .confinement(confinement)
            .metadata(choices.metadata.unwrap_or_default());
        if let Some(user) = user {
            options = options.user(user);
        }
        if let Some(title) = choices.title {
            options = options.title(title);
        }
        if let Some(profile) = choices.profile {
            self.check_profile(&profile)?;
            options = options.profile(profile);
        }
        if let Some(mode) = choices.mode {
            options = options.mode(mode);
        }
        if let Some(model) = choices.model {
            options = options.model(model);
        }
        for (name, text) in choices.context.unwrap_or_default() {
            self.check_admin("setting context")?;
            if let Some(text) = text {
                options = options.context(name, text);
            }
        }
        if let Some(tools) = choices.tools.filter(|tools| !tools.is_empty()) {
            options = options.declared_tools(tools, self.tool_declarer());
        }
        Ok(match choices.settings {
            Some(settings) if self.is_user() => options.user_settings(settings),
            Some(settings) => options.settings(settings),
            None => options,
        })
    }

    /// A user's settings can only lower the cap and the step limit.
    pub fn with_choices(&self, mut prompt: Prompt, choices: TurnChoices) -> Prompt {
        if let Some(key) = choices.key {
            prompt = prompt.key(key);
        }
        if let Some(schema) = choices.output {
            prompt = prompt.output_schema(schema);
        }
        match choices.settings {
            Some(settings) if self.is_user() => prompt.user_settings(settings),
            Some(settings) => prompt.settings(settings),
            None => prompt,
        }
    }

    pub async fn set_settings(&self, session: &Session, settings: ModelSettings) -> Result<()> {
        if self.is_user() {
            session.set_user_settings(settings).await
        } else {
            session.set_settings(settings).await
        }
    }

    /// The most recently used first. A user gets only its own.
    pub async fn list_sessions(
        &self,
        SessionFilter { user, cwd, search }: SessionFilter,
        page: PageRequest,
    ) -> Result<Page<SessionSummary>> {
        let size = page.size()?;
        let after = page.cursor()?.map(|SessionCursor(unix_ms, id)| (unix_ms, id));
        let user = self.user_filter(user, "listing another user's sessions")?;
        let query = SessionQuery { after, limit: size + 1, user, cwd, search };
        let items = self.tenant.sessions().query(query).await?;
        Ok(Page::cut(items, size, |last| format!("{}.{}", last.updated.unix_ms(), last.id)))
    }

    /// Newest first.
    pub async fn list_turns(
        &self,
        session: &Session,
        page: PageRequest,
    ) -> Result<Page<TurnSummary>> {
        let size = page.size()?;
        let items =
            session.turns(page.cursor()?, size + 1).await.map_err(|error| match error.code() {
                ErrorCode::TurnNotFound => invalid_cursor(),
                _ => error,
            })?;
        Ok(Page::cut(items, size, |last| last.id.to_string()).map(|turn| self.shown_turn(turn)))
    }

    /// Newest first.
    pub async fn list_messages(
        &self,
        session: &Session,
        page: PageRequest,
    ) -> Result<Page<ConversationItem>> {
        let size = page.size()?;
        let items = session.messages(page.cursor()?, size + 1).await?;
        let Page { items, next } = Page::cut(items, size, |last| last.id.to_string());
        Ok(Page { items: self.shown_items(items), next })
    }

    pub fn shown_turn(&self, turn: TurnSummary) -> TurnSummary {
        if self.is_user() { turn.for_user() } else { turn }
    }

    pub fn shown_items(&self, items: Vec<ConversationItem>) -> Vec<ConversationItem> {
        if !self.is_user() {
            return items;
        }
        items.into_iter().filter_map(ConversationItem::for_user).collect()
    }
}

/// Stages a revert, which restores files unless the client says otherwise.
pub async fn stage_revert(
    session: &Session,
    message: &str,
    files: Option<bool>,
) -> Result<Reverted> {
    let message = message.parse()?;
    if files.unwrap_or(true) {
        return session.revert(message).await;
    }
    session.revert_history(message).await?;
    Ok(Reverted::default())
}
