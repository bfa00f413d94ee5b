//! What a client may read and change of its tenant as a whole.

use std::time::Duration;

use onbook_protocol::{
    Error, ErrorCode, PluginList, Result, Token, UsageQuery, UsageTotal, UserRole,
};

use super::client::ClientAccess;

impl ClientAccess {
    pub async fn list_plugins(&self) -> Result<PluginList> {
        let list = self.tenant.plugins().list().await?;
        Ok(if self.is_user() { list.for_user() } else { list })
    }

    /// A user gets only its own usage.
    pub async fn usage(&self, mut query: UsageQuery) -> Result<Vec<UsageTotal>> {
        query.user = self.user_filter(query.user.take(), "another user's usage")?;
        self.tenant.usage(query).await
    }

    /// Returns the secret too. No client can make a token with a role above its own.
    pub async fn create_token(
        &self,
        role: UserRole,
        user: Option<&str>,
        lifetime: Option<Duration>,
    ) -> Result<(String, Token)> {
        if !self.identity.role().includes(role) {
            let message = format!("making such a token needs the {role} role");
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        match lifetime {
            Some(lifetime) => self.tenant.tokens().create_expiring(role, user, lifetime).await,
            None => self.tenant.tokens().create(role, user).await,
        }
    }

    /// The tenant's tokens, oldest first, without those of a role above the client's.
    pub async fn list_tokens(&self) -> Result<Vec<Token>> {
        let mut tokens = self.tenant.tokens().list().await?;
        tokens.retain(|token| self.identity.role().includes(token.identity.role()));
        Ok(tokens)
    }

    /// A token that the client cannot list gives the same error as one that does not exist.
    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        if !self.list_tokens().await?.iter().any(|token| token.id == id) {
            let message = "there is no token with that id; list the tokens to see theirs";
            return Err(Error::new(ErrorCode::TokenNotFound, message));
        }
        self.tenant.tokens().revoke(id).await
    }

    /// The user whom a query is about, given the one that the client has `named`.
    pub(super) fn user_filter(
        &self,
        named: Option<String>,
        action: &str,
    ) -> Result<Option<String>> {
        let Some(own_name) = self.identity.confined_to() else { return Ok(named) };
        if named.is_some_and(|named| named != own_name) {
            self.check_admin(action)?;
        }
        Ok(Some(own_name.to_owned()))
    }
}
