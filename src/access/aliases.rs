//! The ids that clients choose for their sessions.
//!
//! An alias stands for a unique id that is a hash of the tenant, the session's user, the alias and a counter.
//! So no table is needed, two nodes that create the session at once agree on its id, and no id ever passes from
//! one user to another. The counter moves on when a session that has made requests is deleted, so that its
//! successor shares neither its usage nor the ids of its inputs.

use onbook_protocol::{Error, ErrorCode, Result, SessionId, UsageQuery};
use serde_json::json;

use super::client::ClientAccess;
use crate::api::Session;

const MAX_ALIAS_BYTES: usize = 256;
/// The length of a unique id, in hexadecimal digits.
const ID_DIGITS: usize = 32;

/// What an id from a client refers to.
pub enum AliasTarget {
    Found(Session),
    /// No session has it. A new one would get this unique id.
    Free(SessionId),
}

impl ClientAccess {
    /// The session with this unique id or alias. Another user's is not found.
    pub async fn session_named(&self, name: &str) -> Result<Session> {
        if check_alias(name).is_ok()
            && let AliasTarget::Found(session) = self.look_up(name).await?
        {
            return Ok(session);
        }
        let message =
            format!("no session {}; list the sessions to see their ids", Error::quote(name));
        Err(Error::new(ErrorCode::SessionNotFound, message))
    }

    /// Fails if `name` cannot be an alias.
    pub async fn look_up(&self, name: &str) -> Result<AliasTarget> {
        self.look_up_for(None, name).await
    }

    /// Like [`look_up`](Self::look_up), among the aliases of `user` if the client makes a session for one.
    pub async fn look_up_for(&self, user: Option<&str>, name: &str) -> Result<AliasTarget> {
        check_alias(name)?;
        if let Some(session) = self.existing(name).await? {
            return Ok(AliasTarget::Found(session));
        }
        // The counters of deleted sessions come first. This doubles its way past them, and then halves.
        let mut low = 0;
        let mut free: Option<u64> = None;
        loop {
            let counter = match free {
                Some(free) if free == low => {
                    return Ok(AliasTarget::Free(self.unique_id(user, name, free)?));
                }
                Some(free) => low.midpoint(free),
                None => low * 2,
            };
            let id = self.unique_id(user, name, counter)?;
            if let Some(session) = self.existing(id.as_str()).await? {
                return Ok(AliasTarget::Found(session));
            }
            let usage = self.tenant.usage(UsageQuery::default().session(&id)).await?;
            if usage.iter().any(|total| total.requests > 0) {
                low = counter + 1;
            } else {
                free = Some(counter);
            }
        }
    }

    async fn existing(&self, id: &str) -> Result<Option<Session>> {
        match self.find_session(id).await {
            Err(error) if error.code() == ErrorCode::SessionNotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// What is hashed must not change, or stored sessions would lose their aliases.
    fn unique_id(&self, user: Option<&str>, alias: &str, counter: u64) -> Result<SessionId> {
        // An admin may have the same name as a user.
        let is_user = user.is_some() || self.is_user();
        let scope =
            json!([self.tenant.id(), is_user, user.or(self.identity.name()), alias, counter]);
        blake3::hash(scope.to_string().as_bytes()).to_hex()[..ID_DIGITS].parse()
    }
}

fn check_alias(alias: &str) -> Result<()> {
    // A client would drop a segment of only dots from a URL.
    if alias.trim_matches('.').is_empty()
        || alias.len() > MAX_ALIAS_BYTES
        || alias.contains(char::is_control)
    {
        return Err(Error::invalid(format!(
            "{} cannot be a session's id: give one line of at most {MAX_ALIAS_BYTES} bytes",
            Error::quote(alias)
        )));
    }
    Ok(())
}
