use std::time::Duration;

use onbook_actors::{AccessTokens, TenantHandle};
use onbook_protocol::{Result, Token, UserRole};

/// The access tokens with which network clients act for a tenant.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> onbook::Result<()> {
/// let runtime = onbook::Runtime::builder().start().await?;
/// let tokens = runtime.tenant("acme").open().await?.tokens();
///
/// let (secret, token) = tokens.create(onbook::UserRole::User, Some("ann")).await?;
/// assert_eq!(runtime.authenticate(&secret).await?.as_ref(), Some(&token));
///
/// tokens.revoke(&token.id).await?;
/// assert_eq!(runtime.authenticate(&secret).await?, None);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Tokens {
    pub(super) tenant: TenantHandle,
}

impl Tokens {
    /// Creates a token and returns its secret. Only a hash is stored, so the secret cannot be
    /// retrieved later.
    ///
    /// If the role is `user` and no name is given, the token's id is used as the name. Only the
    /// `default` tenant has tokens for an operator.
    pub async fn create(&self, role: UserRole, user: Option<&str>) -> Result<(String, Token)> {
        self.store().create(self.tenant.id(), role, user, None).await
    }

    /// Like [`create`](Self::create), for a token that stops working after `lifetime`. The connections
    /// that use it end then too.
    pub async fn create_expiring(
        &self,
        role: UserRole,
        user: Option<&str>,
        lifetime: Duration,
    ) -> Result<(String, Token)> {
        self.store().create(self.tenant.id(), role, user, Some(lifetime)).await
    }

    /// Lists the tokens that have not been revoked, oldest first.
    pub async fn list(&self) -> Result<Vec<Token>> {
        self.store().list(self.tenant.id()).await
    }

    /// Revokes the token with this [id](Token::id), in every process on the store.
    pub async fn revoke(&self, id: impl AsRef<str>) -> Result<()> {
        self.store().revoke(self.tenant.id(), id.as_ref()).await
    }

    fn store(&self) -> AccessTokens<'_> {
        AccessTokens(self.tenant.runtime(), Some(self.tenant.store()))
    }
}
