//! Who a client is.

use std::fmt;

use crate::{
    catalog::history::{Author, Via},
    error::{Error, ErrorCode, Result, codes},
    ids::TenantId,
    time::Moment,
};

const MAX_NAME_BYTES: usize = 256;

codes! {
    /// What a client may do.
    UserRole {
        /// Sees all of the tenant's sessions, and changes its plugins.
        Admin = "admin",
        /// Sees only its own sessions, and is confined to its own folder.
        User = "user",
        /// Acts as an admin in any tenant.
        Operator = "operator",
    }
}

impl UserRole {
    /// Whether this role may do all that `other` may.
    pub fn includes(self, other: Self) -> bool {
        match self {
            Self::Operator => true,
            Self::Admin => other != Self::Operator,
            Self::User => other == Self::User,
        }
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

    /// An operator. It acts in the `default` tenant unless its request names another.
    pub fn operator(user: Option<String>) -> Self {
        Self { tenant: TenantId::default(), role: UserRole::Operator, user, token: None }
    }

    /// The same client, acting in `tenant`. Only an operator can act outside its own.
    pub fn acting_in(self, tenant: TenantId) -> Result<Self> {
        if tenant != self.tenant && self.role != UserRole::Operator {
            return Err(Error::new(
                ErrorCode::Forbidden,
                "only an operator can act in another tenant",
            ));
        }
        Ok(Self { tenant, ..self })
    }

    /// Fails unless `name` can be a user's.
    #[doc(hidden)]
    pub fn check_name(name: &str) -> Result<()> {
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        {
            return Err(Error::invalid(format!(
                "{} is not a user's name: give one line of at most {MAX_NAME_BYTES} bytes",
                Error::quote(name)
            )));
        }
        Ok(())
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

    /// Its user's name. Only an admin or an operator can be without one.
    pub fn name(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The user whose sessions are all that it may see, or `None` for any other role.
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
    /// When it stops working, if ever.
    pub expires: Option<Moment>,
}

impl Token {
    #[doc(hidden)]
    pub fn new(id: String, identity: Identity, created: Moment, expires: Option<Moment>) -> Self {
        Self { id, identity, created, expires }
    }
}
