use onbook_protocol::{Result, Token, UserRole};

use super::{runtime::Runtime, tenant::Tenant};

/// The tokens with which network clients act for a tenant.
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
#[derive(Clone, Debug)]
pub struct Tokens(Tenant);

impl Tokens {
    /// Makes a token and gives its secret, which cannot be had again: only a hash is stored.
    ///
    /// A token of the role `user` that is given no name takes its own id as one.
    pub async fn create(&self, role: UserRole, user: Option<&str>) -> Result<(String, Token)> {
        self.stored().create(self.0.id(), role, user).await
    }

    /// Those that have not been revoked, oldest first.
    pub async fn list(&self) -> Result<Vec<Token>> {
        self.stored().list(self.0.id()).await
    }

    /// Makes the token with this [id](Token::id) worthless, in every process on the store.
    pub async fn revoke(&self, id: impl AsRef<str>) -> Result<()> {
        self.stored().revoke(self.0.id(), id.as_ref()).await
    }

    fn stored(&self) -> onbook_actors::AccessTokens<'_> {
        onbook_actors::AccessTokens(self.0.0.host(), Some(self.0.0.archive()))
    }
}

impl Tenant {
    /// Its access tokens.
    pub fn tokens(&self) -> Tokens {
        Tokens(self.clone())
    }
}

impl Runtime {
    /// The token that has this secret, or `None` if it is unknown or has been revoked.
    pub async fn authenticate(&self, secret: &str) -> Result<Option<Token>> {
        self.tokens().authenticate(secret).await
    }

    /// A number that grows whenever any process revokes a token. It costs one small read.
    #[doc(hidden)]
    pub async fn revocations(&self) -> Result<u64> {
        Ok(self.tokens().counts().await?.revoked)
    }

    /// Whether any token was ever made on this store.
    #[doc(hidden)]
    pub async fn has_tokens(&self) -> Result<bool> {
        Ok(self.tokens().counts().await?.added > 0)
    }

    /// Fails if the store cannot be read.
    #[doc(hidden)]
    pub async fn check_store(&self) -> Result<()> {
        self.tokens().counts().await.map(drop)
    }

    fn tokens(&self) -> onbook_actors::AccessTokens<'_> {
        onbook_actors::AccessTokens(self.engine.host(), None)
    }
}
