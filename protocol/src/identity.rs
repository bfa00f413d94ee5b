//! Who a client is.

use std::fmt;

use crate::{
    catalog::history::{Author, Via},
    error::codes,
    ids::TenantId,
    time::Moment,
};

codes! {
    /// What a client may do within its tenant.
    UserRole {
        /// Sees all of the tenant's sessions, and changes its plugins.
        Admin = "admin",
        /// Sees only its own sessions.
        User = "user",
    }
}

/// A client that has been authenticated, by a token or by the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    tenant: TenantId,
    role: UserRole,
    user: Option<String>,
    token: Option<String>,
}

impl Identity {
    /// An admin of `tenant`. The sessions that it creates belong to `user`, or to nobody.
    pub fn admin(tenant: TenantId, user: Option<String>) -> Self {
        Self { tenant, role: UserRole::Admin, user, token: None }
    }

    /// A user of `tenant`, who sees only the sessions that belong to this name.
    pub fn user(tenant: TenantId, name: impl Into<String>) -> Self {
        Self { tenant, role: UserRole::User, user: Some(name.into()), token: None }
    }

    /// The same client, known by the token with this id.
    #[doc(hidden)]
    pub fn with_token(self, id: String) -> Self {
        Self { token: Some(id), ..self }
    }

    /// How the history of plugin changes names it.
    #[doc(hidden)]
    pub fn author(&self) -> Author {
        Author::new(Via::Client, self.user.clone(), self.token.clone())
    }

    /// Its tenant.
    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    /// Its role.
    pub fn role(&self) -> UserRole {
        self.role
    }

    /// Its user's name. Only an admin can be without one.
    pub fn name(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The user whose sessions are all that it may see, or `None` for an admin.
    pub fn confined_to(&self) -> Option<&str> {
        self.name().filter(|_| self.role == UserRole::User)
    }
}

/// What is known of an access token. Its secret is not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The name by which it is revoked. This is no secret.
    pub id: String,
    /// Who its bearer is.
    pub identity: Identity,
    /// When it was made.
    pub created: Moment,
}

impl Token {
    #[doc(hidden)]
    pub fn new(id: String, identity: Identity, created: Moment) -> Self {
        Self { id, identity, created }
    }
}
